import json
import os
import shutil

import numpy as np
import pytest

import keras_transformer as kt
from keras_transformer import plots
from keras_transformer.evaluation.attention_page import attention_page

HOSTILE = ["</script><script>document.title='hacked'</script>", "$\\notmath$", "<b>x</b>"]


@pytest.fixture
def hostile():
    weights = np.random.default_rng(0).dirichlet(np.ones(3), size=(3, 2, 2, 3))
    return kt.Attention(HOSTILE, HOSTILE[::-1], *weights)


def test_a_translators_attention_is_causal_and_fits_its_pieces(translator):
    found = translator.attention("two hundred forty-six")
    assert "".join(found.target[:-1]).strip("▁") == translator.translate(["two hundred forty-six"])[0]
    assert found.cross.shape == (1, 2, len(found.target), len(found.source))
    assert not np.triu(found.decoder, 1).any()
    np.testing.assert_allclose(found.encoder.sum(-1), 1, atol=1e-5)


@pytest.mark.parametrize("kind", ["cross", "encoder", "decoder"])
def test_each_panel_shows_its_head_and_labels_stay_text(hostile, kind):
    figure = plots.attention(hostile, kind=kind)
    assert figure._repr_png_().startswith(b"\x89PNG")  # "$\notmath$" would fail to typeset
    np.testing.assert_array_equal(figure.axes[2].images[0].get_array(), getattr(hostile, kind)[1, 0])
    assert [label.get_text() for label in figure.axes[2].get_xticklabels()] == (
        ["<s>", *HOSTILE[:0:-1]] if kind == "decoder" else HOSTILE
    )


def test_the_other_plots_show_their_data(tmp_path):
    row = [wave(3 / 10**power) for power in range(4) for wave in (np.sin, np.cos)]
    assert plots.positions(10, 8).axes[0].images[0].get_array()[3].tolist() == pytest.approx(row, abs=1e-6)
    assert plots.masks([5, 6, 0]).axes[2].images[0].get_array().tolist() == [[1, 0, 0], [1, 1, 0], [1, 1, 0]]
    rates = plots.schedule(kt.WarmupSchedule(16, 10), 100).axes[0].lines[0].get_xydata()
    np.testing.assert_allclose(rates, [[n, min(n**-0.5, n * 10**-1.5) / 4] for n in range(1, 101)], rtol=1e-5)
    (tmp_path / "log.csv").write_text("step,epoch,loss,val_loss,val_bleu\n5,0.5,3,,\n10,1,2,2.5,\n")
    (panel,) = plots.training_curves(tmp_path / "log.csv").axes
    assert [line.get_xydata().tolist() for line in panel.lines] == [[[5, 3], [10, 2]], [[10, 2.5]]]
    assert plots.training_curves({"loss": [3, 2]}).axes[0].lines[0].get_xydata().tolist() == [[1, 3], [2, 2]]


def test_several_runs_share_panels_and_are_told_apart_by_name(tmp_path):
    for name, log in {"_a": "step,loss,val_loss\n5,3,4\n", "$\\b$": "step,loss,val_bleu\n7,2,9\n"}.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "log.csv").write_text(log)
    runs = [tmp_path / "_a", tmp_path / "$\\b$/log.csv"]
    for figure in (plots.training_curves(*runs), plots.training_curves(runs)):
        loss, bleu = figure.axes
        assert [line.get_xydata().tolist() for line in loss.lines] == [[[5, 3]], [[5, 4]], [[7, 2]]]
        labels = [text.get_text() for text in loss.get_legend().get_texts()]
        assert labels == ["_a, training", "_a, validation", "$\\b$, training"]
        assert bleu.lines[0].get_color() == loss.lines[2].get_color() != loss.lines[0].get_color()
    assert figure._repr_png_().startswith(b"\x89PNG")
    (panel,) = plots.training_curves({"wide": {"loss": [3, 2]}, "deep": {"loss": [4]}}).axes
    assert [text.get_text() for text in panel.get_legend().get_texts()] == ["wide, training", "deep, training"]
    with pytest.raises(kt.InputError, match="Plot them apart"):
        plots.training_curves(runs[0], {"loss": [3, 2]})


def test_the_command_writes_a_page(cli, saved, translator, tmp_path):
    page = tmp_path / "page.html"
    assert cli("attention", saved, "two hundred", "--target", "sechs", "--out", page)[:2] == (0, f"{page}\n")
    text = page.read_text("utf-8")
    shown = json.JSONDecoder().raw_decode(text, text.index('{"cross"'))[0]["cross"]
    assert ["".join(shown[side]) for side in ("keys", "queries")] == ["▁two▁hundred</s>", "▁sechs</s>"]
    np.testing.assert_allclose(shown["weights"], translator.attention("two hundred", "sechs").cross, atol=6e-4)


def test_the_page_works_in_a_browser_and_keeps_text_as_text(hostile, tmp_path):
    api = pytest.importorskip("playwright.sync_api")
    chromium = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("google-chrome")
    if not chromium:
        pytest.skip("chromium is not on PATH")
    (tmp_path / "page.html").write_text(attention_page(hostile), encoding="utf-8")
    with api.sync_playwright() as playwright:
        page, requests = playwright.chromium.launch(executable_path=chromium).new_page(), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto((tmp_path / "page.html").as_uri())
        assert page.locator("#queries button").all_text_contents() == hostile.target
        page.select_option("#kind", "encoder")
        page.select_option("#layer", label="2")
        page.select_option("#head", label="1")
        page.locator("#queries button").nth(2).hover()
        shown = [float(text.removesuffix("%")) for text in page.locator("#keys small").all_text_contents()]
        assert shown == pytest.approx(100 * hostile.encoder[1, 0, 2], abs=0.6)
        assert (page.title(), page.locator("b").count(), len(requests)) == ("Attention", 0, 1)
