"""`evaluate` with several references, files of outputs, a second system and a report."""

import json
import random
import re
import subprocess
import sys
from html.parser import HTMLParser

import pytest
from helpers import COMMAND, without, write_pairs

import keras_transformer as kt
from keras_transformer.evaluation.comparison import compare_outputs
from keras_transformer.evaluation.report_page import write_report

WORDS = "a the dog cat runs sleeps over under hill roof red old".split()


def noisy(texts, rate, seed):
    chance = random.Random(seed)
    return [" ".join(chance.choice(WORDS) if chance.random() < rate else w for w in text.split()) for text in texts]


@pytest.fixture
def files(tmp_path, monkeypatch):
    first = noisy([" ".join(["word"] * (4 + line % 9)) for line in range(60)], 1, seed=0)
    texts = {
        "first": first,
        "second": noisy(first, 0.2, 1),
        "good": noisy(first, 0.25, 2),
        "fair": noisy(first, 0.3, 3),
    }
    monkeypatch.chdir(tmp_path)
    for name, lines in {**texts, "bad": noisy(first, 0.7, 4), "short": first[1:]}.items():
        (tmp_path / name).write_text("\n".join(lines) + "\n")
    return texts


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags |= {tag, *dict(attributes)}

    def handle_data(self, data):
        self.text += data


def test_two_files_compare_as_on_sacrebleus_command_line_and_need_no_tensorflow(files, tmp_path):
    flags = ["--outputs", "good", "--against", "fair", "--reference", "first", "--reference", "second", "--json"]
    environment = without(tmp_path / "hidden", "tensorflow", "keras")
    ours = json.loads(subprocess.check_output([*COMMAND, "evaluate", *flags, "--report", "p.html"], env=environment))
    command = [sys.executable, "-m", "sacrebleu", "first", "second", "-i", "fair", "good", "-m", "bleu", "chrf"]
    table = subprocess.check_output([*command, "--paired-bs", "--format", "text", "--width", "3", "--quiet"]).decode()
    p_values = [f"{ours[f'{name}_p_value']:.4f}" for name in ("bleu", "chrf")]
    assert re.findall(r"p = ([\d.]+)", table) == p_values
    assert "0.0010" not in p_values  # the lowest, which any wide gap would give
    assert re.findall(r"([\d.]+) \([\d.]+ ± ([\d.]+)\)", table) == [
        (f"{ours[side][name]:.3f}", f"{ours[side][f'{name}_interval']:.3f}")
        for side in ("against", "scores")
        for name in ("bleu", "chrf")
    ]


@pytest.mark.parametrize(("other", "words"), [("good", "good is significantly better"), ("bad", "no significant")])
def test_the_verdict_names_the_better_system_and_none_beats_itself(cli, files, other, words):
    assert cli("evaluate", "--outputs", "bad", "--target", "first", "--against", other)[1].count(words) == 2


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("model --source good --target first --reference short", "short has 59 lines, but the test set has 60"),
        ("model --source short --reference first", "short has 59 lines"),
        ("model --source good --target first --against short", "short has 59 lines"),
        ("model --source good --target first --against missing", "Cannot read missing"),
        ("model --source good --target first --report no/page.html", "a folder that exists"),
        ("model --source good --target first --report first", "ends in .html"),
        ("model --source good", "Name the references"),
        ("model --target first", "Give --source"),
        ("model --outputs good --target first", "either"),
        ("good --target first", "--outputs"),
        ("--outputs good --target first --beam-size 2", "leave out --beam-size"),
    ],
)
def test_mistakes_are_found_before_a_translator_is_even_loaded(cli, files, flags, words):
    status, output, errors = cli("evaluate", *flags.split())
    assert (status > 0, output, words in errors) == (True, "", True), errors


def test_a_file_of_outputs_scores_the_same_however_it_was_saved(cli, files, tmp_path):
    (tmp_path / "saved").write_text(" \r\n".join(files["first"]) + "\r\n\r\n", "utf-16")
    assert json.loads(cli("evaluate", "--outputs", "saved", "--target", "first", "--json")[1])["exact_match"] == 100


def test_a_translator_is_compared_with_a_file(cli, saved, translator, pairs, tmp_path):
    source, target = write_pairs(tmp_path, pairs[:30])
    flags = ["--source", source, "--reference", target, "--against", target, "--report", tmp_path / "page.html"]
    found = json.loads(cli("evaluate", saved, *flags, "--json")[1])
    assert found["scores"]["chrf"] == translator.evaluate(*zip(*pairs[:30], strict=True)).chrf
    assert (found["against"]["exact_match"], found["names"]) == (100, [str(saved), str(target)])
    assert str(saved) in Page(tmp_path / "page.html").text


def test_the_report_has_scores_by_length_and_the_sentences_that_differ_most(files, tmp_path):
    short = [len(text.split()) < 6 for text in files["first"]]
    ours = ["xxx" if fails else text for text, fails in zip(files["first"], short, strict=True)]
    result = write_report("page.html", ours, files["first"], against=files["first"], names=("ours", "theirs"))
    assert result == compare_outputs(ours, files["first"], files["first"], names=("ours", "theirs"))
    scores, by_length, we_lead, they_lead = Page(tmp_path / "page.html").text.replace("By the", "Where").split("Where")
    assert f"{result.scores.bleu:.2f} ± {result.scores.bleu_interval:.2f}" in scores
    assert f"4 to 5{sum(short)}0.00 ± 0.00100.00 ± 0.00" in by_length
    assert ("There are none" in we_lead, they_lead.count("xxx")) == (True, sum(short))


@pytest.mark.parametrize("compared", [False, True])
def test_text_stays_text_in_the_report(tmp_path, compared):
    texts = [
        f'</td><script>{n}</script><img src="x" onerror=y> &amp; CONTENT_GOES_HERE <!--' for n in "aaa bb c d".split()
    ]
    names = "<script>", "<img src=x>"
    against = ["zzz"] if compared else None
    write_report(tmp_path / "page.html", texts[:1], [texts[1:3]], against=against, sources=texts[3:], names=names)
    page = Page(tmp_path / "page.html")
    assert not page.tags & {"script", "img", "src", "href", "onerror"}
    assert all(text in page.text for text in (*texts, *names[: 1 + compared]))


def test_lists_of_unequal_length_are_refused(files):
    with pytest.raises(kt.InputError, match="60 outputs, against 59"):
        compare_outputs(files["good"], files["fair"][1:], files["first"])
    with pytest.raises(kt.InputError, match="1 sources for 60"):
        write_report("page.html", files["good"], files["first"], sources=["one"])


def test_a_comparison_holds_each_systems_own_evaluation(files):
    references = [row[: 1 + line % 2] for line, row in enumerate(zip(files["first"], files["second"], strict=True))]
    shorter = [text.partition(" ")[2] + "." for text in files["fair"][:30]] + [" ".join(WORDS)] * 30
    found = compare_outputs(files["good"], shorter, references)
    assert [found.scores, found.against] == [kt.evaluate_outputs(each, references) for each in (files["good"], shorter)]


def test_rouge_is_given_for_one_system_for_two_and_in_the_report(cli, files, tmp_path):
    expected = kt.evaluate_outputs(files["good"], files["first"], rouge=True, resamples=1).rouge
    flags = ["evaluate", "--outputs", "good", "--reference", "first", "--rouge"]
    assert json.loads(cli(*flags, "--json")[1])["rouge"] == expected
    printed = cli(*flags, "--against", "bad", "--report", "page.html")[1]
    for text in (printed, Page(tmp_path / "page.html").text):
        assert (text.count("ROUGE-2"), f"ROUGE-2 {expected['rouge2']:.2f}" in text) == (2, True)
