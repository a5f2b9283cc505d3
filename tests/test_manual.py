"""What the manual shows must run. The slow ones are left to `make test-manual`."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from cpp_loader import Server
from helpers import write_pairs

import keras_transformer as kt

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "savedmodels/README.md"]


def test_the_api_page_matches_the_docstrings():
    generated = runpy.run_path(ROOT / "docs/generate_api.py")["PAGE"]
    assert (ROOT / "docs/api.md").read_text() == generated, "Run: make docs"


def test_links_between_pages_lead_somewhere():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())]
    assert links
    assert [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []


def test_links_to_headings_lead_somewhere():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}

    missing = [
        (page.name, f"{file}#{anchor}")
        for page in PAGES
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#([^)]+)", page.read_text())
        if anchor not in anchors(page.parent / file if file else page)
    ]
    assert missing == []


@pytest.mark.manual
@pytest.mark.parametrize("page", ["README.md", "docs/layers.md"])
def test_a_pages_python_runs(page, pairs, tmp_path):
    write_pairs(tmp_path, pairs[:200])
    code = "\n".join(re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL))
    assert "kt." in code
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


@pytest.mark.manual
def test_the_page_of_ones_own_pipeline_ends_in_a_served_translator(tmp_path):
    code = "\n".join(re.findall(r"```python\n(.*?)```", (ROOT / "docs/own-pipeline.md").read_text(), re.DOTALL))
    subprocess.run(
        [sys.executable, "-c", "import keras; keras.utils.set_random_seed(0)\n" + code], cwd=tmp_path, check=True
    )
    sources, targets = zip(*kt.number_words(3000)[:40], strict=True)
    found = Server(tmp_path / "savedmodels/mine/1").predict(text=[*map(str.encode, sources), b""])["translation"]
    assert sum(text == " ".join(target) for text, target in zip(found, targets, strict=False)) >= 30


@pytest.mark.manual
@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_runs(path, tmp_path):
    import nbclient
    import nbformat

    notebook = nbformat.read(path, as_version=4)
    nbclient.NotebookClient(notebook, timeout=900, resources={"metadata": {"path": tmp_path}}).execute()
    assert any(cell.get("outputs") for cell in notebook.cells)
