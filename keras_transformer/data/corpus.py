"""Sentence pairs, read afresh on each pass so that memory does not grow with their number."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import zip_longest
from typing import Self, TypeAlias

from keras_transformer.data.tfds import tfds_reader
from keras_transformer.errors import InputError
from keras_transformer.files import PathLike, local_path
from keras_transformer.formats.direction import AS_GIVEN, Direction, of_files
from keras_transformer.formats.lines import clean, read_lines
from keras_transformer.formats.tables import read_table

Pair: TypeAlias = tuple[str, str]


class Corpus:
    """An iterable of `(source, target)` texts, in NFC and with whitespace collapsed. Make one with `from_*`.

    Attributes:
        languages: The source's and the target's codes, such as `("en", "de")`. One that nothing states is `None`.
        direction: A phrase that says what is read as the source and as the target, and why.
    """

    def __init__(self, read: Callable[[], Iterable[Pair]], name: str, direction: Direction = AS_GIVEN) -> None:
        self._read, self.name = read, name
        self.languages, self.direction = direction.languages, str(direction)

    def __iter__(self) -> Iterator[Pair]:
        return ((clean(source), clean(target)) for source, target in self._read())

    def __repr__(self) -> str:
        return f"Corpus({self.name})"

    @classmethod
    def from_files(
        cls,
        source: PathLike | Sequence[PathLike],
        target: PathLike | Sequence[PathLike],
        *,
        encoding: str = "utf-8",
        check: bool = True,
    ) -> Self:
        """Parallel files, plain or compressed, with one sentence a line. Each side is one file or a list.

        Args:
            check: Read all now, so that a misaligned or undecodable file fails here, and not in the first pass.
        """
        sources, targets = ([side] if isinstance(side, str | os.PathLike) else list(side) for side in (source, target))
        if len(sources) != len(targets) or not sources:
            raise InputError(f"Got {len(sources)} source and {len(targets)} target files. Give them in pairs.")

        def read() -> Iterator[Pair]:
            for paths in zip(sources, targets, strict=True):
                yield from _read_parallel(*paths, encoding)

        for path in (*sources, *targets):
            if local_path(path).exists() and not os.path.isfile(path):
                raise InputError(f"{path} is a folder or a pipe, but a corpus is read more than once. Give a file.")
            next(read_lines(path, encoding), None)
        if check:
            deque(read(), maxlen=0)
        name = " and ".join(", ".join(map(str, side)) for side in (sources, targets))
        return cls(read, name, of_files(sources, targets))

    @classmethod
    def from_table(
        cls,
        path: PathLike,
        *,
        source_column: str | int | None = None,
        target_column: str | int | None = None,
        header: bool | None = None,
        encoding: str = "utf-8",
        check: bool = True,
    ) -> Self:
        """Two columns of a TSV, CSV or JSON Lines file, plain or `.gz`.

        Args:
            source_column: A name in the header, in any case, or a number from 1. By default the one
                that the header marks as the source, or else the first.
            target_column: The same, for the target.
            header: Whether columns chosen by number have a header. Needed only where that is unclear.
        """

        def read() -> Iterator[Pair]:
            return read_table(path, source_column, target_column, header, encoding)

        if check:
            deque(read(), maxlen=0)
        return cls(read, str(path))

    @classmethod
    def from_tfds(
        cls, name: str, *, split: str = "train", data_dir: PathLike | None = None, reverse: bool = False
    ) -> Self:
        """A translation set of tensorflow-datasets, such as "ted_hrlr_translate/pt_to_en".

        It is downloaded on first use. `reverse=True` swaps the set's source and target.
        """
        return cls(tfds_reader(name, split, data_dir, reverse), f"tfds:{name} ({split})")

    @classmethod
    def from_pairs(cls, pairs: Iterable[Pair]) -> Self:
        """`(source, target)` strings that are already in memory."""
        kept = list(pairs)
        for number, pair in enumerate(kept, start=1):
            if isinstance(pair, str) or len(pair) != 2 or not all(isinstance(text, str) for text in pair):
                raise InputError(f"Pair {number} is {pair!r:.80}. Each pair must be two strings: (source, target).")
        return cls(lambda: kept, "the given pairs")


def _read_parallel(source: PathLike, target: PathLike, encoding: str) -> Iterator[Pair]:
    pairs = zip_longest(read_lines(source, encoding), read_lines(target, encoding))
    for count, pair in enumerate(pairs):
        if None in pair:
            longer = count + 1 + sum(1 for _ in pairs)
            counts = [count if line is None else longer for line in pair]
            raise InputError(
                f"{source} has {counts[0]} lines, but {target} has {counts[1]}. "
                "Line n of one must translate line n of the other, and lines end with LF or CRLF."
            )
        yield pair
