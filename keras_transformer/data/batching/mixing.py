"""Which pairs of each corpus an epoch takes. Nothing is stored, so a mixed run can seek as any other does."""

from collections.abc import Sequence

import numpy as np

from keras_transformer.data.batching.shuffle import permute


def passes_in_an_epoch(sizes: Sequence[int], weights: Sequence[float] | None) -> list[float]:
    """One over the first corpus, and over each other one what gives it its weight's share of the pairs."""
    if weights is None:
        return [1.0] * len(sizes)
    return [weight / weights[0] * (sizes[0] / size) for size, weight in zip(sizes, weights, strict=True)]


class Mixture:
    """`sizes[bucket, corpus]` counts pairs. A bucket's rows hold the first corpus's pairs, then the second's."""

    def __init__(self, sizes: np.ndarray, passes: Sequence[float], seed: int) -> None:
        self._sizes, self._seed = sizes, seed
        # At least one, or a light corpus would never show its rarest lengths.
        self.quotas = np.maximum(np.rint(sizes * np.array(passes)), sizes > 0).astype(np.int64)

    def rows(self, bucket: int, places: np.ndarray, epoch: int) -> np.ndarray:
        """The rows at these places among those that an epoch takes of a bucket.

        Each corpus goes round in a shuffled order of its own, from where the epoch before left it.
        """
        rows, first_place, first_row = np.empty_like(places), 0, 0
        for corpus, size in enumerate(self._sizes[bucket].tolist()):
            quota = int(self.quotas[bucket, corpus])
            own = (first_place <= places) & (places < first_place + quota)
            drawn = places[own] - first_place
            if quota != size:
                drawn = permute((epoch * quota + drawn) % size, size, (self._seed, bucket, corpus, 1))
            rows[own] = first_row + drawn
            first_place, first_row = first_place + quota, first_row + size
        return rows
