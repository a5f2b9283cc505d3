import json
import os
import pty
import subprocess

import pytest
import sacrebleu
from helpers import COMMAND, write_pairs

from keras_transformer.cli import translate


def test_translate_gives_one_line_for_each_in_order(cli, saved, translator, pairs, tmp_path, monkeypatch):
    monkeypatch.setattr(translate, "WINDOW", 4)
    texts = [*(source for source, _ in pairs[:9]), "", "two hundred six"]
    (tmp_path / "in.txt").write_bytes(
        "\r\n".join(texts).replace("two hundred six", "two\rhundred\u2028six").encode("utf-16")
    )
    assert cli("translate", saved, "--input", tmp_path / "in.txt") == (
        0,
        "\n".join(translator.translate(texts)) + "\n",
        "",
    )


def test_a_long_line_is_named_after_all_before_it_is_written(cli, saved, tmp_path, monkeypatch):
    monkeypatch.setattr(translate, "WINDOW", 2)
    (tmp_path / "in.txt").write_text("six\n" * 3 + "x" * 20000 + "\nsix\n")
    status, output, errors = cli("translate", saved, "--input", tmp_path / "in.txt", "--beam-size", 1)
    assert (status, len(output.splitlines())) == (1, 3)
    assert "in.txt, line 4, is too long" in errors


def test_n_best_lists_are_json_and_a_cut_is_reported(cli, saved, tmp_path):
    source, prefixes = write_pairs(tmp_path, [("two thousand two hundred six", "drei")])
    flags = ["--input", source, "--prefixes", prefixes, "--n-best", 2, "--min-length", 3, "--max-length", 3]
    _, output, errors = cli("translate", saved, saved, *flags)
    assert [(each["text"][:4], each["finished"], len(each["log_probs"])) for each in json.loads(output)] == [
        ("drei", False, 3)
    ] * 2
    assert "cut the translation of line 1" in errors


def test_evaluate_agrees_with_sacrebleu(cli, saved, translator, pairs, tmp_path):
    source, target = write_pairs(tmp_path, pairs[:50])
    scores = json.loads(
        cli("evaluate", saved, "--source", source, "--target", target, "--tokenize", "char", "--json")[1]
    )
    outputs, references = translator.translate([pair[0] for pair in pairs[:50]]), [[pair[1] for pair in pairs[:50]]]
    assert scores["bleu"] == pytest.approx(sacrebleu.corpus_bleu(outputs, references, tokenize="char").score)
    assert scores["chrf"] == pytest.approx(sacrebleu.corpus_chrf(outputs, references).score)
    assert 0 < scores["bleu_interval"] < 20
    assert "tok:char" in scores["signature"]


def test_score_tells_a_right_pair_from_a_wrong_one(cli, saved, translator, pairs, tmp_path):
    rows = [pairs[200], (pairs[200][0], pairs[201][1]), ("", "")]
    source, target = write_pairs(tmp_path, rows)
    scores = [float(line) for line in cli("score", saved, "--source", source, "--target", target)[1].splitlines()]
    assert scores == pytest.approx(translator.score(*zip(*rows, strict=True)), abs=1e-3)
    assert scores[0] > scores[1] + 3


def test_a_missing_translator_is_one_line(cli, tmp_path):
    status, _, errors = cli("export", tmp_path, tmp_path / "out")
    assert (status, len(errors.splitlines())) == (1, 1)
    assert "translator.json is missing" in errors


def test_a_terminal_is_answered_line_by_line_with_no_noise_and_a_closed_pipe_ends_quietly(saved, translator):
    keyboard, terminal = pty.openpty()
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("TF_", "CUDA_"))}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*COMMAND, "translate", saved], stdin=terminal, env=environment, **pipes) as process:
        os.write(keyboard, b"two hundred six\n")
        answer = process.stdout.readline()
        process.stdout.close()
        os.write(keyboard, b"six\n")
        assert (process.stderr.read(), process.wait()) == (b"", 0)
    assert answer.decode().splitlines() == translator.translate(["two hundred six"])
