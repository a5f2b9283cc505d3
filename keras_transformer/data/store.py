"""A tokenized corpus on disk, laid out by bucket so that any pair can be read directly."""

import hashlib
import io
import os
import tempfile
import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import IO

import numpy as np
import tensorflow as tf

from keras_transformer.data.buckets import Bucket
from keras_transformer.data.corpus import Corpus
from keras_transformer.errors import InputError
from keras_transformer.text.special_ids import END, UNKNOWN
from keras_transformer.text.tokenizer import Tokenizer

CHUNK_PAIRS = 4096
MAX_PIECE_CHARACTERS = 16  # SentencePiece's limit


class PairStore:
    """Each pair is a row of its bucket: the source and END, padding, the target and END, padding."""

    def __init__(
        self,
        corpus: Corpus,
        tokenizers: tuple[Tokenizer, Tokenizer],
        max_length: int,
        plan: Callable[[np.ndarray], list[Bucket]],
    ) -> None:
        self.empty = self.too_long = self.unspelt = 0
        self._dtype = np.min_scalar_type(max(tokenizer.vocab_size for tokenizer in tokenizers))
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (it has no name, so a killed run leaves nothing)
        weakref.finalize(self, self._file.close)
        digest, histogram, chunks = hashlib.sha256(), Counter[tuple[int, int]](), 0
        with _naming_the_disk(), tempfile.TemporaryFile() as spool:
            for arrays in self._tokenize(corpus, tokenizers, max_length):
                histogram.update(map(tuple, arrays[0].tolist()))
                for array in arrays:
                    _append(spool, array)
                    digest.update(array.tobytes())
                chunks += 1
            if not histogram:
                raise InputError(
                    f"No pair is left of {getattr(corpus, 'name', 'the corpus')}: {self.empty} have an empty side, "
                    f"and {self.too_long} are longer than max_length={max_length} pieces."
                )
            self.digest = digest.hexdigest()
            self.buckets = plan(np.array([(*lengths, pairs) for lengths, pairs in sorted(histogram.items())]))
            self._widths = [bucket.widths for bucket in self.buckets]
            self._row_bytes = [sum(widths) * self._dtype.itemsize for widths in self._widths]
            sizes = [bucket.pairs * row for bucket, row in zip(self.buckets, self._row_bytes, strict=True)]
            self._offsets = [0, *np.cumsum(sizes).tolist()]
            spool.seek(0)
            self._sort_into_buckets(spool, chunks)

    def read(self, bucket: int, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Sources and targets, each `[rows, the bucket's width]`."""
        size, offset, file = self._row_bytes[bucket], self._offsets[bucket], self._file.fileno()
        data = b"".join(os.pread(file, size, offset + row * size) for row in rows.tolist())
        ids = np.frombuffer(data, self._dtype).reshape(len(rows), -1).astype(np.int32)
        return ids[:, : self._widths[bucket][0]], ids[:, self._widths[bucket][0] :]

    def _tokenize(
        self, corpus: Corpus, tokenizers: tuple[Tokenizer, Tokenizer], max_length: int
    ) -> Iterator[tuple[np.ndarray, ...]]:
        """For each chunk: lengths `[pairs, 2]` with END counted, and each side's ids, end to end, without END."""
        pairs = iter(corpus)
        while chunk := list(islice(pairs, CHUNK_PAIRS)):
            # What must be too long is cut to a length that still is, and so costs little to tokenize.
            cut = (max_length + 1) * MAX_PIECE_CHARACTERS
            sides = [
                tokenizer.tokenize([pair[side][:cut] for pair in chunk]) for side, tokenizer in enumerate(tokenizers)
            ]
            lengths = np.stack([side.row_lengths().numpy() for side in sides], axis=1)
            empty, too_long = lengths.min(axis=1) == 0, lengths.max(axis=1) > max_length
            self.empty += int(empty.sum())
            self.too_long += int((too_long & ~empty).sum())
            kept = ~(empty | too_long)
            unknown = (tf.reduce_any(side == UNKNOWN, axis=1).numpy() for side in sides)
            self.unspelt += int((np.logical_or(*unknown) & kept).sum())
            ids = (side.values.numpy()[np.repeat(kept, lengths[:, index])] for index, side in enumerate(sides))
            yield lengths[kept] + 1, *(values.astype(self._dtype) for values in ids)

    def _sort_into_buckets(self, spool: IO[bytes], chunks: int) -> None:
        bucket_of = {(s, t): index for index, bucket in enumerate(self.buckets) for s, t, _ in bucket.cells.tolist()}
        ends = list(self._offsets)
        for _ in range(chunks):
            lengths, *sides = (np.load(spool) for _ in range(3))
            padded = [_pad(ids, lengths[:, index]) for index, ids in enumerate(sides)]
            buckets = np.array([bucket_of[source, target] for source, target in lengths.tolist()], int)
            for bucket in np.unique(buckets):
                widths, members = self._widths[bucket], buckets == bucket
                rows = np.zeros((members.sum(), sum(widths)), self._dtype)
                for start, width, side in zip((0, widths[0]), widths, padded, strict=True):
                    rows[:, start : start + min(width, side.shape[1])] = side[members, :width]
                self._file.seek(ends[bucket])
                ends[bucket] += self._file.write(rows.tobytes())
        self._file.flush()


def _append(file: IO[bytes], array: np.ndarray) -> None:
    """Given a real file, NumPy writes past Python, and its error does not say that the disk is full."""
    buffer = io.BytesIO()
    np.save(buffer, array)
    file.write(buffer.getbuffer())


@contextmanager
def _naming_the_disk() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        error.filename = error.filename or f"{tempfile.gettempdir()} (TMPDIR, which holds the tokenized corpus)"
        raise


def _pad(ids: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Rows that hold `lengths - 1` of the ids each, then END, then zeros."""
    rows = np.zeros((len(lengths), lengths.max(initial=0)), ids.dtype)
    rows[np.arange(rows.shape[1]) < lengths[:, None] - 1] = ids
    rows[np.arange(len(rows)), lengths - 1] = END
    return rows
