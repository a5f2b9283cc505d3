"""What the manual shows must run. The slow ones are left to `make test-manual`."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import write_pairs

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
@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_runs(path, tmp_path):
    import nbclient
    import nbformat

    notebook = nbformat.read(path, as_version=4)
    nbclient.NotebookClient(notebook, timeout=900, resources={"metadata": {"path": tmp_path}}).execute()
    assert any(cell.get("outputs") for cell in notebook.cells)
