"""The translators that race. Each is the folder that a flag names, or is made from Multi30k by the commands."""

import subprocess
import sys

from race import WORK

import keras_transformer as kt
from keras_transformer.data.corpus.named import named_corpus

T5 = "google-t5/t5-small"


def tiny(arguments):
    folder = arguments.translator or WORK / "en-de"
    if not arguments.translator and not list(folder.glob("drafts-*")):
        _run("train", *_multi30k(arguments), "--out", folder)
        sources = (source for source, _ in named_corpus("multi30k:en-de", "train", arguments.data_dir))
        (WORK / "train.en").write_text("".join(f"{source}\n" for source in sources), encoding="utf-8")
        _run("drafts", folder, "--source", WORK / "train.en")
    return kt.Translator.load(folder)


def student(arguments):
    folder = arguments.student or WORK / "student"
    if not arguments.student and not list(folder.glob("shortlist-*")):
        _run("distill", tiny(arguments).folder, *_multi30k(arguments), "--out", folder)
        _run("shortlist", folder, *_multi30k(arguments))
    return kt.Translator.load(folder)


def t5(arguments):
    folder = arguments.t5 or WORK / "t5-small"
    if not folder.exists():
        _run("import", T5, folder, "--source-language", "en", "--target-language", "de")
    if not arguments.t5 and not list(folder.glob("shortlist-*")):
        _run("shortlist", folder, *_multi30k(arguments))
    return kt.Translator.load(folder)


def _multi30k(arguments):
    return ["--dataset", "multi30k:en-de", *(["--data-dir", arguments.data_dir] if arguments.data_dir else [])]


def _run(*command):
    subprocess.run([sys.executable, "-m", "keras_transformer", *command], check=True, stdout=sys.stderr)
