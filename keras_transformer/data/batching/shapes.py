"""The shapes of a corpus's batches: as tight as each batch allows, or a few fixed ones for a compiled step."""

from typing import NamedTuple

import numpy as np

from keras_transformer.data.batching.buckets import Bucket, plan_buckets

MIN_SAVING = 0.25  # of a batch, up to 4,096 tokens: a bucket must save this much padding, as it shortens batches
ROW_MULTIPLE = 8
USUAL_SHAPES, MOST_SHAPES = 8, 32  # each one costs a compilation
REAL_SHARE = 0.86  # of each side. A corpus gets more than the usual shapes only to reach this


class BatchShapes(NamedTuple):
    batch_tokens: int
    row_multiple: int | None = None  # None: the shapes are not fixed, and a batch has no row of padding
    most_shapes: int = MOST_SHAPES

    @property
    def are_fixed(self) -> bool:
        return self.row_multiple is not None

    def plan(self, cells: np.ndarray) -> list[Bucket]:
        """The buckets for pairs of these lengths. With fixed shapes, each bucket is one shape."""
        min_saving = MIN_SAVING * min(self.batch_tokens, 4096)
        if not self.are_fixed:
            return plan_buckets(cells, min_saving)
        buckets = plan_buckets(cells, min_saving, min(USUAL_SHAPES, self.most_shapes))
        if len(buckets) < USUAL_SHAPES:  # the corpus is too small to gain by more
            return buckets
        for shapes in range(USUAL_SHAPES + 1, self.most_shapes + 1):
            if self._real_share(buckets) >= REAL_SHARE:
                break
            finer = plan_buckets(cells, 0, shapes, self._padded_size)
            if len(finer) < shapes:  # no further cut saves anything
                break
            buckets = finer
        return buckets

    def divide(self, widths: np.ndarray, pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For buckets of `widths` `[n, 2]`, the number of batches in each, and the rows that one of them needs."""
        multiple = self.row_multiple or 1
        rows_that_fit = min(self.batch_tokens, 2**62) // widths.max(axis=1)
        most_rows = np.maximum(rows_that_fit // multiple, 1) * multiple
        batches = _divided_up(pairs, most_rows)
        real_rows = _divided_up(pairs, np.maximum(batches, 1))  # a bucket's batches are even
        return batches, _divided_up(real_rows, multiple) * multiple

    def _padded_size(self, widths: np.ndarray, pairs: np.ndarray) -> np.ndarray:
        """With many small buckets, the rows of padding count too."""
        batches, rows = self.divide(widths, pairs)
        return widths.sum(axis=1) * batches * rows

    def _real_share(self, buckets: list[Bucket]) -> float:
        """Of the source or the target, whichever has less."""
        widths = np.array([bucket.widths for bucket in buckets])
        batches, rows = self.divide(widths, np.array([bucket.pairs for bucket in buckets]))
        cells = np.concatenate([bucket.cells for bucket in buckets])
        real = cells[:, 2] @ cells[:, :2]
        padded = (batches * rows) @ widths
        return float((real / padded).min())


def _divided_up(numerator: np.ndarray, denominator: np.ndarray | int) -> np.ndarray:
    return -(-numerator // denominator)
