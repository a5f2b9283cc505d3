"""A corpus that has been read once, and is kept on disk in a form that is quick to read again."""

import hashlib
import heapq
import os
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice

import numpy as np

from keras_transformer.data.corpus.corpus import Pair
from keras_transformer.support.progress import progress_bar

BLOCK_PAIRS = 4096


class Spool:
    """The texts must hold no carriage return, as those of a `Corpus` never do. It stands for a line feed here."""

    def __init__(self, pairs: Iterable[Pair], name: str) -> None:
        self.name, self.size, self.target_bytes = name, 0, 0
        self._places: list[list[tuple[int, int]]] = []  # for each block and side, a length and an offset
        digest, rest = hashlib.sha256(), iter(pairs)
        with naming_the_disk(), progress_bar(desc="Reading", unit=" pairs", unit_scale=True, delay=1) as bar:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115 (it has no name, so a killed run leaves nothing)
            weakref.finalize(self, self._file.close)
            while block := list(islice(rest, BLOCK_PAIRS)):
                sides = [
                    "\n".join([pair[side].replace("\n", "\r") for pair in block]).encode() + b"\n" for side in (0, 1)
                ]
                start = self._file.tell()
                self._places.append([(len(sides[0]) - 1, start), (len(sides[1]) - 1, start + len(sides[0]))])
                for side in sides:
                    self._file.write(side)
                    digest.update(side)
                self.size += len(block)
                self.target_bytes += len(sides[1]) - len(block)
                bar.update(len(block))
            self._file.flush()
        self.digest = digest.hexdigest()

    def __iter__(self) -> Iterator[Pair]:
        return chain.from_iterable(zip(*self._block(number), strict=True) for number in range(len(self._places)))

    def sample(self, count: int, seed: int) -> list[Pair]:
        """Random pairs. None comes again until all have come."""
        if not self.size:
            return []
        passes, rest = divmod(count, self.size)
        drawn = np.random.default_rng(seed).choice(self.size, rest, replace=False)
        blocks, rows = np.divmod(drawn, BLOCK_PAIRS)
        pairs = list(self) * passes if passes else []
        for number in np.unique(blocks):
            sources, targets = self._block(number)
            pairs += [(sources[row], targets[row]) for row in np.sort(rows[blocks == number])]
        return pairs

    def held_out(self, count: int, seed: int) -> list[Pair]:
        """Random pairs with different sources and no empty side.

        A source's hash decides. So neither its place nor its repeats matter, and corpora that translate the same
        sentences hold out the same ones.
        """

        def rank(source: str) -> bytes:
            one_line = " ".join(filter(None, source.split("\n")))
            return hashlib.blake2s(f"{seed} {one_line}".encode(), digest_size=8).digest()

        chosen: dict[bytes, Pair] = {}
        pairs = filter(all, self)
        while block := list(islice(pairs, BLOCK_PAIRS)):
            candidates = {rank(pair[0]): pair for pair in reversed(block)} | chosen  # a source's first pair wins
            chosen = {key: candidates[key] for key in heapq.nsmallest(count, candidates)}
        return list(chosen.values())

    def _block(self, number: int) -> list[list[str]]:
        sides = (os.pread(self._file.fileno(), *place).decode().split("\n") for place in self._places[number])
        return [[text.replace("\r", "\n") for text in texts] for texts in sides]


@contextmanager
def naming_the_disk() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        error.filename = error.filename or f"{tempfile.gettempdir()} (TMPDIR, which holds the corpus for now)"
        raise
