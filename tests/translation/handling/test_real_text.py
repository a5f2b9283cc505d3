import random
import re
import sys
from xml.etree import ElementTree

import pytest
from cheap_graphs import quickly_served
from helpers import randomize, small_model

import keras_transformer as kt
from keras_transformer.decoding.options import HANDLING
from keras_transformer.support import tracing
from keras_transformer.translation import requests

pytestmark = pytest.mark.usefixtures("eager")

ON = dict.fromkeys(HANDLING, True)
SPANS = ["{name}", "{{x}}", "%s", "%1$@", "%(n)d", "${v}", "https://a.example/b", "a@b.example", "`x. Y`", "&amp;"]
SPANS += ["&#160;", "😀", "<br/>", "Acme Cloud", "X7"]
TERMS = {"glossary": {"six": "Halbdutzend", "six hundred": "Schock"}, "keep": ["Acme Cloud"]}


def random_text(generator, depth=0):
    parts = generator.choices([*SPANS, *["one", "two", "Five.", "SEVEN"] * 4], k=generator.randrange(1, 5))
    for name in generator.sample("biu", generator.randrange(3) if depth < 2 else 0):
        parts.insert(generator.randrange(len(parts) + 1), f"<{name}>{random_text(generator, depth + 1)}</{name}>")
    return " ".join(parts)


def nesting(element):
    return element.tag, sorted(map(nesting, element))


@pytest.fixture(scope="module")
def handling(translator):
    return kt.Translator(translator.model, translator.tokenizer, beam_size=2, extra_length=8, **ON)


@pytest.fixture(scope="module")
def rambler(tokenizer):
    return kt.Translator(randomize(small_model(tokenizer.vocab_size)), tokenizer, beam_size=2, max_length=12, **ON)


def test_spans_and_nesting_survive_a_model_with_random_weights(rambler, traced):
    generator = random.Random(0)
    texts = [random_text(generator) for _ in range(60)]
    found = rambler.candidates(texts, keep=["Acme Cloud"])
    for text, hypotheses in zip(texts, found, strict=True):
        for output in (each.text for each in hypotheses):
            assert [output.count(span) for span in SPANS] == [text.count(span) for span in SPANS], (text, output)
            trees = ("".join(re.findall("</?[biu]>|<br/>", each)) for each in (text, output))
            source, target = (nesting(ElementTree.fromstring(f"<all>{tree}</all>")) for tree in trees)
            assert source == target


def test_stages_give_the_same_candidates_op_by_op_and_as_graphs(rambler, monkeypatch):
    texts, found = ["Five. <b>Two {name}</b> six! SEVEN %s", "Acme Cloud &amp; one<br/>two", "- 12"], []
    for eager_bytes in (0, 2**40):
        monkeypatch.setattr(tracing, "eager_bytes", eager_bytes)
        found.append([each for row in rambler.candidates(texts, **TERMS) for each in row])
    for graph, eager in zip(*found, strict=True):
        assert (eager.text, eager.pieces, eager.flags) == (graph.text, graph.pieces, graph.flags)
        assert eager.log_probs == pytest.approx(graph.log_probs, abs=1e-4)


def test_a_paragraph_is_its_sentences_with_what_lay_between(handling):
    one, two, whole = (best for best, *_ in handling.candidates(["one hundred", "two", " one hundred\n\n two"]))
    assert whole.text == f" {one.text}\n\n {two.text}"
    assert whole.score == pytest.approx(one.score + two.score, abs=1e-4)


def test_capitals_invisible_characters_and_lines_with_no_letters(handling):
    plain, *others = handling.translate(["two hundred", "TWO HUNDRED", "two hun\u00addred\u200b", " - 12 "])
    assert others == [plain.upper(), plain, " - 12 "]


def test_the_longest_term_is_forced_and_other_sentences_do_not_change(handling):
    short, long, free = handling.translate(["twenty six", "six hundred two", "sixty"], **TERMS)
    assert ("Halbdutzend" in short, "Schock" in long, "Halbdutzend" in long) == (True, True, False)
    assert [free] == handling.translate(["sixty"])


def test_links_point_at_words_of_their_own_sentence(handling):
    best = handling.candidates(["one\ntwo"], alignment=True)[0][0]
    links = [("one\ntwo"[a:b], best.text[c:d]) for a, b, c, d in best.alignment]
    assert links == list(zip(["one", "two"], best.text.split("\n"), strict=True))


def test_the_command_translates_a_file_with_a_glossary(cli, saved, tmp_path):
    (tmp_path / "terms.csv").write_text("source,target\nsix,Halbdutzend\n")
    (tmp_path / "in.md").write_text("# six\n\n    two\n")
    arguments = saved, tmp_path / "in.md", tmp_path / "out.md", "--glossary", tmp_path / "terms.csv"
    assert cli("translate-file", *arguments, "--extra-length", 8)[0] == 0
    assert re.fullmatch(r"# .*Halbdutzend.*\n\n    two\n", (tmp_path / "out.md").read_text())


@pytest.mark.skipif(sys.platform != "linux", reason="the C++ loader is reached through a Linux library")
def test_the_server_answers_as_python_does(handling, tmp_path, monkeypatch):
    monkeypatch.setattr(requests, "WINDOW_BYTES", 600)
    generator = random.Random(1)
    texts = ["six hundred two", "TWO", "-", "", "one, " * 150, *(random_text(generator) for _ in range(5))]
    served = quickly_served(handling, tmp_path, optimized=True, **TERMS).predict(
        text=[*(text.encode() for text in texts), b"\xff"]
    )
    expected = [best for best, *_ in handling.candidates(texts, n_best=1, **TERMS)]
    assert list(served["translation"]) == [*(best.text for best in expected), ""]
    flags = [",".join(best.flags) for best in expected]
    assert (list(served["flags"]), any(flags)) == ([*flags, ""], True)
    assert list(served["status"]) == ["ok"] * len(texts) + ["invalid_utf8"]


def test_the_command_names_the_flagged_lines_unless_text_handling_is_off(cli, saved, tmp_path):
    (tmp_path / "in.txt").write_text("one\n\ntwo 7\n")
    arguments = "translate", saved, "--input", tmp_path / "in.txt", "--beam-size", 1
    assert "flagged: numbers on line 3" in cli(*arguments)[2]
    assert "flagged" not in cli(*arguments, "--no-text-handling")[2]
