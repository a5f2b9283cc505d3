"""Tokenizing many pairs, a block at a time on every core."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from keras_transformer.data.corpus.corpus import Pair
from keras_transformer.data.tokenizer.tokenizer import Tokenizer
from keras_transformer.support.cores import usable_cores
from keras_transformer.support.special_ids import UNKNOWN

CHUNK_PAIRS = 4096  # a block is whole chunks. Checkpoints hold a digest that is taken by chunk, so this must stay
BLOCK_CHARACTERS = 2**22  # the more, the more often a word repeats within a block


class Block(NamedTuple):
    """Of the pairs that are kept, `lengths` has a row and `ids` has each side's ids, end to end."""

    kept: np.ndarray  # [pairs]
    lengths: np.ndarray  # [kept, 2]
    ids: list[np.ndarray]
    empty: int
    unspelt: int
    truncated: int


def tokenized(
    pairs: Iterable[Pair],
    tokenizers: tuple[Tokenizer, Tokenizer],
    max_length: int,
    by_word: bool,
    truncate: bool = False,
) -> Iterator[Block]:
    """In order, without the pairs that have an empty or too long side. `truncate` cuts a long source instead.

    `by_word` is quicker, and gives the same ids if `Tokenizer.train` made the tokenizers.
    """
    # What must be too long is cut to a length that still is, and so costs little to tokenize.
    longest = max(len(piece) for each in tokenizers for piece in each.pieces(range(each.vocab_size)))
    cut, cores = (max_length + 1) * max(longest, 16), usable_cores()

    def work(sides: list[list[str]]) -> Block:
        ids, counts = zip(*map(_ids_by_word if by_word else _ids, tokenizers, sides), strict=True)
        return _without_unusable(ids, np.stack(counts, axis=1), max_length, truncate)

    with ThreadPoolExecutor(cores) as pool:  # TensorFlow's ops let other threads run
        waiting = deque[Future[Block]]()
        for sides in _blocks(iter(pairs), cut):
            waiting.append(pool.submit(work, sides))
            if len(waiting) > cores:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()


def _blocks(pairs: Iterator[Pair], cut: int) -> Iterator[list[list[str]]]:
    """The sources and the targets of each block."""
    sides, characters = [list[str](), list[str]()], 0
    while chunk := list(islice(pairs, CHUNK_PAIRS)):
        for side, texts in enumerate(sides):
            texts += [pair[side][:cut] for pair in chunk]
            characters += len(chunk) + sum(map(len, texts[-len(chunk) :]))
        if characters >= BLOCK_CHARACTERS:
            yield sides
            sides, characters = [[], []], 0
    if characters:
        yield sides


def _ids(tokenizer: Tokenizer, texts: list[str] | tf.Tensor) -> tuple[np.ndarray, np.ndarray]:
    """All the ids, and how many each text has."""
    ids = tokenizer.tokenize(texts)
    return ids.values.numpy(), np.diff(ids.row_splits.numpy())


def _ids_by_word(tokenizer: Tokenizer, texts: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """No piece spans a space, so each different word is cut into pieces only once."""
    if any("▁" in text for text in texts):  # SentencePiece's sign for a space, which it trims from a text's end
        return _ids(tokenizer, texts)
    words = tf.strings.split(tf.constant(texts), " ")
    different, which = tf.unique(words.values)
    ids, lengths = _ids(tokenizer, different)
    starts, lengths = (np.cumsum(lengths) - lengths)[which.numpy()], lengths[which.numpy()]
    splits = np.concatenate([[0], np.cumsum(lengths)])
    places = np.repeat(starts - splits[:-1], lengths) + np.arange(splits[-1])
    return ids[places], np.diff(splits[words.row_splits.numpy()])


def _without_unusable(sides: tuple[np.ndarray, ...], lengths: np.ndarray, max_length: int, truncate: bool) -> Block:
    cut = truncate & (lengths[:, 0] > max_length)
    if cut.any():
        counts = lengths[:, 0]
        places = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
        sides, lengths[cut, 0] = (sides[0][places < max_length], sides[1]), max_length
    empty = lengths.min(axis=1) == 0
    kept = ~empty & (lengths.max(axis=1) <= max_length)
    unspelt = np.zeros(len(kept), bool)
    for ids, counts in zip(sides, lengths.T, strict=True):
        unspelt[np.searchsorted(np.cumsum(counts), np.flatnonzero(ids == UNKNOWN), side="right")] = True
    kept_ids = [ids[np.repeat(kept, counts)] for ids, counts in zip(sides, lengths.T, strict=True)]
    return Block(kept, lengths[kept], kept_ids, int(empty.sum()), int((unspelt & kept).sum()), int((cut & kept).sum()))
