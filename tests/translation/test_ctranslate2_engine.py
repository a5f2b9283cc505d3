"""CTranslate2's search against our own."""

import json
import sys

import numpy as np
import pytest
from helpers import randomize, small_model, write_pairs

import keras_transformer as kt
from keras_transformer.data.tokenizer.vocabulary import Vocabulary

pytest.importorskip("ctranslate2")


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))


def on_engine(translator, **options):
    other = kt.Translator(translator.model, translator.tokenizer, **{**vars(translator.options), **options})
    other.engine = "ctranslate2"
    return other


def assert_same(found, expected):
    for one, other in zip(found, expected, strict=True):
        assert (one.text, one.pieces, one.finished) == (other.text, other.pieces, other.finished)
        assert [one.score, *one.log_probs] == pytest.approx([other.score, *other.log_probs], abs=0.01)


@pytest.fixture(scope="module")
def engine(translator):
    return on_engine(translator, check=False)


@pytest.fixture(scope="module")
def rambler(tokenizer):
    """It has a tag and both prefixes, and likes best what it may not write. It never ends."""
    pieces = tuple(tokenizer.pieces(range(tokenizer.vocab_size)))
    vocabulary = Vocabulary(pieces, tuple(range(len(pieces))), (), pieces[300:302], pieces[302:304])
    prompted = kt.Tokenizer(tokenizer.model, vocabulary=vocabulary)
    model = randomize(small_model(len(pieces), output_bias=True))
    bias = next(weight for weight in model.weights if weight.shape == (len(pieces),))
    bias.assign(bias + 6 * np.isin(range(len(pieces)), prompted.unwritable_ids) - 9 * (np.array(pieces) == "</s>"))
    return kt.Translator(model, prompted, tag="fr", beam_size=1, extra_length=9, check=False)


def test_the_best_candidates_are_ours_and_no_search_is_traced(engine, translator, pairs):
    texts = [*(source for source, _ in pairs[:30]), ""]
    found, expected = (
        [each[0] for each in one.candidates(texts, n_best=1, check=False)] for one in (engine, translator)
    )
    same = [at for at in range(len(texts)) if found[at].text == expected[at].text]
    assert len(same) >= 29
    assert_same([found[at] for at in (*same, -1)], [expected[at] for at in (*same, -1)])
    assert engine.translate(texts) == [each.text for each in found]
    assert not engine._pipeline(engine.options_with(n_best=1)).searches


def test_our_length_penalty_ranks_the_candidates(engine, pairs):
    texts, alpha = [source for source, _ in pairs[:30]], 3.0
    found = engine.candidates(texts, length_penalty=alpha)
    ranks = np.array([[each.score / ((5 + len(each.pieces)) / 6) ** alpha for each in row] for row in found])
    assert ranks.shape == (30, 4)
    assert (np.diff(ranks) < 0.01).all()
    assert (np.diff([[each.score for each in row] for row in found]) > 0.05).any()


def test_tags_prompts_prefixes_limits_and_unwritable_pieces_are_as_ours(rambler):
    texts, prefixes = ["six", "two hundred six", "one two three four five", "ten"], ["", "drei", "", "vier acht"]
    found, expected = (
        [each for (each,) in one.candidates(texts, prefixes=prefixes)] for one in (on_engine(rambler), rambler)
    )
    assert len({len(each.pieces) for each in expected}) > 2
    assert_same(found, expected)


def test_a_sentence_does_not_depend_on_its_neighbours(rambler):
    texts, engine = ["six", "two hundred six", "one two three four five"], on_engine(rambler, beam_size=3)
    for text, together in zip(texts, engine.candidates(texts), strict=True):
        assert_same(together, engine.candidates([text])[0])


def test_lengths_and_repeats_are_bounded(engine):
    (found,) = engine.candidates(["six"], min_length=9, max_length=12, no_repeat_ngram=1)
    for each in found:
        assert 9 + each.finished <= len(each.pieces) == len(set(each.pieces)) <= 12
    (cut,) = engine.candidates(["six"], prefixes=["drei vier acht"], max_length=2)
    assert [(len(each.pieces), each.finished) for each in cut] == [(2, False)]


def test_an_output_may_fill_the_learned_positions(tokenizer):
    model = small_model(tokenizer.vocab_size, positions="learned", max_positions=8)
    ((best, *_),) = on_engine(kt.Translator(model, tokenizer, min_length=20)).candidates(["six"])
    assert (len(best.log_probs), best.finished) == (8, False)


def test_sentences_placeholders_and_terms_come_through(translator):
    engine = on_engine(translator, split_sentences=True, protect=True, extra_length=6, glossary={"six": "Halbdutzend"})
    first, second, third = engine.translate(["two hundred\ntwenty six\n{name} five"])[0].split("\n")
    assert ([first], "Halbdutzend" in second, third.count("{name}")) == (engine.translate(["two hundred"]), True, 1)


def test_sampling_is_refused_by_name(engine):
    with pytest.raises(kt.InputError, match="cannot honour sample"):
        engine.translate(["six"], sample=True)


def test_saved_sampling_is_refused_until_it_is_turned_off(engine):
    sampling = on_engine(engine, sample=True, top_k=5)
    with pytest.raises(kt.InputError, match="--no-sample"):
        sampling.translate(["six"])
    assert sampling.translate(["six"], sample=False) == engine.translate(["six"])


def test_loading_names_an_unknown_engine_an_ensemble_and_a_missing_extra(saved, engine, translator, monkeypatch):
    with pytest.raises(kt.InputError, match="Did you mean 'ctranslate2'"):
        kt.Translator.load(saved, engine="ctranslate")
    with pytest.raises(kt.InputError, match="cannot express an ensemble"):
        kt.Translator.ensemble([translator, engine])
    monkeypatch.setitem(sys.modules, "ctranslate2", None)
    with pytest.raises(kt.InputError, match="pip install"):
        kt.Translator.load(saved, engine="ctranslate2")


def test_a_change_to_one_row_of_one_weight_reaches_the_engine(tokenizer):
    engine = on_engine(kt.Translator(small_model(tokenizer.vocab_size), tokenizer, max_length=5, check=False))
    before = engine.candidates(["six"])
    table = engine.model.target_embedding.table
    row = tokenizer.pieces(range(tokenizer.vocab_size)).index(before[0][0].pieces[0])
    table.assign(table.numpy() * np.where(np.arange(tokenizer.vocab_size) == row, -1, 1)[:, None])
    after = engine.candidates(["six"])
    assert before != after == on_engine(engine).candidates(["six"])


def test_the_commands_take_an_engine(cli, saved, engine, pairs, tmp_path):
    source, target = write_pairs(tmp_path, pairs[:20])
    expected = engine.translate([text for text, _ in pairs[:20]])
    assert cli("translate", saved, "--input", source, "--engine", "ctranslate2")[1].splitlines() == expected
    (tmp_path / "in.txt").write_text(pairs[0][0])
    assert cli("translate-file", saved, tmp_path / "in.txt", tmp_path / "out.txt", "--engine", "ctranslate2")[0] == 0
    assert (tmp_path / "out.txt").read_text() == expected[0]
    (tmp_path / "expected").write_text("\n".join(expected))
    flags = "--source", source, "--target", tmp_path / "expected", "--engine", "ctranslate2-int8", "--json"
    _, output, errors = cli("evaluate", saved, *flags)
    assert json.loads(output)["chrf"] > 90
    assert "-int8" in errors
    assert "leave out --engine" in cli("evaluate", "--outputs", target, *flags)[2]
