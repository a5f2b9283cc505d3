"""Where a table's data starts, and which two columns hold it. `docs/data.md` states the rules."""

import re
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from keras_transformer.errors import InputError
from keras_transformer.formats.lines import clean

Column: TypeAlias = str | int
Row: TypeAlias = tuple[int, list[str]]  # the line that it starts on, and its cells

TITLE_ROWS = 3
ROLES = (("source", "target"), ("src", "tgt"), ("src", "trg"), ("input", "output"), ("text", "translation"))
LANGUAGE_NAMES = (
    "arabic bengali chinese czech danish deutsch dutch englisch english español finnish français french german greek "
    "hebrew hindi hungarian indonesian italian japanese korean norwegian persian polish portuguese romanian russian "
    "spanish swahili swedish thai turkish ukrainian vietnamese"
).split()
# "English, Englisch" is a pair of sentences, as no table translates a language into itself.
SYNONYMS = {"deutsch": "german", "englisch": "english", "español": "spanish", "français": "french"}
LANGUAGE_CODES = (
    "ar bg bn ca cs da de el en es et fa fi fr he hi hr hu id it ja ko lt lv nl no pl pt ro ru sk sl sr sv sw th tr uk "
    "vi zh ara deu eng fra ita jpn kor nld pol por rus spa zho"
).split()
_SUFFIX = r"([ _-](text|sentence|sentences|phrase|translation))?"
_LANGUAGE = re.compile(rf"({'|'.join(LANGUAGE_NAMES)}){_SUFFIX}|({'|'.join(LANGUAGE_CODES)})([-_][a-z]{{2,4}})?")


class Layout(NamedTuple):
    first_row: int  # of data
    columns: list[int]  # the source's and the target's, from 0


def find_layout(opening: list[Row], name: str, columns: list[Column] | None, header: bool | None) -> Layout:
    """From a table's first rows that are not empty. `columns` are folded names, or numbers from 1."""
    rows = [[fold(cell) for cell in cells] for _, cells in opening]
    top = next((index for index, cells in enumerate(rows) if sum(map(bool, cells)) > 1), None)  # past any title
    if top is None:
        raise InputError(f"{name} has only one column. Separate cells by tabs in TSV, and by , or ; in CSV.")
    if columns and any(isinstance(column, str) for column in columns):
        return _under_named_header(rows, top, name, columns)

    indexes = [int(column) - 1 for column in columns or (1, 2)]
    if header is not False and (found := _under_known_header(rows, top)):
        if found.first_row > top + 1 and header is None and not _is_title(rows[top : found.first_row - 1], found):
            raise _header_or_pair(name, opening[found.first_row - 1][0], rows[found.first_row - 1], found.columns)
        return found._replace(columns=indexes) if columns else found

    if max(indexes) >= len(rows[top]):
        raise InputError(f"{name} has {len(rows[top])} columns, so there is no column {max(indexes) + 1}.")
    if columns is None and len(rows[top]) > 2 and all(is_identifier(row[0]) for row in rows[top + 1 :] or rows[top:]):
        raise InputError(f"The first column of {name} holds numbers or ids. Give --source-column and --target-column.")
    if header is None and _are_sentences(rows[top + 1 :]) and all(re.fullmatch(r"\w+", rows[top][i]) for i in indexes):
        raise _header_or_pair(name, opening[top][0], rows[top], indexes)
    return Layout(top + 1 if header else 0, indexes)


def _under_named_header(rows: list[list[str]], top: int, name: str, columns: list[Column]) -> Layout:
    names = [column for column in columns if isinstance(column, str)]
    for index, labels in enumerate(rows):
        if all(wanted in labels for wanted in names):
            if twice := [wanted for wanted in names if labels.count(wanted) > 1]:
                raise InputError(f"{name} has two columns called {twice[0]!r}. Choose one by its number.")
            return Layout(index + 1, [labels.index(each) if isinstance(each, str) else each - 1 for each in columns])
    raise InputError(f"{name} has no header with {' and '.join(map(repr, names))}. It starts: {rows[top]!r:.200}.")


def _under_known_header(rows: list[list[str]], top: int) -> Layout | None:
    """A title may hold a separator too. In a list of single words, though, later rows may only look like labels."""
    for index, labels in enumerate(rows[top : top + (TITLE_ROWS if _are_sentences(rows[top + 1 :]) else 1)], top):
        if found := labelled_columns(labels):
            return Layout(index + 1, found)
    return None


def _is_title(rows: list[list[str]], layout: Layout) -> bool:
    """Whether rows above a header can be no pairs, as "Export, 2024" cannot: a side has no word."""
    sides = ([row[index] if index < len(row) else "" for index in layout.columns] for row in rows)
    return all(any(not re.search(r"[^\W\d]", cell) or is_identifier(cell) for cell in pair) for pair in sides)


def _are_sentences(rows: list[list[str]]) -> bool:
    return sum(" " in "".join(cells) for cells in rows) >= 0.75 * max(1, len(rows))


def _header_or_pair(name: str, line: int, cells: list[str], indexes: list[int]) -> InputError:
    return InputError(
        f"{name}, line {line}, could be a header or a pair: {[cells[index] for index in indexes]!r:.100}. "
        "Pass --header or --no-header (header= in Python), or name the columns."
    )


def fold(label: str) -> str:
    return clean(label).casefold()


def labelled_columns(labels: Sequence[str]) -> list[int] | None:
    """The indexes of the source and the target, if the labels give their roles or name exactly two languages."""
    for roles in ROLES:
        found = [[i for i, label in enumerate(labels) if re.fullmatch(role + _SUFFIX, label)] for role in roles]
        if all(len(indexes) == 1 for indexes in found):
            return [indexes[0] for indexes in found]
    languages = [index for index, label in enumerate(labels) if _LANGUAGE.fullmatch(label)]
    if len(languages) > 2:
        languages = [index for index in languages if labels[index] != "id"]  # a key, and not Indonesian
    distinct = {SYNONYMS.get(labels[index], labels[index]) for index in languages}
    return languages if len(languages) == len(distinct) == 2 else None


def is_identifier(cell: str) -> bool:
    """Such as "17", "s17" or a UUID."""
    return bool(re.fullmatch(r"[\w.:-]*\d[\w.:-]*", cell.strip()))
