"""Where the data starts in rows of cells, and the pairs from there on. `docs/data.md` states the rules."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple, TypeAlias

from keras_transformer.corpus.columns import (
    FIRST_TWO,
    GIVEN,
    ORDER,
    PAST_BLANKS,
    Choice,
    Column,
    Sides,
    different_languages,
    direction_of,
    fold,
    labelled_sides,
    named_sides,
    sides_in_a_row,
)
from keras_transformer.corpus.direction import AS_GIVEN, Direction
from keras_transformer.errors import InputError

Row: TypeAlias = tuple[int, list[str]]  # the line that it starts on, and its cells
Warn: TypeAlias = Callable[[str], None]

OPENING_ROWS = 50  # the layout is read off these
TITLE_ROWS = 3
_SAY_WHICH = "Pass --header or --no-header (header= in Python)"


class Layout(NamedTuple):
    first_row: int  # of data
    sides: Sides


def cell_pairs(
    rows: Iterable[Row], name: str, choice: Choice, warn: Warn
) -> tuple[Direction, Iterator[tuple[str, str]]]:
    filled = (row for row in rows if any(map(str.strip, row[1])))
    opening = list(islice(filled, OPENING_ROWS))
    if not opening:
        return AS_GIVEN, iter(())
    first, sides = _Opening(opening, name, choice, warn).layout()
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


class _Opening:
    """A table's first rows, and what they show of its layout."""

    def __init__(self, saved: list[Row], name: str, choice: Choice, warn: Warn) -> None:
        self.saved, self.name, self.choice, self.warn = saved, name, choice, warn
        self.rows = rows = [[fold(cell) for cell in cells] for _, cells in saved]
        top = next((index for index, cells in enumerate(rows) if sum(map(bool, cells)) > 1), None)  # past any title
        if top is None:
            raise InputError(
                f"{name} has only one column. Separate cells by tabs in a .tsv or .txt, and by , or ; in a .csv."
            )
        self.top = top
        self.used = [index for index in range(len(rows[top])) if any(_cell(row, index) for row in rows[top:])]

    def layout(self) -> Layout:
        columns, used = self.choice.columns, self.used
        if columns and str in map(type, columns):
            return self._under_names(columns)
        by_default = Sides(used[:2], FIRST_TWO if len(used) > 2 else ORDER if used == [0, 1] else PAST_BLANKS)
        sides = Sides([int(column) - 1 for column in columns], GIVEN) if columns else by_default
        return self._under_labels(sides) or self._without_labels(sides)

    def _under_names(self, columns: Sequence[Column]) -> Layout:
        """A row with the very names comes before one that has only their languages."""
        names = [column for column in columns if isinstance(column, str)]
        for index, labels in sorted(enumerate(self.rows), key=lambda row: not set(names) <= set(row[1])):
            if named := named_sides(labels, columns, self.name):
                return Layout(index + 1, named)
        raise InputError(
            f"{self.name} has no header with {' and '.join(map(repr, names))}. It starts: {self.rows[self.top]!r:.200}."
        )

    def _under_labels(self, sides: Sides) -> Layout | None:
        """A title may hold a separator too. In a list of single words, though, later rows may only look like labels."""
        rows, top, choice = self.rows, self.top, self.choice
        tried = enumerate(rows[top : top + (TITLE_ROWS if _are_sentences(rows[top + 1 :]) else 1)], top)
        found = [(index, labelled) for index, labels in tried if (labelled := labelled_sides(labels, choice))]
        if choice.header is False or not found:
            return None
        index, labelled = min(found, key=lambda each: each[1].loose and not choice.glossary_for)
        below_pairs = not _is_title(rows[top:index], labelled.indexes)
        if choice.glossary_for:
            return None if below_pairs else Layout(index + 1, labelled)
        if labelled.loose:
            return self._under_loose_labels(index, labelled, sides, below_pairs=below_pairs)
        one_language = labelled.reason == ORDER and not different_languages(rows[index])
        if choice.header is None and (below_pairs or one_language):
            self._tell(index, is_header=True)
        return Layout(index + 1, sides if choice.columns else labelled)

    def _under_loose_labels(self, index: int, labelled: Sides, sides: Sides, *, below_pairs: bool) -> Layout | None:
        if index == self.top and self._has_ids():
            return Layout(index + 1, labelled)
        (labels, *rest), header = self.rows[index:], self.choice.header
        chosen = sides if self.choice.columns else sides_in_a_row(labels, labelled, sides)
        is_header = not below_pairs and (header or not is_like_the_rest(labels, rest, chosen.indexes))
        if index > self.top or not (header or self._stands_out(sides)):
            self._tell(index, is_header=is_header)
        return Layout(index + 1, chosen) if is_header else None

    def _without_labels(self, sides: Sides) -> Layout:
        name, top, header, is_glossary = self.name, self.top, self.choice.header, bool(self.choice.glossary_for)
        number, cells = self.saved[top]
        if max(sides.indexes) >= len(cells):
            raise InputError(f"{name} has {len(cells)} columns, so there is no column {max(sides.indexes) + 1}.")
        if self._has_ids():
            remedy = "Label two others source and target" if is_glossary else "Give --source-column and --target-column"
            raise InputError(f"The first column of {name} holds numbers or ids. {remedy}.")
        if header is None:
            header = len(different_languages(self.rows[top])) > 2
            if header and not is_glossary and not self._stands_out(sides):
                self._tell(top, is_header=True)
            if not header and not is_glossary and self._stands_out(sides):
                raise InputError(
                    f"{name}, line {number}, could be a header or a pair: "
                    f"{[cells[index] for index in sides.indexes]!r:.100}. {_SAY_WHICH}, or name the columns."
                )
        return Layout(top + 1 if header else 0, sides)

    def _has_ids(self) -> bool:
        """In a first column that would be the source."""
        firsts = (_cell(row, self.used[0]) for row in self.rows[self.top + 1 :] or self.rows[self.top :])
        return self.choice.columns is None and len(self.used) > 2 and all(map(is_identifier, firsts))

    def _stands_out(self, sides: Sides) -> bool:
        """Whether the top row has single words above rows of sentences."""
        first, *rest = self.rows[self.top :]
        return all(re.fullmatch(r"\w+", _cell(first, index)) for index in sides.indexes) and _are_sentences(rest)

    def _tell(self, index: int, *, is_header: bool) -> None:
        number, cells = self.saved[index]
        above = f", and the {index - self.top} row(s) above it as a title" if index > self.top else ""
        reading = f"a header{above}" if is_header else "a pair, though it may be a header"
        self.warn(f"{self.name}, line {number}, is read as {reading}: {cells!r:.100}. {_SAY_WHICH} to settle it.")


def _cell(row: list[str], index: int) -> str:
    return row[index] if index < len(row) else ""


def _is_title(rows: list[list[str]], indexes: list[int]) -> bool:
    """Whether rows above a header can be no pairs, as "Export, 2024" cannot: a side has no word."""
    sides = ([_cell(row, index) for index in indexes] for row in rows)
    return all(any(not re.search(r"[^\W\d]", cell) or is_identifier(cell) for cell in pair) for pair in sides)


def _are_sentences(rows: list[list[str]]) -> bool:
    return sum(" " in "".join(cells) for cells in rows) >= 0.75 * max(1, len(rows))


def is_like_the_rest(labels: list[str], rest: list[list[str]], indexes: list[int]) -> bool:
    """Whether labels such as "from" and "to" may be a pair: they are plain words in a list of words."""
    return all(_cell(labels, index).isalpha() for index in indexes) and not _are_sentences(rest)


def is_identifier(cell: str) -> bool:
    """Such as "17", "s17" or a UUID."""
    return bool(re.fullmatch(r"[\w.:-]*\d[\w.:-]*", cell.strip()))
