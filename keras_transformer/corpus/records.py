"""Pairs from records: the objects or lists of JSON, and the rows of Parquet, a frame or a data set."""

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import reduce
from itertools import chain, islice
from operator import getitem
from typing import Any, NamedTuple, TypeAlias

from keras_transformer.corpus.columns import (
    FIRST_TWO,
    ORDER,
    Choice,
    Sides,
    direction_of,
    fold,
    labelled_sides,
    named_sides,
    sides_in_a_row,
)
from keras_transformer.corpus.direction import AS_GIVEN, Direction
from keras_transformer.corpus.headers import OPENING_ROWS, Warn, is_like_the_rest
from keras_transformer.errors import InputError

Path: TypeAlias = tuple[Any, ...]  # the keys and indexes that lead to a value
Numbered: TypeAlias = tuple[int, Any]  # a record's line or row, and the record

_CHOOSE = "Choose two with --source-column and --target-column (source_column= in Python)"
_SURROGATE = re.compile("[\ud800-\udfff]")


class Keys(NamedTuple):
    direction: Direction
    paths: list[Path]  # to the source and to the target


def record_pairs(
    records: Iterable[Numbered], name: str, unit: str, choice: Choice, *, are_columns: bool = False
) -> tuple[Direction, Iterator[tuple[str, str]]]:
    """The first record fixes the keys, because later ones may order theirs differently."""
    rest = iter(records)
    if (first := next(rest, None)) is None:
        return AS_GIVEN, iter(())
    keys = find_keys(first[1], name, choice, are_columns=are_columns)
    return keys.direction, texts_at(keys.paths, chain([first], rest), f"{name}, {unit}")


def headed_pairs(
    records: Iterable[Numbered], name: str, unit: str, choice: Choice, warn: Warn
) -> tuple[Direction, Iterator[tuple[str, str]]]:
    """As `record_pairs`, but lists may start with their labels, as the rows of a sheet do."""
    rest = iter(records)
    opening = list(islice(rest, OPENING_ROWS))
    if (keys := _keys_in_header(opening, f"{name}, {unit}", choice, warn)) is None:
        return record_pairs(chain(opening, rest), name, unit, choice)
    return keys.direction, texts_at(keys.paths, chain(opening[1:], rest), f"{name}, {unit}")


def _keys_in_header(opening: list[Numbered], place: str, choice: Choice, warn: Warn) -> Keys | None:
    number, first = opening[0] if opening else (0, None)
    if choice.header is False or not (isinstance(first, list) and all(isinstance(cell, str) for cell in first)):
        return None
    labels, *rest = ([fold(str(value)) for _, value in _leaves(record)] for _, record in opening)
    labelled, by_default = labelled_sides(labels, choice), _first_two(labels)
    if choice.columns:
        sides = named_sides(labels, choice.columns, f"{place} {number},")
    else:
        sides = labelled if choice.glossary_for else sides_in_a_row(labels, labelled or by_default, by_default)
    if sides is None or max(sides.indexes) >= len(labels):
        return None
    if not (choice.glossary_for or str in map(type, choice.columns or ())):
        # `header` alone is not enough: it is for every table of a command, and lists seldom have labels.
        is_header = labelled and (choice.header or not is_like_the_rest(labels, rest, sides.indexes))
        if labelled or choice.header:
            warn(
                f"{place} {number}, is read as a {'header' if is_header else 'pair'}: {first!r:.100}. To settle it, "
                "pass --no-header, or give two of its labels as --source-column and --target-column."
            )
        if not is_header:
            return None
    return Keys(direction_of(labels, sides), [(index,) for index in sides.indexes])


def _first_two(labels: list[str]) -> Sides:
    return Sides([0, 1], ORDER if len(labels) == 2 else FIRST_TWO)


def find_keys(record: Any, name: str, choice: Choice, *, are_columns: bool) -> Keys:
    """`are_columns` says that somebody chose the order of the outermost keys."""
    found = {_dotted(path): path for path, _ in _leaves(record)}
    if not choice.columns:
        found.pop("__index_level_0__", None)  # pandas's own column
    keys, paths = list(found), list(found.values())
    labels = [key.rpartition(".")[2] for key in keys]
    if choice.columns:
        # "en" also finds "translation.en".
        whole = {*choice.columns, *(f"translation.{key}" for key in keys)}
        sides = named_sides([k if k in whole else k.removeprefix("translation.") for k in keys], choice.columns, name)
    else:
        by_default = _first_two(keys)
        sides = labelled_sides(labels, choice) or by_default
        sides = sides if isinstance(record, Mapping) else sides_in_a_row(labels, sides, by_default)
    # An object's first two keys of several are too likely to be an id and one side.
    if sides is None or max(sides.indexes) >= len(keys) or (sides.reason == FIRST_TWO and isinstance(record, Mapping)):
        remedy = "Call two of them source and target" if choice.glossary_for else _CHOOSE
        raise InputError(f"{name} has the keys {keys!r:.200}. {remedy}.")
    chosen = [paths[index] for index in sides.indexes]
    if not isinstance(record, Mapping):
        return Keys(direction_of([], sides), chosen)
    are_codes = all(keys[index].startswith("translation.") for index in sides.indexes)  # as Hugging Face has them
    are_keys = not are_columns or len(chosen[0]) > 1
    return Keys(direction_of(labels, sides, are_keys=are_keys, are_codes=are_codes), chosen)


def texts_at(paths: list[Path], records: Iterable[Numbered], place: str) -> Iterator[tuple[str, str]]:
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
            detail = f". Its keys are {[_dotted(each) for each, _ in _leaves(record)]!r:.200}. {_CHOOSE}."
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
