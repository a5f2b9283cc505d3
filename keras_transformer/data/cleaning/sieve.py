"""Pairs on disk, and in memory only a byte for each that says whether it is kept, or why not."""

from collections.abc import Callable, Iterator, Sequence
from itertools import compress, islice
from typing import Any

import numpy as np

from keras_transformer.data.corpus.corpus import Corpus, Pair
from keras_transformer.data.corpus.spool import Spool
from keras_transformer.support.progress import progress_bar

WINDOW = 1000


class Sieve:
    """Reads `corpus` once. `reasons` are those that a pair may be rejected for."""

    def __init__(self, corpus: Corpus, reasons: Sequence[str]) -> None:
        self._spool, self._reasons = Spool(corpus, corpus.name), [None, *reasons]
        self._verdicts = np.zeros(self._spool.size, "uint8")

    def __iter__(self) -> Iterator[tuple[Pair, str | None]]:
        """Every pair, with the reason that it was rejected for, or None."""
        return zip(self._spool, (self._reasons[verdict] for verdict in self._verdicts.tobytes()), strict=True)

    @property
    def kept(self) -> int:
        return int(np.count_nonzero(self._verdicts == 0))

    def sample(self, size: int) -> list[Pair]:
        """Up to `size` of the pairs that are kept so far, in an order that is random, and the same each time."""
        kept, chosen = np.flatnonzero(self._verdicts == 0), np.zeros_like(self._verdicts, bool)
        generator = np.random.default_rng(0)
        chosen[generator.choice(kept, min(size, len(kept)), replace=False)] = True
        pairs = list(self._read(chosen))
        return [pairs[at] for at in generator.permutation(len(pairs))]

    def measure(self, name: str, measure: Callable[[list[Pair]], Any], dtype: str = "float32") -> np.ndarray:
        """A value for each pair that is kept so far. `measure` gives those of a list of pairs."""
        pairs, values = self._read(self._verdicts == 0), np.empty(self.kept, dtype)
        with progress_bar(total=len(values), desc=name, unit=" pairs", delay=1) as bar:
            for at in range(0, len(values), WINDOW):
                values[at : at + WINDOW] = measure(window := list(islice(pairs, WINDOW)))
                bar.update(len(window))
        return values

    def reject(self, reason: str, rejected: np.ndarray) -> None:
        """`rejected` is true or false for each pair that is kept so far."""
        self._verdicts[self._verdicts == 0] = rejected * np.uint8(self._reasons.index(reason))

    def reject_each(self, reason: str, test: Callable[[str, str], bool]) -> None:
        self.reject(reason, self.measure(reason, lambda pairs: [test(*pair) for pair in pairs], "bool"))

    def _read(self, chosen: np.ndarray) -> Iterator[Pair]:
        return compress(self._spool, chosen.tobytes())
