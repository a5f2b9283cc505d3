import random
from collections import Counter

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import small_model

import keras_transformer as kt
from keras_transformer.data.batching.shuffle import permute
from keras_transformer.data.tokenizer.vocabulary import SPECIAL_PIECES, Vocabulary


@pytest.fixture(scope="module")
def corpus():
    """Sorted by length, with the spread of real sentences."""
    generator, pairs = random.Random(0), []
    for _ in range(6000):
        length = int(generator.lognormvariate(2.4, 0.35))
        sides = length, max(1, length + generator.randint(-3, 3))
        pairs.append(tuple(" ".join(generator.choices(["one", "two", "six"], k=words)) for words in sides))
    return kt.Corpus.from_pairs(sorted(pairs, key=lambda pair: len(pair[0])))


def epoch(dataset):
    return [(source.tolist(), labels.tolist()) for (source, _), labels in dataset.as_numpy_iterator()]


@pytest.mark.parametrize("static_shapes", [False, True])
def test_an_epoch_holds_each_pair_once_within_the_token_budget(corpus, tokenizer, static_shapes):
    dataset = kt.make_dataset(corpus, tokenizer, batch_tokens=1024, static_shapes=static_shapes)
    batches, seen = list(dataset.as_numpy_iterator()), Counter()
    for (source, target_in), target_out in batches:
        assert max(source.size, target_out.size) <= 1024
        assert source.dtype == target_in.dtype == target_out.dtype == np.int32
        real = target_out.any(axis=1)
        np.testing.assert_array_equal(target_in[:, 0], 2 * real)
        np.testing.assert_array_equal(target_in[:, 1:], target_out[:, :-1] * (target_out[:, 1:] != 0))
        seen.update(
            zip(*(tokenizer.detokenize(tf.constant(ids[real])).numpy() for ids in (source, target_out)), strict=True)
        )
    assert seen == Counter((source.encode(), target.encode()) for source, target in corpus)
    assert len(batches) == len(dataset)
    if static_shapes:
        assert len({(x[0].shape, y.shape) for x, y in batches}) <= 8
        assert all(len(y) % 8 == 0 for _, y in batches)
    else:
        ids = np.concatenate([side.ravel() for x, y in batches for side in (x[0], y)])
        assert (ids == 0).mean() < 0.1


@pytest.mark.parametrize("batch_tokens", [1024, 25_000])
def test_fixed_shapes_are_85_percent_real_tokens(corpus, tokenizer, batch_tokens):
    dataset = kt.make_dataset(corpus, tokenizer, batch_tokens=batch_tokens).with_fixed_shapes()
    sources, _, labels = zip(*map(dataset.batches.at, range(len(dataset))), strict=True)
    assert len({(source.shape, target.shape) for source, target in zip(sources, labels, strict=True)}) <= 32
    for side in (sources, labels):
        assert sum(map(np.count_nonzero, side)) / sum(ids.size for ids in side) >= 0.85


def test_the_seed_fixes_every_epoch_and_a_sorted_corpus_is_mixed(corpus, tokenizer):
    first, same, other = (kt.make_dataset(corpus, tokenizer, batch_tokens=512, seed=seed) for seed in (1, 1, 2))
    one, two = epoch(first), epoch(first)
    assert [epoch(same), epoch(same)] == [one, two]
    assert sorted(one) != sorted(two) != sorted(epoch(other))  # new batches, and not only a new order
    assert abs(np.corrcoef([len(source[0]) for source, _ in one], range(len(one)))[0, 1]) < 0.25


def test_token_dropout_hides_that_share_of_the_input_pieces_and_nothing_else(corpus, tokenizer):
    clean, noisy = (kt.make_dataset(corpus, tokenizer, token_dropout=rate).batches for rate in (0, 0.2))
    for side in (0, 1):
        before, after = (np.concatenate([each.at(at)[side].ravel() for at in range(9)]) for each in (clean, noisy))
        assert set(after[before != after]) == {1}
        np.testing.assert_array_equal(after[before <= 3], before[before <= 3])
        assert (after[before > 3] == 1).mean() == pytest.approx(0.2, abs=0.01)
    np.testing.assert_array_equal(noisy.at(5)[2], clean.at(5)[2])
    np.testing.assert_array_equal(noisy.at(5)[0], noisy.at(5)[0])  # so a resumed run sees the same
    with pytest.raises(kt.InputError, match="token_dropout"):
        kt.make_dataset(corpus, tokenizer, token_dropout=1)


def test_empty_and_long_pairs_are_dropped_aloud(tokenizer, caplog):
    pairs = [("one", "eins"), ("", "zwei"), ("two", " "), ("one " * 99, "eins"), ("six", "sechs")]
    dataset = kt.make_dataset(kt.Corpus.from_pairs(pairs), tokenizer, max_length=20, shuffle=False)
    assert "2 pairs with an empty side and 1 longer than 20" in caplog.text
    assert [text for _, labels in epoch(dataset) for text in tokenizer.detokenize(labels).numpy()] == [
        b"eins",
        b"sechs",
    ]
    with pytest.raises(kt.InputError, match="No pair is left"):
        kt.make_dataset(kt.Corpus.from_pairs(pairs[1:4]), tokenizer, max_length=20)


@pytest.mark.parametrize("size", [1, 2, 3, 16, 17, 1000, 65537])
def test_permute_is_a_permutation(size):
    assert sorted(permute(np.arange(size), size, (1, 2))) == list(range(size))


def test_no_tuner_runs_that_could_hold_up_an_epochs_end(corpus, tokenizer):
    assert kt.make_dataset(corpus, tokenizer).take(1).options().autotune.enabled is False


def test_fit_asks_for_fixed_shapes_if_the_model_is_compiled_with_xla(corpus, tokenizer, monkeypatch):
    monkeypatch.setattr(keras.Model, "fit", lambda self, x, **_: x.batches.description["static_shapes"])
    dataset, model = kt.make_dataset(corpus, tokenizer), small_model()
    for jit_compile, row_multiple in (("auto", None), (True, 8)):
        model.compile(loss=kt.MaskedCrossentropy(), jit_compile=jit_compile)
        assert model.fit(dataset) == row_multiple


def test_static_shapes_are_declared_where_every_batch_has_them(tokenizer):
    dataset = kt.make_dataset(kt.Corpus.from_pairs([("one", "six six")] * 20), tokenizer, static_shapes=True)
    (source, _), labels = next(iter(dataset))
    assert (dataset.element_spec[0][0].shape.as_list(), dataset.element_spec[1].shape.as_list()) == (
        source.shape,
        labels.shape,
    )


def test_a_users_own_pipeline_makes_the_same_batches(tokenizer):
    pairs = [("one", "six six"), ("two one six", "one")]
    own = tf.data.Dataset.from_tensor_slices(tuple(map(list, zip(*pairs, strict=True)))).batch(2)
    (found,) = own.map(lambda sources, targets: kt.make_batch(sources, targets, tokenizer))
    (expected,) = kt.make_dataset(kt.Corpus.from_pairs(pairs), tokenizer, shuffle=False)
    tf.nest.map_structure(np.testing.assert_array_equal, found, expected)


def test_a_long_source_is_cut_only_if_asked_and_a_long_target_never(tokenizer, caplog):
    long = "one two three " * 50
    corpus = kt.Corpus.from_pairs([(long, "eins"), ("two", long), ("one", "zwei")])
    for truncate, expected in [(False, []), (True, [[*tokenizer.ids(long)[:5], 3]])]:
        dataset = kt.make_dataset(corpus, tokenizer, max_length=5, batch_tokens=1, truncate=truncate)
        sources = [row[row > 0].tolist() for (source, _), _ in dataset.as_numpy_iterator() for row in source]
        assert sorted(sources, key=len) == [[*tokenizer.ids("one"), 3], *expected]
    assert "Cut 1 sources" in caplog.text


@pytest.mark.parametrize("static_shapes", [False, True])
def test_a_source_suffix_follows_the_end_token(tokenizer, static_shapes):
    pieces = (*SPECIAL_PIECES, "<en>", *tokenizer.pieces(tokenizer.ids("one")))
    vocabulary = Vocabulary(pieces, tuple(range(6)), ("<en>",), source_suffix=("<en>",))
    assert Vocabulary.from_json(vocabulary.to_json()) == vocabulary
    foreign, texts = kt.Tokenizer(tokenizer.model, vocabulary=vocabulary), ["one", "one one"]
    dataset = kt.make_dataset(
        kt.Corpus.from_pairs(zip(texts, texts, strict=True)), foreign, static_shapes=static_shapes
    )
    for (source, _), _ in (kt.make_batch(texts, texts, foreign), *dataset):
        assert sorted(row for row in source.numpy().tolist() if any(row)) == [[5, 3, 4, 0], [5, 5, 3, 4]]
