import json
from pathlib import Path

import pytest

import keras_transformer as kt
from keras_transformer.experiment.folder import RunFolder
from keras_transformer.experiment.settings import Recipe
from keras_transformer.storage.migrations import FORMAT_VERSION, current_manifest

MANIFESTS = sorted((Path(__file__).parents[1] / "fixtures").rglob("translator.json"))


@pytest.mark.parametrize("path", MANIFESTS, ids=lambda path: "/".join(path.parts[-3:-1]))
def test_every_stored_manifest_becomes_one_of_today(path):
    manifest = current_manifest(json.loads(path.read_text()))
    assert manifest.keys() >= {"model", "classes", "decoding", "origin", "languages", "tags", "files"}
    assert manifest["format_version"] == FORMAT_VERSION
    assert isinstance(kt.DecodingOptions(**manifest["decoding"]).split_sentences, bool)


@pytest.mark.parametrize(
    ("version", "split_sentences", "protect", "retry"),
    [(4, True, True, True), (4, None, True, False), (4, True, False, False), (5, True, True, False)],
)
def test_an_older_translator_retries_if_it_split_and_protected(version, split_sentences, protect, retry):
    stored = {
        "format_version": version,
        "files": {},
        "decoding": {"split_sentences": split_sentences, "protect": protect},
    }
    assert kt.DecodingOptions(**current_manifest(stored)["decoding"]).retry is retry


@pytest.mark.parametrize(("stated", "retry"), [("", True), ("retry = false", False)])
def test_so_does_an_older_run_that_goes_on(tmp_path, stated, retry):
    (tmp_path / "checkpoints").mkdir()
    (tmp_path / "checkpoints/step-00000001.npz").touch()
    (tmp_path / "settings.toml").write_text(f"steps = 2\n[decoding]\nsplit_sentences = true\nprotect = true\n{stated}")
    recipe = Recipe.read(None, {"out": tmp_path})
    assert RunFolder(recipe.settings, writes=True).continued(recipe).decoding["retry"] is retry


def test_a_whisper_that_was_tuned_on_short_clips_gets_its_parents_window_back():
    stored = json.loads((Path(__file__).parents[1] / "fixtures/speech-1/model/translator.json").read_text())
    stored["speech"]["windows"], stored["origin"] = [1], {"name": "a-whisper"}
    assert current_manifest(stored)["speech"]["windows"] == [1, 2]
