"""Tokenized corpora on disk, laid out by bucket so that any pair can be read directly."""

import hashlib
import io
import logging
import os
import tempfile
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import IO, Self

import numpy as np

from keras_transformer.data.batching.buckets import Bucket
from keras_transformer.data.batching.mixing import passes_in_an_epoch
from keras_transformer.data.batching.tokenizing import CHUNK_PAIRS, Block, tokenized
from keras_transformer.data.corpus.corpus import Pair
from keras_transformer.data.corpus.spool import naming_the_disk
from keras_transformer.data.tokenizer.tokenizer import Tokenizer
from keras_transformer.support.errors import InputError
from keras_transformer.support.progress import progress_bar
from keras_transformer.support.special_ids import END

logger = logging.getLogger(__name__)


@dataclass
class Contents:
    """All that is known of a store's file, as JSON can hold it."""

    dtype: str
    digest: str = ""
    widths: list[Sequence[int]] = field(default_factory=list)  # by bucket and side
    sizes: list[list[int]] = field(default_factory=list)  # pairs, by bucket and corpus
    passes: list[float] = field(default_factory=list)  # in an epoch, by corpus
    target_tokens: int = 0  # in an epoch
    empty: int = 0
    too_long: int = 0
    unspelt: int = 0
    truncated: int = 0


class PairStore:
    """Each pair is a row of its bucket: the source and END, padding, the target and END, padding."""

    def __init__(self, file: IO[bytes], contents: Contents) -> None:
        """The rows start the file, which the store now owns."""
        self.file, self.contents = file, contents
        weakref.finalize(self, file.close)
        self._row_bytes = [sum(widths) * np.dtype(contents.dtype).itemsize for widths in contents.widths]
        sizes = [sum(pairs) * row for pairs, row in zip(contents.sizes, self._row_bytes, strict=True)]
        self._offsets = [0, *np.cumsum(sizes).tolist()]
        self.size = self._offsets[-1]  # in bytes

    @classmethod
    def of(
        cls,
        corpora: Sequence[Iterable[Pair]],
        tokenizers: tuple[Tokenizer, Tokenizer],
        max_length: int,
        plan: Callable[[np.ndarray], list[Bucket]],
        *,
        weights: Sequence[float] | None = None,
        by_word: bool = False,
        truncate: bool = False,
    ) -> Self:
        """In a temporary file. It has no name, so a killed run leaves nothing."""
        contents = Contents(np.min_scalar_type(max(tokenizer.vocab_size for tokenizer in tokenizers)).str)
        with naming_the_disk(), tempfile.TemporaryFile() as file:
            unsorted = _Unsorted(file, contents, max_length)
            for corpus in corpora:
                unsorted.add(corpus, tokenized(corpus, tokenizers, max_length, by_word, truncate))
            bucket_of = _lay_out(contents, unsorted.histograms, weights, plan)
            store = cls(tempfile.TemporaryFile(), contents)  # noqa: SIM115
            store._fill(unsorted, bucket_of)
        return store

    def read(self, bucket: int, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Sources and targets, each `[rows, the bucket's width]`."""
        size, offset, file = self._row_bytes[bucket], self._offsets[bucket], self.file.fileno()
        data = b"".join(os.pread(file, size, offset + row * size) for row in rows.tolist())
        ids = np.frombuffer(data, self.contents.dtype).reshape(len(rows), -1).astype(np.int32)
        return ids[:, : self.contents.widths[bucket][0]], ids[:, self.contents.widths[bucket][0] :]

    def warn_of_losses(self, max_length: int) -> None:
        contents = self.contents
        if contents.empty or contents.too_long:
            logger.warning(
                f"Dropped {contents.empty:,} pairs with an empty side and {contents.too_long:,} longer than "
                f"{max_length} pieces. {sum(map(sum, contents.sizes)):,} are left.{_remedy(contents.too_long)}"
            )
        if contents.truncated:
            logger.warning(f"Cut {contents.truncated:,} sources to their first {max_length} pieces.")
        if contents.unspelt:
            logger.warning(
                f"{contents.unspelt:,} pairs hold characters that the vocabulary cannot spell. They train as unknown "
                "tokens."
            )

    def _fill(self, unsorted: Iterable[list[np.ndarray]], bucket_of: dict[tuple[int, int], int]) -> None:
        ends = list(self._offsets)
        for lengths, *sides in unsorted:
            cells, which, _ = _cells(lengths)
            buckets, starts = np.array([bucket_of[cell] for cell in cells], int)[which], _starts(lengths - 1)
            for bucket in np.unique(buckets):
                members = np.flatnonzero(buckets == bucket)
                rows = map(_padded, sides, starts[members].T, lengths[members].T, self.contents.widths[bucket])
                self.file.seek(ends[bucket])
                ends[bucket] += self.file.write(np.hstack(list(rows)).tobytes())
        self.file.flush()


class _Unsorted:
    """Blocks in the corpora's order, until all lengths are known: lengths with END counted, and each side's ids."""

    def __init__(self, file: IO[bytes], contents: Contents, max_length: int) -> None:
        self.file, self.contents, self.max_length = file, contents, max_length
        self.histograms: list[Counter[tuple[int, int]]] = []  # by corpus
        self.digest, self.blocks = hashlib.sha256(), 0

    def add(self, corpus: Iterable[Pair], blocks: Iterable[Block]) -> None:
        histogram, empty, too_long = Counter[tuple[int, int]](), 0, 0
        self.digest.update(b"another corpus" if self.histograms else b"")
        total = getattr(corpus, "size", None)
        with progress_bar(desc="Tokenizing", total=total, unit=" pairs", unit_scale=True, delay=1) as bar:
            for block in blocks:
                lengths, sides = block.lengths + 1, [ids.astype(self.contents.dtype) for ids in block.ids]
                cells, _, counts = _cells(lengths)
                histogram.update(dict(zip(cells, counts.tolist(), strict=True)))
                self._write(block.kept, lengths, sides)
                empty, too_long = empty + block.empty, too_long + int((~block.kept).sum()) - block.empty
                self.contents.unspelt += block.unspelt
                self.contents.truncated += block.truncated
                bar.update(len(block.kept))
        if not histogram:
            raise InputError(
                f"No pair is left of {getattr(corpus, 'name', 'the corpus')}: {empty} have an empty side, "
                f"and {too_long} are longer than max_length={self.max_length} pieces.{_remedy(too_long)}"
            )
        self.histograms.append(histogram)
        self.contents.empty += empty
        self.contents.too_long += too_long
        self.contents.digest = self.digest.hexdigest()

    def __iter__(self) -> Iterator[list[np.ndarray]]:
        self.file.seek(0)
        return ([np.load(self.file) for _ in range(3)] for _ in range(self.blocks))

    def _write(self, kept: np.ndarray, lengths: np.ndarray, sides: list[np.ndarray]) -> None:
        for array in (lengths, *sides):
            buffer = io.BytesIO()  # given a real file, NumPy's error does not say that the disk is full
            np.save(buffer, array)
            self.file.write(buffer.getbuffer())
        self.blocks += 1
        rows = np.cumsum(kept)[CHUNK_PAIRS - 1 :: CHUNK_PAIRS]
        ends = np.cumsum(np.vstack([[0, 0], lengths - 1]), axis=0)[rows]
        for arrays in zip(np.split(lengths, rows), *map(np.split, sides, ends.T), strict=True):
            self.digest.update(b"".join(array.tobytes() for array in arrays))


def _remedy(too_long: int) -> str:
    return " To keep long pairs, raise max_length, or cut their sources with --truncate." if too_long else ""


def _lay_out(
    contents: Contents,
    histograms: list[Counter[tuple[int, int]]],
    weights: Sequence[float] | None,
    plan: Callable[[np.ndarray], list[Bucket]],
) -> dict[tuple[int, int], int]:
    """Chooses buckets that suit an epoch's pairs, and gives the bucket for each two lengths."""
    contents.passes = passes_in_an_epoch([histogram.total() for histogram in histograms], weights)
    lengths = sorted(set().union(*histograms))
    counts = np.array([[histogram[cell] for histogram in histograms] for cell in lengths])
    cells = np.column_stack([lengths, counts @ contents.passes])
    buckets = plan(cells)
    bucket_of = {(int(s), int(t)): index for index, bucket in enumerate(buckets) for s, t, _ in bucket.cells}
    sizes = np.zeros((len(buckets), len(histograms)), int)
    np.add.at(sizes, [bucket_of[cell] for cell in lengths], counts)
    contents.widths, contents.sizes = [bucket.widths for bucket in buckets], sizes.tolist()
    contents.target_tokens = round(cells[:, 1] @ cells[:, 2])
    return bucket_of


def _cells(lengths: np.ndarray) -> tuple[list[tuple[int, int]], np.ndarray, np.ndarray]:
    """The different rows, which of them each row is, and their counts. `np.unique` by rows is far slower."""
    keys, which, counts = np.unique(lengths[:, 0] << 32 | lengths[:, 1], return_inverse=True, return_counts=True)
    return [divmod(key, 2**32) for key in keys.tolist()], which, counts


def _starts(lengths: np.ndarray) -> np.ndarray:
    return np.cumsum(lengths, axis=0) - lengths


def _padded(ids: np.ndarray, starts: np.ndarray, lengths: np.ndarray, width: int) -> np.ndarray:
    """Rows that hold `lengths - 1` of the ids each, then END, then zeros."""
    columns = np.arange(width)
    rows = ids.take(starts[:, None] + columns, mode="clip") * (columns < lengths[:, None] - 1)
    rows[np.arange(len(rows)), lengths - 1] = END
    return rows
