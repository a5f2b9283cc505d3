"""What a release stored must keep opening. These files are never rewritten: a new format gets a new folder."""

import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest

import keras_transformer as kt

STORED = Path(__file__).parent / "fixtures/format-1"
EXPECTED = json.loads((STORED / "expected.json").read_text())


def test_a_stored_translator_scores_as_it_did():
    assert kt.Translator.load(STORED / "run").score(*EXPECTED["pair"]) == pytest.approx(EXPECTED["score"], abs=1e-4)


def test_a_stored_keras_file_has_its_weights_and_optimizer():
    model = keras.saving.load_model(STORED / "model.keras")
    for ours, stored in zip(model.get_weights(), kt.Translator.load(STORED / "run").model.get_weights(), strict=True):
        np.testing.assert_array_equal(ours, stored)
    assert isinstance(model.loss, kt.MaskedCrossentropy)
    assert float(model.optimizer.learning_rate) == pytest.approx(float(kt.WarmupSchedule(4, 10)(0)))


def test_a_stored_run_goes_on_from_its_checkpoint_and_settings(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "copy"))
    status, _, errors = cli("train", "--config", "run/settings.toml", "--steps", 5)
    assert (status, "Going on from step 3" in errors) == (0, True)
    assert kt.Translator.load("run").score(*EXPECTED["pair"]) == pytest.approx(
        EXPECTED["score_after_5_steps"], abs=1e-3
    )
