"""Pairs from records: the objects or lists of JSON, and the rows of Parquet, a frame or a data set."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import reduce
from itertools import islice
from operator import getitem
from typing import Any, TypeAlias

from keras_transformer.data.corpus.columns import CHOOSE, Choice, choose_sides, fold, labelled_sides, read_label
from keras_transformer.data.corpus.direction import AS_GIVEN, Direction, Opened
from keras_transformer.data.corpus.headers import OPENING_ROWS, find_layout
from keras_transformer.support.errors import InputError

Path: TypeAlias = tuple[Any, ...]  # the keys and indexes that lead to a value
Numbered: TypeAlias = tuple[int, Any]  # a record's line or row, and the record

_SURROGATE = re.compile("[\ud800-\udfff]")


def open_records(
    read: Callable[[], Iterable[Numbered]], name: str, unit: str, choice: Choice, *, are_columns: bool = False
) -> Opened:
    """The first record fixes the keys, because later ones may order theirs differently. Lists are rows of cells."""
    skipped, first = 0, next(iter(read()), None)
    if first is None:
        return AS_GIVEN, tuple
    if isinstance(first[1], list | tuple) and all(len(path) == 1 for path, _ in _leaves(first[1])):
        opening = [(n, [str(value) for _, value in _leaves(row)]) for n, row in islice(read(), OPENING_ROWS)]
        direction, indexes, skipped = find_layout(opening, name, choice)
        paths: list[Path] = [(index,) for index in indexes]
    else:
        direction, paths = find_keys(first[1], name, choice, are_columns=are_columns)
    return direction, lambda: texts_at(paths, islice(read(), skipped, None), f"{name}, {unit}")


def find_keys(record: Any, name: str, choice: Choice, *, are_columns: bool) -> tuple[Direction, list[Path]]:
    """The paths to the source and the target. `are_columns` says that somebody chose the outermost keys' order."""
    found = {_dotted(path): path for path, _ in _leaves(record)}
    if not any(choice.columns):
        found.pop("__index_level_0__", None)  # pandas's own column
    paths, labels = list(found.values()), list(map(read_label, found))
    # A key such as "data.source" says more by its last part, but "meta.source" must not rival "source".
    if any(choice.columns) or not labelled_sides(labels, choice):
        last_parts = (read_label(key.rpartition(".")[2])._replace(name=key) for key in found)
        labels = [whole if whole.is_telling else last for whole, last in zip(labels, last_parts, strict=True)]
    are_keys = not are_columns or any(len(path) > 1 for path in paths)
    direction, indexes = choose_sides(labels, choice, name, are_keys=are_keys)
    return direction, [paths[index] for index in indexes]


def texts_at(paths: Sequence[Path], records: Iterable[Numbered], place: str) -> Iterator[tuple[str, str]]:
    """A missing value is an empty text, which training drops and counts. A missing key is an error."""

    def text_at(path: Path, record: Any, number: int) -> str:
        try:
            value = ... if isinstance(record, str) else reduce(getitem, path, record)
        except (LookupError, TypeError):  # perhaps the key is in another case, or its whole group is null
            leaves, key = {_dotted(each): value for each, value in _leaves(record)}, _dotted(path)
            value = leaves.get(key, None if leaves.get(key.rpartition(".")[0], ...) is None else ...)
        if isinstance(value, str) and not _SURROGATE.search(value):
            return value
        if value is None or (not isinstance(value, str) and str(value) in ("nan", "<NA>")):  # as pandas marks a gap
            return ""
        if value is ...:
            detail = f". Its keys are {[_dotted(each) for each, _ in _leaves(record)]!r:.200}. {CHOOSE}."
        else:
            detail = f", but {value!r:.60}. Make it a text, or choose other columns."
        raise InputError(f"{place} {number}, has no text under {_dotted(path)!r}{detail}")

    return ((text_at(paths[0], record, number), text_at(paths[1], record, number)) for number, record in records)


def _leaves(record: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if isinstance(record, Mapping | list | tuple):
        for key, value in record.items() if isinstance(record, Mapping) else enumerate(record):
            yield from _leaves(value, (*path, key))
    else:
        yield path, record


def _dotted(path: Path) -> str:
    """Such as "translation.en". A list's items count from 1."""
    return ".".join(str(key + 1) if isinstance(key, int) else fold(str(key)) for key in path)
