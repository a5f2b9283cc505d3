"""What a release offered keeps working, and what it stored keeps opening.

The fixtures are never rewritten: a new format gets a new folder.
"""

import json
import shutil
from functools import partialmethod
from pathlib import Path

import keras
import numpy as np
import pytest
from helpers import needs_current_muon

import keras_transformer as kt
from keras_transformer.cli import program

STORED = Path(__file__).parent / "fixtures/format-1"
EXPECTED = json.loads((STORED / "expected.json").read_text())
RELEASE = Path(__file__).parent / "fixtures/release-1"
SURFACE, RESULTS = (json.loads((RELEASE / name).read_text()) for name in ("surface.json", "expected.json"))


@pytest.fixture
def untraced(monkeypatch):
    """These runs have two steps left, which cost less op by op than their graph would."""
    monkeypatch.setattr(kt.Transformer, "compile", partialmethod(kt.Transformer.compile, run_eagerly=True))


def test_every_released_flag_and_registered_name_is_there():
    for name, flags in SURFACE["flags"].items():
        assert set(flags) <= {flag for p in program.commands[name].params for flag in [*p.opts, *p.secondary_opts]}
    assert set(SURFACE["registered"]) <= set(keras.saving.get_custom_objects())


def test_a_stored_model_of_every_layer_gives_its_outputs():
    model = keras.saving.load_model(RELEASE / "layers.keras")
    np.testing.assert_allclose(model(np.array(RESULTS["ids"]))[0, :3], RESULTS["layers"], atol=1e-5)


@needs_current_muon
def test_a_run_killed_under_the_release_ends_as_it_would_have(cli, tmp_path, monkeypatch, untraced):
    monkeypatch.chdir(shutil.copytree(RELEASE, tmp_path / "copy"))
    status, _, errors = cli("train", "--config", "killed/settings.toml")
    assert (status, "Going on from step 14" in errors) == (0, True)
    assert kt.Translator.load("killed").score(*RESULTS["pair"]) == pytest.approx(RESULTS["score_at_end"], abs=1e-4)


def test_a_stored_translator_scores_as_it_did():
    assert kt.Translator.load(STORED / "run").score(*EXPECTED["pair"]) == pytest.approx(EXPECTED["score"], abs=1e-4)


def test_a_stored_keras_file_has_its_weights_and_optimizer():
    model = keras.saving.load_model(STORED / "model.keras")
    for ours, stored in zip(model.get_weights(), kt.Translator.load(STORED / "run").model.get_weights(), strict=True):
        np.testing.assert_array_equal(ours, stored)
    assert isinstance(model.loss, kt.MaskedCrossentropy)
    assert float(model.optimizer.learning_rate) == pytest.approx(float(kt.WarmupSchedule(4, 10)(0)))


@pytest.mark.skipif(not hasattr(keras.ops, "view"), reason="this Keras draws other dropout masks")
def test_a_stored_run_goes_on_from_its_checkpoint_and_settings(cli, tmp_path, monkeypatch, untraced):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "copy"))
    status, _, errors = cli("train", "--config", "run/settings.toml", "--steps", 5)
    assert (status, "Going on from step 3" in errors) == (0, True)
    assert kt.Translator.load("run").score(*EXPECTED["pair"]) == pytest.approx(
        EXPECTED["score_after_5_steps"], abs=1e-3
    )


def test_format_2_opens_an_imported_translator_and_goes_on_with_its_fine_tuning(cli, tmp_path, monkeypatch, untraced):
    monkeypatch.chdir(shutil.copytree(Path(__file__).parent / "fixtures/format-2", tmp_path / "copy"))
    expected = json.loads(Path("expected.json").read_text())

    def score(folder):
        return pytest.approx(kt.Translator.load(folder).score(*expected["pair"]), abs=1e-3)

    assert (score("imported"), score("killed")) == (expected["imported"], expected["killed"])
    assert cli("train", "--config", "killed/settings.toml")[0] == 0
    assert score("killed") == expected["finished"]
    assert kt.Translator.load("killed").origin == kt.Origin("random-marian", None, None, "en", "deu")


def test_format_3_keeps_languages_tags_and_text_handling():
    folder = Path(__file__).parent / "fixtures/format-3"
    expected, translator = json.loads((folder / "expected.json").read_text()), kt.Translator.load(folder / "translator")
    assert translator.score(*expected["pair"]) == pytest.approx(expected["score"], abs=1e-3)
    assert (translator.languages, translator.tags) == (("en", "deu"), ("legal", "news"))
    options = translator.options
    assert (options.glossary, options.keep, options.split_sentences) == ((("six", "sechs"),), ("Acme",), True)


def test_format_4_translates_as_it_did_without_its_shortlist_and_drafts(tmp_path):
    folder = shutil.copytree(Path(__file__).parent / "fixtures/format-4/translator", tmp_path / "copy")
    translator = kt.Translator.load(folder)
    ((best,),) = translator.candidates(["two thousand two hundred one"])
    # What the last release with shortlists gave for shortlist=False and drafts=False.
    assert (list(best.pieces), best.score) == (
        ["w", "n", "n", "n", "n", "n", "n", "n"],
        pytest.approx(-24.4104, abs=1e-3),
    )
    translator.save(folder)
    assert sorted(path.name.partition("-")[0] for path in folder.glob("*.npz")) == ["weights"]


def test_format_5_keeps_its_checks():
    folder = Path(__file__).parent / "fixtures/format-5"
    expected, translator = json.loads((folder / "expected.json").read_text()), kt.Translator.load(folder / "translator")
    assert translator.score(*expected["pair"]) == pytest.approx(expected["score"], abs=1e-3)
    options = translator.options
    assert (options.check, options.retry, options.unsure_below) == (True, True, -0.75)
