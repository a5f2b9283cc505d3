"""The translators that race. Each is the folder that a flag names, or is made from Multi30k by the commands."""

import subprocess
import sys

from race import WORK

import keras_transformer as kt

T5 = "google-t5/t5-small"


def tiny(arguments):
    folder = arguments.translator or WORK / "en-de"
    if not (folder / "translator.json").exists():
        _run("train", *_multi30k(arguments), "--epochs", "3", "--out", folder)
    return kt.Translator.load(folder)


def t5(arguments):
    folder = arguments.t5 or WORK / "t5-small"
    if not folder.exists():
        _run("import", T5, folder, "--source-language", "en", "--target-language", "de")
    return kt.Translator.load(folder)


def _multi30k(arguments):
    return ["--dataset", "multi30k:en-de", *(["--data-dir", arguments.data_dir] if arguments.data_dir else [])]


def _run(*command):
    subprocess.run([sys.executable, "-m", "keras_transformer", *command], check=True, stdout=sys.stderr)
