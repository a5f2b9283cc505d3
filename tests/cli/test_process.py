"""The options that `train` gives its own process."""

import importlib.util
import os
import subprocess
import sys

import pytest

from keras_transformer.cli import process
from keras_transformer.support.errors import InputError

# It stops where TensorFlow would load, on what seems a machine of eight x86 cores.
PROGRAM = """
import os, platform, sys
import keras_transformer_launcher
from keras_transformer.support import cores
from keras_transformer.cli import main, process

def report():
    print(os.environ["TF_ENABLE_ONEDNN_OPTS"], os.environ.get("TF_NUM_INTRAOP_THREADS"), "keras" in sys.modules)
    sys.exit()

platform.machine, cores.usable_cores, process._import_in_silence = lambda: "x86_64", lambda: 8, report
main(sys.argv[1:])
"""


@pytest.mark.parametrize(
    ("flags", "keys", "threads"),
    [
        (["--recompute"], "", "4"),
        (["--precision", "mixed_bfloat16"], "", "None"),
        (["--xla"], "", "None"),
        ([], 'precision = "mixed_float16"\n[decoding]\nbeam_size = 2', "None"),
        (["--no-xla"], "xla = true", "4"),
    ],
)
def test_threads_are_halved_only_for_the_fast_steps_lanes(flags, keys, threads, tmp_path):
    (tmp_path / "run.toml").write_text(keys)
    variables = {name: value for name, value in os.environ.items() if not name.startswith("TF_")}
    command = [sys.executable, "-c", PROGRAM, "train", "--config", tmp_path / "run.toml", *flags]
    printed = subprocess.run(command, env=variables, capture_output=True, text=True, check=True).stdout
    assert printed.split() == ["1", threads, "False"]


@pytest.mark.parametrize(
    ("command", "chosen", "used"),
    [
        ("train", "", "tensorflow"),
        ("train", "jax", "jax"),
        ("export", "jax", "tensorflow"),
        ("train", "torch", "tensorflow"),
    ],
)
def test_a_command_follows_keras_backend_or_says_that_it_cannot(command, chosen, used, monkeypatch, caplog):
    monkeypatch.setenv("KERAS_BACKEND", chosen)
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: name)
    assert process._choose_backend(command) == used
    assert ("runs on TensorFlow" in caplog.text) == (chosen not in ("", used))


def test_a_back_end_that_is_not_installed_is_named(monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", "jax")
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(InputError, match="pip install jax"):
        process._choose_backend("translate")
