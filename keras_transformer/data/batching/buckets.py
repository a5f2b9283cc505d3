"""Groups of pairs with similar lengths, chosen to fit the corpus."""

import heapq
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple, TypeAlias

import numpy as np

# From widths [n, 2] and numbers of pairs [n], the tokens that each of n buckets takes up, padding included.
PaddedSize: TypeAlias = Callable[[np.ndarray, np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Bucket:
    cells: np.ndarray  # [n, 3]: a source length, a target length, and how many pairs of an epoch have both

    @property
    def widths(self) -> tuple[int, int]:
        return int(self.cells[:, 0].max()), int(self.cells[:, 1].max())

    @property
    def pairs(self) -> int:
        return int(self.cells[:, 2].sum())


def size_of_real_rows(widths: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    return widths.sum(axis=1) * pairs


def plan_buckets(
    cells: np.ndarray, min_saving: float, max_buckets: int | None = None, padded_size: PaddedSize = size_of_real_rows
) -> list[Bucket]:
    """Start from one bucket, and keep making the cut that saves the most padding tokens."""
    order = count()
    heap = [_best_cut(cells, padded_size, next(order))]
    while -heap[0].change > min_saving and len(heap) != max_buckets:
        cut = heapq.heappop(heap)
        for part in (cut.cells[cut.is_short], cut.cells[~cut.is_short]):
            heapq.heappush(heap, _best_cut(part, padded_size, next(order)))
    return sorted((Bucket(cut.cells) for cut in heap), key=lambda bucket: bucket.widths)


class _Cut(NamedTuple):
    change: int  # in tokens: minus the saving, so that the heap gives the best cut first
    order: int  # breaks ties
    cells: np.ndarray
    is_short: np.ndarray  # for each cell, whether it is on the short side


def _best_cut(cells: np.ndarray, padded_size: PaddedSize, order: int) -> _Cut:
    """By the source's length, the target's, or the longer of the two."""

    def sizes_of_first(sorted_cells: np.ndarray) -> np.ndarray:
        """For each n, the tokens that the first n cells take up as one bucket."""
        return padded_size(np.maximum.accumulate(sorted_cells[:, :2]), np.cumsum(sorted_cells[:, 2]))

    saving, is_short = 0, np.zeros(len(cells), bool)
    for lengths in (cells[:, 0], cells[:, 1], cells[:, :2].max(axis=1)):
        ranks = np.argsort(lengths, kind="stable")
        short_sizes = sizes_of_first(cells[ranks])
        long_sizes = sizes_of_first(cells[ranks[::-1]])[::-1]
        between_lengths = np.diff(lengths[ranks]) > 0
        savings = np.where(between_lengths, short_sizes[-1] - short_sizes[:-1] - long_sizes[1:], 0)
        if savings.max(initial=0) > saving:
            saving = int(savings.max())
            is_short = lengths <= lengths[ranks[savings.argmax()]]
    return _Cut(-saving, order, cells, is_short)
