import json
import os
import re
import select
import subprocess
import tempfile

import pytest
import sacrebleu
from helpers import COMMAND, LEAN, SMALL, write_pairs

import keras_transformer as kt
from keras_transformer.cli import demo, translate


def test_translate_gives_one_line_for_each_in_order(cli, saved, translator, pairs, tmp_path, monkeypatch):
    monkeypatch.setattr(translate, "WINDOW", 4)
    texts = [*(source for source, _ in pairs[:9]), "", "two hundred six"]
    (tmp_path / "in.txt").write_bytes(
        "\r\n".join(texts).replace("two hundred six", "two\rhundred\u2028six").encode("utf-16")
    )
    status, output, errors = cli("translate", saved, "--input", tmp_path / "in.txt")
    expected = [best for best, *_ in translator.candidates(texts)]
    assert (status, output) == (0, "".join(f"{best.text}\n" for best in expected))
    assert ["flagged" in line for line in errors.splitlines()] == [True] * any(best.flags for best in expected)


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


def test_a_pipe_is_answered_line_by_line_with_no_noise_and_a_closed_one_ends_quietly(saved, translator):
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("TF_", "CUDA_"))}
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*COMMAND, "translate", saved], env=environment, bufsize=0, **pipes) as process:
        for text in ("", "two hundred six"):  # the first is shorter than a byte-order mark
            process.stdin.write(f"{text}\n".encode())
            assert select.select([process.stdout], [], [], 120)[0]
            assert process.stdout.readline().decode().splitlines() == translator.translate([text])
        process.stdout.close()
        process.stdin.write(b"six\n")
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_per_piece_scores_divide_by_the_targets_pieces_and_its_end(cli, saved, translator, pairs, tmp_path):
    source, target = write_pairs(tmp_path, pairs[:3])
    output = cli("score", saved, "--source", source, "--target", target, "--per-piece")[1]
    lengths = translator.tokenizer.tokenize([text for _, text in pairs[:3]]).row_lengths().numpy() + 1
    expected = translator.score(*zip(*pairs[:3], strict=True)) / lengths
    assert [float(line) for line in output.splitlines()] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("flags", [[], ["--keep-going"], ["--keep-going", "--prefixes", "blank"]], ids=range(3))
def test_a_bad_line_costs_no_other(cli, saved, translator, tmp_path, monkeypatch, flags):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "blank").write_text("\n" * 5)
    (tmp_path / "in.txt").write_bytes(b"\n".join([b"six", b"caf\xe9", b"six " * 2000, b"x" * 2**21, b"two"]))
    status, output, errors = cli("translate", saved, "--input", tmp_path / "in.txt", "--beam-size", 1, *flags)
    six, two = translator.translate(["six", "two"], beam_size=1)
    assert (status, output.splitlines()) == ((0, [six, "", "", "", two]) if flags else (1, [six]))
    causes = ["line 2, is not utf-8", "line 3, is too long", "line 4, is over"]
    assert all(cause in line for cause, line in zip(causes if flags else causes[:1], errors.splitlines(), strict=True))


def test_the_demo_trains_tests_and_exports(cli, tmp_path, monkeypatch):
    plain = {"text_handling": False, "beam_size": 1, "n_best": 1}  # the smallest export
    monkeypatch.setattr(demo, "SIZES", {**SMALL, **LEAN, "d_model": 32, "d_ff": 64, "decoding": plain})
    monkeypatch.setattr(demo, "STEPS", 300)
    status, output, _ = cli("demo", "--out", tmp_path)
    right = int(re.search(r"Exactly right: (\d+) of 500", output)[1])
    source, answer = re.search(r"SavedModel says: (.*) -> (.*)", output).groups()
    assert (status, right > 250, [answer]) == (0, True, kt.Translator.load(tmp_path).translate([source]))


def test_a_full_disk_is_called_full(cli, pairs, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda: open("/dev/full", "w+b", buffering=0))  # noqa: SIM115
    source, target = write_pairs(tmp_path, pairs[:50])
    errors = cli("train", "--source", source, "--target", target, "--out", tmp_path / "run")[2]
    assert re.search(r"TMPDIR.*No space left on device. Free some space", errors)
