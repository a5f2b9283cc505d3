import re
import shutil

import numpy as np
import pytest
import tensorflow as tf
from cheap_graphs import quickly_served
from helpers import randomize, small_model, write_pairs

import keras_transformer as kt
from keras_transformer.translation.drafts import drafter
from keras_transformer.translation.drafts.training import train_drafts


@pytest.fixture
def passes(monkeypatch):
    """Of each sentence that was decoded with drafts."""
    counts, search = [], drafter.greedy_with_drafts

    def counted(*arguments, **options):
        decoded, count = search(*arguments, **options)
        with tf.control_dependencies([tf.numpy_function(lambda n: counts.append(int(n)) or n, [count], tf.int32)]):
            return tf.nest.map_structure(tf.identity, decoded), count

    monkeypatch.setattr(drafter, "greedy_with_drafts", counted)
    return counts


def assert_drafts_change_nothing(translator, texts, **options):
    """Gives the number of tokens written."""
    options |= {"beam_size": 1, "n_best": 1, "check": False}
    plain = [found[0] for found in translator.candidates(texts, drafts=False, **options)]
    for text, expected in zip(texts, plain, strict=True):
        [[actual]] = translator.candidates([text], **options)
        assert (actual.text, actual.pieces, actual.finished) == (expected.text, expected.pieces, expected.finished)
        assert actual.log_probs == pytest.approx(expected.log_probs, abs=1e-4)
    return sum(len(each.pieces) for each in plain)


@pytest.mark.usefixtures("traced")
def test_trained_drafts_give_the_same_output_in_fewer_passes(cli, saved, pairs, passes, tmp_path, monkeypatch):
    folder, texts = shutil.copytree(saved, tmp_path / "translator"), [source for source, _ in pairs[:20]]
    status, output, errors = cli("drafts", folder, "--source", write_pairs(tmp_path, pairs[20:])[0], "--max-lines", 999)
    assert (status, "Only the first 999 lines" in errors) == (0, True)
    assert float(re.fullmatch(r"(\S+) tokens for each decoder pass, on \d+ held-out lines.\n", output)[1]) > 1.5

    passes.clear()
    translator = kt.Translator.load(folder)
    assert assert_drafts_change_nothing(translator, texts) > 1.5 * sum(passes)
    assert len(passes) == len(texts)
    expected = translator.translate(texts, beam_size=1, drafts=False)
    assert translator.translate(texts, beam_size=1) == expected

    monkeypatch.undo()
    server = quickly_served(translator, tmp_path / "export", beam_size=1, check=False)
    assert any("Tanh" in str(function) for function in server.meta_graph.graph_def.library.function)  # the drafter's
    assert [server.predict(text=[text.encode()])["translation"][0] for text in texts] == expected


@pytest.mark.parametrize(
    ("variant", "shortlist"),
    [
        ({"positions": "learned", "max_positions": 14, "output_bias": True}, True),
        ({"positions": "rotary", "num_heads": 4, "num_key_value_heads": 2}, False),
    ],
)
@pytest.mark.usefixtures("eager")
def test_wrong_drafts_change_nothing(tokenizer, pairs, passes, monkeypatch, variant, shortlist):
    monkeypatch.setattr(drafter, "LEAST_CHANCE", 1e-30)  # drafts then run up to the limit
    generator, size = np.random.default_rng(0), tokenizer.vocab_size
    prompted = kt.Tokenizer(tokenizer.model)
    prompted.target_prefix = [7, 9]
    translator = kt.Translator(randomize(small_model(size, **variant)), prompted)
    matrices = {name: generator.normal(size=(16, 16)).astype("float32") for name in drafter.DrafterWeights._fields}
    translator.aids["drafts"] = {**matrices, "common": np.arange(size)}
    if shortlist:
        suggested = np.pad(
            generator.integers(1, size, size=(size - 1, 3)), [(1, 0), (0, 0)]
        )  # padding suggests nothing
        translator.aids["shortlist"] = {"common": np.arange(300, 310), "suggested": suggested}
    assert_drafts_change_nothing(translator, [source for source, _ in pairs[:2]], min_length=3, max_length=12)
    assert len(passes) == (4 if shortlist else 2)  # so poor a list has each sentence searched again


def test_too_little_text_is_refused(tokenizer):
    translator = kt.Translator(small_model(tokenizer.vocab_size), tokenizer)
    with pytest.raises(kt.InputError, match="need 20 different sentences, but got 1"):
        train_drafts(translator, ["one", "", "two " * 2000] * 50, epochs=1, max_lines=1000)
