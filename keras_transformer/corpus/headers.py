"""Where the data starts in rows of cells, and the pairs from there on. A row that may be a pair is never dropped."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple, TypeAlias

from keras_transformer.corpus.columns import (
    FIRST_TWO,
    GIVEN,
    Choice,
    Column,
    Sides,
    direction_of,
    fold,
    in_order,
    label_at,
    labelled_sides,
    named_sides,
    read_label,
    translators_sides,
)
from keras_transformer.corpus.direction import AS_GIVEN, Opened
from keras_transformer.errors import InputError

Row: TypeAlias = tuple[int, list[str]]  # the line that it starts on, and its cells

OPENING_ROWS = 50  # the layout is read off these
HEADER_ROWS = 4  # a header is among so many rows of several cells
ALSO_WORDS = {"from", "to", "it", "he", "hi", "no", "sentence", "phrase"}  # labels that a list of words may start with


class Layout(NamedTuple):
    skipped: int  # the rows of the title and the header
    labels: list[str]  # none without a header
    sides: Sides


def open_cells(read: Callable[[], Iterable[Row]], name: str, choice: Choice) -> Opened:
    """`read` gives a table's rows afresh."""

    def filled() -> Iterator[Row]:
        return (row for row in read() if any(map(str.strip, row[1])))

    if not (opening := list(islice(filled(), OPENING_ROWS))):
        return AS_GIVEN, tuple
    skipped, labels, sides = find_layout(opening, name, choice)
    width = len(labels) or max(len(opening[0][1]), max(sides.indexes) + 1)
    return direction_of(labels, sides), lambda: _pairs(islice(filled(), skipped, None), name, sides.indexes, width)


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


def find_layout(opening: list[Row], name: str, choice: Choice) -> Layout:
    rows, columns = [list(map(fold, cells)) for _, cells in opening], choice.columns
    candidates = [index for index, cells in enumerate(rows) if sum(map(bool, cells)) > 1][:HEADER_ROWS]
    if not candidates:
        raise InputError(f"{name} has only one column. Give two. A .tsv separates them by tabs, and a .csv by , or ;.")
    if columns and str in map(type, columns):
        return _under_names(rows, candidates, columns, name)

    header = None if choice.header is False else _header_row(opening, rows, candidates, name, choice)
    skipped, labels = (0, []) if header is None else (header + 1, rows[header])
    table = rows[header or candidates[0] :]
    used = [index for index in range(len(table[0])) if any(label_at(cells, index) for cells in table)]
    if columns:
        if (last := max(map(int, columns))) > len(table[0]):
            raise InputError(f"{name} has {len(table[0])} columns, so there is no column {last}.")
        return Layout(skipped, labels, Sides([int(column) - 1 for column in columns], GIVEN))
    first_two = in_order(labels, [0, 1]) if used == [0, 1] else in_order(labels, used[:2])._replace(reason=FIRST_TWO)
    sides = labelled_sides(labels, choice) or first_two
    if len(used) > 2 and all(is_identifier(label_at(cells, sides.indexes[0])) for cells in table[1:] or table):
        flags = "Give --source-column and --target-column"
        remedy = "Label two others source and target" if choice.glossary_for else flags
        raise InputError(f"Column {sides.indexes[0] + 1} of {name} holds numbers or ids. {remedy}.")
    return Layout(skipped, labels, sides)


def _under_names(rows: list[list[str]], candidates: list[int], columns: Sequence[Column], name: str) -> Layout:
    """A row with the very names comes before one that has only their languages."""
    names = [column for column in columns if isinstance(column, str)]
    for index in sorted(candidates, key=lambda index: not set(names) <= set(rows[index])):
        if sides := named_sides(rows[index], columns, name):
            return Layout(index + 1, rows[index], sides)
    raise InputError(
        f"{name} has no header with {' and '.join(map(repr, names))}. It starts: {rows[candidates[0]]!r:.200}."
    )


def _header_row(
    opening: list[Row], rows: list[list[str]], candidates: list[int], name: str, choice: Choice
) -> int | None:
    """The first row of known labels. Where a pair could be lost or a header learnt, the user must say."""
    labelled = (index for index in candidates if _are_labels(rows, index, choice))
    # Further down, or in a glossary, labels that may be words are taken for a pair, which loses nothing.
    top = None if choice.glossary_for else candidates[0]
    known = next((index for index in labelled if index == top or not _may_be_words(rows, index, choice)), None)
    index = candidates[0] if known is None else known
    under_pairs = any(_may_be_pair(rows[above]) for above in candidates if above < index)
    if choice.header or (known is not None and not under_pairs and not _may_be_words(rows, index, choice)):
        return index
    if known is None and (choice.glossary_for or not _stands_out(rows, index, choice)):
        return None
    number, saved = opening[index]
    header = "a header under a title" if under_pairs else "a header"
    flags = "Pass --header or --no-header (header= in Python), or name the columns"
    remedy = "Make the first row a header, such as source,target" if choice.glossary_for else flags
    raise InputError(f"{name}, line {number}, could be {header} or a pair: {saved!r:.100}. {remedy}.")


def _are_labels(rows: list[list[str]], index: int, choice: Choice) -> bool:
    """Two that differ in meaning, unlike "English, Englisch". Codes that the next row repeats are data."""
    below = rows[index + 1] if index + 1 < len(rows) else []
    telling = [column for column, cell in enumerate(rows[index]) if read_label(cell).is_telling]
    meanings = {read_label(rows[index][column]) for column in telling}
    is_repeated = all(rows[index][column] == label_at(below, column) for column in telling)
    return (len(meanings) > 1 and not is_repeated) or bool(translators_sides(rows[index], choice))


def _may_be_words(rows: list[list[str]], index: int, choice: Choice) -> bool:
    """Whether labels such as "it, es" may be an entry of a list of words."""
    cells, is_list = list(filter(None, rows[index])), choice.glossary_for or not _are_sentences(rows[index + 1 :])
    return bool(is_list) and len(cells) == 2 and cells[0] in ALSO_WORDS and not translators_sides(cells, choice)


def _stands_out(rows: list[list[str]], index: int, choice: Choice) -> bool:
    """Whether a row has single words above rows of sentences, as a header of unknown labels has."""
    chosen = [label_at(rows[index], int(column) - 1) for column in choice.columns or ()]
    cells = chosen or list(filter(None, rows[index]))[:2]
    return all(re.fullmatch(r"\w+", cell) for cell in cells) and _are_sentences(rows[index + 1 :])


def _may_be_pair(cells: list[str]) -> bool:
    """Unlike a title such as "Export, 2024-03-01", which has words in one cell and dates in the others."""
    is_date = [bool(re.search(r"\d{4}", cell)) and not any(map(str.isalpha, cell)) for cell in cells if cell]
    return is_date.count(False) != 1


def _are_sentences(rows: list[list[str]]) -> bool:
    return sum(" " in "".join(cells) for cells in rows) >= 0.75 * max(1, len(rows))


def is_identifier(cell: str) -> bool:
    """Such as "17", "s17" or a UUID."""
    return bool(re.fullmatch(r"[\w.:-]+", cell)) and any(map(str.isdigit, cell))
