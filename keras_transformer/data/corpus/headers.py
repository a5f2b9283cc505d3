"""Where the data starts in rows of cells, and the pairs from there on. A row that may be a pair is never dropped."""

import logging
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import islice, zip_longest
from typing import TypeAlias

from keras_transformer.data.corpus.columns import (
    CHOOSE,
    FIRST_TWO,
    ORDER,
    Choice,
    Label,
    Sides,
    choose_sides,
    fold,
    matching,
    read_label,
    translators_sides,
)
from keras_transformer.data.corpus.direction import AS_GIVEN, Direction, Opened
from keras_transformer.support.errors import InputError, listed

logger = logging.getLogger(__name__)

Row: TypeAlias = tuple[int, list[str]]  # the line that it starts on, and its cells

OPENING_ROWS = 50  # the layout is read off these
HEADER_ROWS = 4  # a header is among so many rows of several cells
ALSO_WORDS = {"from", "to", "it", "he", "hi", "no", "sentence", "phrase"}  # labels that a list of words may start with


def open_cells(read: Callable[[], Iterable[Row]], name: str, choice: Choice) -> Opened:
    """`read` gives a table's rows afresh."""

    def filled() -> Iterator[Row]:
        return (row for row in read() if any(map(str.strip, row[1])))

    if not (opening := list(islice(filled(), OPENING_ROWS))):
        return AS_GIVEN, tuple
    direction, indexes, skipped = find_layout(opening, name, choice)
    width = max(len(opening[skipped - 1 if skipped else 0][1]), max(indexes) + 1)  # the header's, or the first row's
    return direction, lambda: _pairs(islice(filled(), skipped, None), name, indexes, width)


def _pairs(rows: Iterable[Row], name: str, indexes: list[int], width: int) -> Iterator[tuple[str, str]]:
    (source, target), needed = indexes, max(indexes) + 1
    for number, cells in rows:
        is_cut = len(cells) < needed or (len(cells) < width and re.fullmatch(r'"[^"]*|.*\\', cells[-1]))
        # Where other columns follow ours, even a blank extra cell may mean that a sentence was split.
        if is_cut or (len(cells) > width and (width > needed or any(map(str.strip, cells[width:])))):
            raise InputError(
                f"{name}, line {number}, has {len(cells)} cell(s) where {width} are expected. Look for a missing "
                "separator, a separator or line break inside a sentence, or a title with no header under it."
            )
        yield cells[source], cells[target]


def find_layout(opening: list[Row], name: str, choice: Choice) -> tuple[Direction, list[int], int]:
    """The direction, its two columns, and how many rows are the title and the header."""
    rows = [list(map(fold, cells)) for _, cells in opening]
    wide = [index for index, cells in enumerate(rows) if sum(map(bool, cells)) > 1][:HEADER_ROWS]
    if not wide:
        raise InputError(f"{name} has only one column. Give two. A .tsv separates them by tabs, and a .csv by , or ;.")
    candidates = {index: list(map(read_label, rows[index])) for index in wide}
    header: int | None
    if names := {column for column in choice.columns if column and not column.isdecimal()}:
        header = _row_with_names(names, rows, candidates)
    else:
        header = None if choice.header is False else _header_row(opening, rows, candidates, name, choice)
    if header is not None:
        # A second row of labels, such as "English, German" over "en, de", is no pair.
        above = [opening[at] for at in wide if at < header and not _are_labels(candidates[at], rows[at + 1 :])]
        _check_rows_above(above, opening[header][0], name, choice)

    table = rows[header or wide[0] :]
    labels = [Label()] * len(table[0]) if header is None else candidates[header]
    columns = list(zip_longest(*table, fillvalue=""))
    used = [index for index in range(len(labels)) if any(columns[index])]
    first_two = Sides(used[:2], ORDER if used == [0, 1] else FIRST_TWO)
    direction, indexes = choose_sides(labels, choice, name, otherwise=first_two)
    sources = columns[indexes[0]]
    if len(used) > 2 and not any(choice.columns) and all(map(is_identifier, sources[1:] or sources)):
        raise InputError(f"Column {indexes[0] + 1} of {name} holds numbers or ids. {choice.remedy(CHOOSE)}.")
    return direction, indexes, 0 if header is None else header + 1


def _row_with_names(names: set[str], rows: list[list[str]], candidates: dict[int, list[Label]]) -> int:
    """A row with the very names comes before one that has only their languages."""

    def fit(index: int) -> tuple[bool, bool]:
        return names <= set(rows[index]), all(matching(name, candidates[index]) for name in names)

    return max(candidates, key=fit)


def _check_rows_above(above: list[Row], header_line: int, name: str, choice: Choice) -> None:
    """Rows of several cells above the header may be data. Only the user can say that they are a title."""
    if not above:
        return
    if not choice.header:
        line, cells = above[0]
        raise InputError(
            f"{name}, line {line}, stands above the header in line {header_line}: {cells!r:.100}. Move the header to "
            "the top, or pass --header (header=True in Python) to skip the rows above it."
        )
    logger.warning(f"Skipping line {listed(line for line, _ in above)} of {name}, above its header.")


def _header_row(
    opening: list[Row], rows: list[list[str]], candidates: dict[int, list[Label]], name: str, choice: Choice
) -> int | None:
    """The first row of known labels. Where a pair could be lost or a header learnt, the user must say."""
    known = [index for index, labels in candidates.items() if _is_header(labels, rows[index + 1 :], choice)]
    top, index = min(candidates), min(known or candidates)
    if choice.header or top in known:
        return index
    looks_like_one = _are_labels(candidates[top], rows[top + 1 :]) or _stands_out(rows[top:], choice)
    if not known and (choice.glossary_for or not looks_like_one):  # one more entry does a glossary no harm
        return None
    number, saved = opening[index]
    header = "a header under a title" if known else "a header"
    remedy = choice.remedy("Pass --header or --no-header (header= in Python), or name the columns")
    raise InputError(f"{name}, line {number}, could be {header} or a pair: {saved!r:.100}. {remedy}.")


def _is_header(labels: list[Label], below: list[list[str]], choice: Choice) -> bool:
    """Labels such as "it, es" may be an entry of a list of words, unless they are its translator's languages."""
    names = [label.name for label in labels if label.name]
    may_be_words = len(names) == 2 and names[0] in ALSO_WORDS and (choice.glossary_for or not _are_sentences(below))
    return bool(translators_sides(labels, choice)) or (_are_labels(labels, below) and not may_be_words)


def _are_labels(labels: list[Label], below: list[list[str]]) -> bool:
    """Two that differ in meaning, unlike "English, Englisch". Codes that the next row repeats are data."""
    telling = [label for label in labels if label.is_telling]
    is_repeated = below and all(label.name in below[0] for label in telling)
    return len({(label.words, label.language) for label in telling}) > 1 and not is_repeated


def _stands_out(rows: list[list[str]], choice: Choice) -> bool:
    """Whether the first row has single words above rows of sentences, as a header of unknown labels has."""
    chosen = [cell for number, cell in enumerate(rows[0], start=1) if str(number) in choice.columns]
    cells = chosen or list(filter(None, rows[0]))[:2]
    return all(re.fullmatch(r"\w+", cell) for cell in cells) and _are_sentences(rows[1:])


def _are_sentences(rows: list[list[str]]) -> bool:
    return sum(" " in "".join(cells) for cells in rows) >= 0.75 * max(1, len(rows))


def is_identifier(cell: str) -> bool:
    """Such as "17", "s17" or a UUID."""
    return bool(re.fullmatch(r"[\w.:-]+", cell)) and any(map(str.isdigit, cell))
