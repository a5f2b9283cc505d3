"""Where the data starts in rows of cells, and the pairs from there on. `docs/data.md` states the rules."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import NamedTuple, TypeAlias

from keras_transformer.errors import InputError
from keras_transformer.formats.columns import (
    FIRST_TWO,
    GIVEN,
    ORDER,
    Choice,
    Sides,
    direction_of,
    fold,
    labelled_sides,
    language_columns,
    named_sides,
)
from keras_transformer.formats.direction import AS_GIVEN, Direction

Row: TypeAlias = tuple[int, list[str]]  # the line that it starts on, and its cells

OPENING_ROWS = 50  # the layout is read off these
TITLE_ROWS = 3


class Layout(NamedTuple):
    first_row: int  # of data
    sides: Sides


def cell_pairs(rows: Iterable[Row], name: str, choice: Choice) -> tuple[Direction, Iterator[tuple[str, str]]]:
    filled = (row for row in rows if any(map(str.strip, row[1])))
    opening = list(islice(filled, OPENING_ROWS))
    if not opening:
        return AS_GIVEN, iter(())
    first, sides = _find_layout(opening, name, choice)
    labels = [fold(cell) for cell in opening[first - 1][1]] if first else []
    width = len(labels) or max(len(opening[0][1]), max(sides.indexes) + 1)
    return direction_of(labels, sides), _pairs(chain(opening[first:], filled), name, sides.indexes, width)


def _pairs(rows: Iterable[Row], name: str, indexes: list[int], width: int) -> Iterator[tuple[str, str]]:
    (source, target), needed = indexes, max(indexes) + 1
    for number, cells in rows:
        # Where other columns follow ours, even a blank extra cell may mean that a sentence was split.
        if len(cells) < needed or (len(cells) > width and (width > needed or any(map(str.strip, cells[width:])))):
            raise InputError(
                f"{name}, line {number}, has {len(cells)} cell(s) where {width} are expected. Look for a missing "
                "separator, a separator or line break inside a sentence, or a title with no header under it."
            )
        yield cells[source], cells[target]


def _find_layout(opening: list[Row], name: str, choice: Choice) -> Layout:
    rows, columns, header = [[fold(cell) for cell in cells] for _, cells in opening], choice.columns, choice.header
    top = next((index for index, cells in enumerate(rows) if sum(map(bool, cells)) > 1), None)  # past any title
    if top is None:
        raise InputError(
            f"{name} has only one column. Separate cells by tabs in a .tsv or .txt, and by , or ; in a .csv."
        )
    if names := [column for column in columns or () if isinstance(column, str)]:
        for index, labels in enumerate(rows):
            if named := named_sides(labels, columns or (), name):
                return Layout(index + 1, named)
        raise InputError(f"{name} has no header with {' and '.join(map(repr, names))}. It starts: {rows[top]!r:.200}.")

    used = [index for index in range(len(rows[top])) if any("".join(row[index : index + 1]) for row in rows[top:])]
    by_default = Sides(used[:2], ORDER if len(used) == 2 else FIRST_TWO)
    sides = Sides([int(column) - 1 for column in columns], GIVEN) if columns else by_default
    if header is not False and (found := _under_known_header(rows, top, choice)):
        above = rows[top : found.first_row - 1]
        if header or _is_title(above, found.sides.indexes):
            return found._replace(sides=sides) if columns else found
        if choice.glossary_for is None:
            raise _header_or_pair(name, opening[found.first_row - 1], found.sides.indexes)

    if max(sides.indexes) >= len(rows[top]):
        raise InputError(f"{name} has {len(rows[top])} columns, so there is no column {max(sides.indexes) + 1}.")
    firsts = ("".join(row[used[0] : used[0] + 1]) for row in rows[top + 1 :] or rows[top:])
    if columns is None and len(used) > 2 and all(map(is_identifier, firsts)):
        remedy = (
            "Label two others source and target" if choice.glossary_for else "Give --source-column and --target-column"
        )
        raise InputError(f"The first column of {name} holds numbers or ids. {remedy}.")
    if header is None:
        header = len(language_columns(rows[top], loosely=True)) > 2
        are_words = all(re.fullmatch(r"\w+", rows[top][index]) for index in sides.indexes)
        if not header and are_words and _are_sentences(rows[top + 1 :]) and choice.glossary_for is None:
            raise _header_or_pair(name, opening[top], sides.indexes)
    return Layout(top + 1 if header else 0, sides)


def _under_known_header(rows: list[list[str]], top: int, choice: Choice) -> Layout | None:
    """A title may hold a separator too. In a list of single words, though, later rows may only look like labels."""
    for index, labels in enumerate(rows[top : top + (TITLE_ROWS if _are_sentences(rows[top + 1 :]) else 1)], top):
        if sides := labelled_sides(labels, choice):
            return Layout(index + 1, sides)
    return None


def _is_title(rows: list[list[str]], indexes: list[int]) -> bool:
    """Whether rows above a header can be no pairs, as "Export, 2024" cannot: a side has no word."""
    sides = ([row[index] if index < len(row) else "" for index in indexes] for row in rows)
    return all(any(not re.search(r"[^\W\d]", cell) or is_identifier(cell) for cell in pair) for pair in sides)


def _are_sentences(rows: list[list[str]]) -> bool:
    return sum(" " in "".join(cells) for cells in rows) >= 0.75 * max(1, len(rows))


def _header_or_pair(name: str, row: Row, indexes: list[int]) -> InputError:
    return InputError(
        f"{name}, line {row[0]}, could be a header or a pair: {[row[1][index] for index in indexes]!r:.100}. "
        "Pass --header or --no-header (header= in Python), or name the columns."
    )


def is_identifier(cell: str) -> bool:
    """Such as "17", "s17" or a UUID."""
    return bool(re.fullmatch(r"[\w.:-]*\d[\w.:-]*", cell.strip()))
