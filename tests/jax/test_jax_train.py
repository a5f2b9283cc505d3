"""`train` and the commands around it, on JAX."""

import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import without

import keras_transformer as kt
from keras_transformer.training.checkpoints import Checkpoints

ROOT = Path(__file__).parents[2]
RELEASE = ROOT / "tests/fixtures/release-1"


def test_a_run_that_tensorflow_began_ends_on_four_devices_and_translates(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RELEASE, tmp_path / "copy"))
    checkpoints = Checkpoints("killed/checkpoints")
    status, _, errors = cli("train", "--config", "killed/settings.toml")
    assert status == 0, errors
    assert "Going on from step 14" in errors
    assert "16 steps on 4 x CPU with JAX" in errors

    assert checkpoints.latest_state()["iterations"] == 16
    assert list(csv.DictReader(Path("killed/log.csv").read_text().splitlines()))[-1]["val_bleu"]
    # Only the last two steps' dropout masks differ from TensorFlow's.
    released = json.loads((RELEASE / "expected.json").read_text())
    assert kt.Translator.load("killed").score(*released["pair"]) == pytest.approx(released["score_at_end"], rel=1e-3)


def test_the_accelerator_benchmark_needs_only_keras_and_passes_its_checks(tmp_path):
    absent = "tensorflow tensorflow_text sentencepiece sacrebleu click huggingface_hub".split()
    variables = without(tmp_path, *absent) | {"JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}
    variables["XLA_FLAGS"] = "--xla_force_host_platform_device_count=4"
    command = [sys.executable, ROOT / "benchmarks/accelerator.py"]
    printed = subprocess.run(command, env=variables, stdout=subprocess.PIPE, text=True, check=True).stdout
    assert "On 4 x CPU with JAX" in printed
    assert printed.count(" ok\n") == 8
    assert "of the measured matrix peak" in printed
