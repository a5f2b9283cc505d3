"""Groups of pairs with similar lengths, chosen to fit the corpus."""

import heapq
from dataclasses import dataclass
from itertools import count

import numpy as np


@dataclass(frozen=True)
class Bucket:
    cells: np.ndarray  # [n, 3]: a source length, a target length, and how many pairs of an epoch have both

    @property
    def widths(self) -> tuple[int, int]:
        return int(self.cells[:, 0].max()), int(self.cells[:, 1].max())


def plan_buckets(cells: np.ndarray, min_saving: float, max_buckets: int | None = None) -> list[Bucket]:
    """Start from one bucket, and keep making the cut that saves the most padding tokens."""
    order = count()  # breaks ties
    heap = [(*_best_cut(cells, next(order)), cells)]
    while -heap[0][0] > min_saving and len(heap) != max_buckets:
        _, _, left, cells = heapq.heappop(heap)
        for part in (cells[left], cells[~left]):
            heapq.heappush(heap, (*_best_cut(part, next(order)), part))
    return sorted((Bucket(entry[-1]) for entry in heap), key=lambda bucket: bucket.widths)


def _best_cut(cells: np.ndarray, order: int) -> tuple[int, int, np.ndarray]:
    """Minus the tokens saved, `order`, and the cells on the short side of the cut."""

    def padded_sizes(sorted_cells: np.ndarray) -> np.ndarray:
        """For each n, the tokens that the first n cells take up as one bucket."""
        return np.maximum.accumulate(sorted_cells[:, :2]).sum(axis=1) * np.cumsum(sorted_cells[:, 2])

    saving, left = 0, np.zeros(len(cells), bool)
    for lengths in (cells[:, 0], cells[:, 1], cells[:, :2].max(axis=1)):
        ranks = np.argsort(lengths, kind="stable")
        heads, tails = padded_sizes(cells[ranks]), padded_sizes(cells[ranks[::-1]])[::-1]
        savings = np.where(np.diff(lengths[ranks]) > 0, heads[-1] - heads[:-1] - tails[1:], 0)
        if savings.max(initial=0) > saving:
            saving, left = int(savings.max()), lengths <= lengths[ranks[savings.argmax()]]
    return -saving, order, left
