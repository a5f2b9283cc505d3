import hashlib
import random
from collections import Counter

import numpy as np
import pytest

import keras_transformer as kt
from keras_transformer.data.batching import tokenizing
from keras_transformer.data.batching.dataset import Batches
from keras_transformer.data.batching.shapes import BatchShapes
from keras_transformer.data.batching.store import PairStore
from keras_transformer.data.batching.store_cache import keep, kept
from keras_transformer.data.corpus import spool
from keras_transformer.data.corpus.spool import Spool


def store_of(corpora, tokenizer, max_length=256, **options):
    return PairStore.of(corpora, (tokenizer, tokenizer), max_length, BatchShapes(256).plan, **options)


def batches_of(store, tokenizer):
    return Batches(store, (tokenizer, tokenizer), BatchShapes(256), 1, 0.0)


def sources_by_batch(batches, tokenizer, epoch):
    positions = range(epoch * len(batches), (epoch + 1) * len(batches))
    rows = [batches.at(at)[0].tolist() for at in positions]
    texts = iter(tokenizer.detokenize([row for batch in rows for row in batch]).numpy())
    return [[next(texts).decode() for _ in batch] for batch in rows]


@pytest.mark.parametrize("odd", [[], ["▁"]], ids=["by_word", "with_the_sign_for_a_space"])
def test_tokenizing_each_word_once_gives_each_texts_own_ids(tokenizer, odd):
    generator, parts = (
        random.Random(0),
        ["one", "zwei", "hundert", " ", " ", ".", "日本", "\ufeff", "\u0301", "\0", *odd],
    )
    texts = ["".join(generator.choices(parts, k=generator.randint(0, 12))) for _ in range(2000)]
    (block,) = tokenizing.tokenized([("six", text) for text in texts], (tokenizer, tokenizer), 256, by_word=True)
    expected = list(filter(None, tokenizer.tokenize(texts).to_list()))
    assert block.lengths[:, 1].tolist() == list(map(len, expected))
    assert block.ids[1].tolist() == [each for ids in expected for each in ids]


def test_the_digest_is_the_one_that_released_checkpoints_hold(tokenizer, pairs, monkeypatch):
    """They hashed 4,096 pairs at a time: the lengths with END, and then each side's ids."""
    monkeypatch.setattr(tokenizing, "BLOCK_CHARACTERS", 400_000)
    many, expected = [*pairs, ("", "eins"), ("one " * 30, "eins")] * 9, hashlib.sha256()
    for start in range(0, len(many), 4096):
        sides = (tokenizer.tokenize(side).to_list() for side in zip(*many[start : start + 4096], strict=True))
        rows = [row for row in zip(*sides, strict=True) if all(0 < len(ids) <= 25 for ids in row)]
        expected.update(np.array([[len(ids) + 1 for ids in row] for row in rows], np.int64))
        for side in zip(*rows, strict=True):
            expected.update(np.concatenate(side).astype(np.uint16))
    assert store_of([many], tokenizer, 25, by_word=True).contents.digest == expected.hexdigest()


@pytest.mark.parametrize(("weights", "share"), [(None, 1200 / 1500), ([3, 1], 0.25), ([1, 9], 0.9)])
def test_a_mix_has_the_weights_shares_and_goes_through_each_corpus_evenly(tokenizer, pairs, weights, share):
    batches = batches_of(store_of([pairs[:300], pairs[300:]], tokenizer, weights=weights), tokenizer)
    first, second = ({source for source, _ in part} for part in (pairs[:300], pairs[300:]))
    epochs = [sources_by_batch(batches, tokenizer, epoch) for epoch in range(14 if weights == [3, 1] else 1)]
    seen = Counter(source for epoch in epochs for batch in epoch for source in batch)
    assert {seen[source] for source in first} == {len(epochs)}
    assert sum(seen[source] for source in second) / seen.total() == pytest.approx(share, abs=0.01)
    times = [seen[source] for source in second]
    assert 1 <= min(times) <= max(times) <= min(times) + 1
    assert np.mean([bool(first & set(batch) and second & set(batch)) for batch in epochs[0]]) > 0.7


def test_a_corpus_of_a_mix_with_no_usable_pair_is_named(tokenizer, pairs):
    with pytest.raises(kt.InputError, match="No pair is left of hollow: 1 have an empty side"):
        store_of([pairs[:9], Spool([("one", "")], "hollow")], tokenizer)


def test_a_kept_store_gives_the_same_batches_unless_it_is_damaged_or_anothers(tokenizer, pairs, tmp_path, caplog):
    store, path = store_of([pairs[:40], pairs[40:99]], tokenizer, weights=[2, 1]), tmp_path / "kept"
    keep(path, store, "key", {"note": 1})
    again, notes = kept(path, "key")
    ours, theirs = batches_of(store, tokenizer), batches_of(again, tokenizer)
    assert (notes, theirs.description) == ({"note": 1}, ours.description)
    for position in range(2 * len(ours)):
        assert all(map(np.array_equal, ours.at(position), theirs.at(position)))
    assert kept(path, "another key") is None
    whole = path.read_bytes()
    places = [0, 1, 31, 32, 40, store.size, store.size + 50, len(whole) - 33, len(whole) - 1]
    flipped = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in places]
    for damaged in [*flipped, *(whole[:at] for at in places), whole + b"\0", hashlib.sha256().digest()]:
        caplog.clear()
        path.write_bytes(damaged)
        assert (kept(path, "key"), "is damaged" in caplog.text) == (None, True)


def test_a_spool_gives_back_its_pairs_and_samples_them_without_repeats(pairs, monkeypatch):
    monkeypatch.setattr(spool, "BLOCK_PAIRS", 64)
    given = [("", ""), *pairs[:127], ("日本", "")]
    spooled = Spool(iter(given), "given")
    assert (list(spooled), spooled.target_bytes) == (given, sum(len(target.encode()) for _, target in given))
    assert len(set(spooled.sample(100, seed=1)) & set(given)) == 100
    assert set(Counter(spooled.sample(300, seed=1)).values()) == {2, 3}


def test_the_held_out_pairs_depend_on_the_seed_and_not_on_order_or_repeats(pairs, monkeypatch):
    monkeypatch.setattr(spool, "BLOCK_PAIRS", 64)
    held = Spool(pairs, "plain").held_out(50, seed=1)
    untidy = Spool([*((source, "") for source, _ in pairs), *pairs[::-1], *pairs[:99]], "untidy")
    assert (len(set(held)), untidy.held_out(50, seed=1)) == (50, held)
    assert len(set(held) & set(untidy.held_out(50, seed=2))) < 10
