"""Sentence pairs, read afresh on each pass so that memory does not grow with their number."""

import copy
import logging
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Self

from keras_transformer.data.corpus.columns import Choice
from keras_transformer.data.corpus.direction import AS_GIVEN, Direction, Pair, of_files
from keras_transformer.data.corpus.rows import GIVEN, open_rows
from keras_transformer.data.corpus.tables import open_table
from keras_transformer.data.corpus.tfds import open_tfds
from keras_transformer.support.errors import InputError
from keras_transformer.support.files import PathLike, local_path
from keras_transformer.support.lines import clean, paired_lines, read_lines

logger = logging.getLogger(__name__)


class Corpus:
    """An iterable of `(source, target)` texts, in NFC and with whitespace collapsed. Make one with `from_*`.

    Attributes:
        languages: The source's and the target's codes, such as `("en", "de")`. One that nothing states is `None`.
        direction: A phrase that says what is read as the source and as the target, and why.
    """

    def __init__(self, read: Callable[[], Iterable[Pair]], name: str, direction: Direction = AS_GIVEN) -> None:
        self._read, self._clean, self.name = read, clean, name
        self.languages, self.direction = direction.languages, str(direction)

    def __iter__(self) -> Iterator[Pair]:
        return ((self._clean(source), self._clean(target)) for source, target in self._read())

    def __repr__(self) -> str:
        return f"Corpus({self.name})"

    def with_line_breaks(self) -> Self:
        """The same pairs, but a line break inside a cell or a string stays. Training reads a corpus so."""
        corpus = copy.copy(self)
        corpus._clean = clean_lines
        return corpus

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
                yield from paired_lines(read_lines(paths[0], encoding), read_lines(paths[1], encoding), paths)

        for path in (*sources, *targets):
            _require_file(path)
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
        sheet: str | int | None = None,
        encoding: str = "utf-8",
        check: bool = True,
    ) -> Self:
        """Two columns of a TSV, CSV, JSON, Parquet or Excel file, or the pairs of a TMX, XLIFF, PO or OPUS zip file.

        Args:
            source_column: A name in the header in any case, a language's code, or a number from 1. By default the
                one that the file marks as the source, or else the first.
            target_column: The same, for the target.
            header: Whether columns chosen by number have a header. Needed only where that is unclear.
            sheet: A workbook's sheet, by name or by number from 1. By default the first that has a table.
            check: As in `from_files`.
        """
        _require_file(path)
        direction, read = open_table(path, Choice(source_column, target_column, header, sheet), encoding)
        _warn_of_guess(direction, str(path), "--source-column and --target-column (source_column= in Python)")
        if check:
            deque(read(), maxlen=0)
        return cls(read, str(path), direction)

    @classmethod
    def from_tfds(
        cls, name: str, *, split: str = "train", data_dir: PathLike | None = None, reverse: bool = False
    ) -> Self:
        """A translation set of tensorflow-datasets, such as "ted_hrlr_translate/pt_to_en".

        It is downloaded on first use. `reverse=True` swaps the set's source and target.
        """
        direction, read = open_tfds(name, split, data_dir, reverse)
        _warn_of_guess(direction, name, f"tfds:{name}:reverse (reverse=True in Python)")
        return cls(read, f"tfds:{name} ({split})", direction)

    @classmethod
    def from_pairs(
        cls, pairs: Iterable[Any], *, source_column: str | int | None = None, target_column: str | int | None = None
    ) -> Self:
        """`(source, target)` strings, or a pandas frame or Hugging Face data set, or the rows of either.

        Args:
            source_column: For rows with named columns, as in `from_table`.
            target_column: The same, for the target.
        """
        direction, read = open_rows(pairs, Choice(source_column, target_column, header=False))
        _warn_of_guess(direction, GIVEN, "source_column= and target_column=")
        return cls(read, GIVEN, direction)


def clean_lines(text: str) -> str:
    return "\n".join(map(clean, text.strip().split("\n"))) if "\n" in text else clean(text)


def _require_file(path: PathLike) -> None:
    if local_path(path).exists() and not os.path.isfile(path):
        raise InputError(f"{path} is a folder or a pipe, but a corpus is read more than once. Give a file.")


def _warn_of_guess(direction: Direction, name: str, remedy: str) -> None:
    if direction.guessed:
        logger.warning(f"Reading {name} {direction}. If that is not what you mean, give {remedy}.")
