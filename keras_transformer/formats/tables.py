"""Two columns of a TSV, CSV or JSON Lines file. `docs/data.md` states the rules."""

import csv
import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from keras_transformer.errors import InputError
from keras_transformer.files import PathLike
from keras_transformer.formats.headers import Column, Row, find_layout, fold, is_identifier, labelled_columns
from keras_transformer.formats.lines import MAX_LINE_CHARACTERS, read_lines

OPENING_ROWS = 50  # the layout is read off these
_QUOTED_CELL = re.compile(r'"((?:[^"]|"")*)"')


def read_table(
    path: PathLike, source: Column | None, target: Column | None, header: bool | None, encoding: str
) -> Iterator[tuple[str, str]]:
    lines = read_lines(path, encoding)
    kind = Path(Path(path).name.lower().removesuffix(".gz")).suffix
    if (source is None) != (target is None):
        raise InputError("Name both --source-column and --target-column, or neither.")
    columns = None if source is None or target is None else [_parse_column(source), _parse_column(target)]
    if kind in (".jsonl", ".ndjson", ".json"):
        return _json_pairs(lines, str(path), columns)
    if kind not in (".csv", ".tsv", ".tab", ".txt"):
        raise InputError(f"{path} does not end in .tsv, .csv or .jsonl. Save it as one of these, or rename it.")
    opening = list(islice(lines, OPENING_ROWS))
    lines = chain(opening, lines)
    rows = _csv_rows(lines, str(path), _delimiter(opening, str(path))) if kind == ".csv" else _tsv_rows(lines, opening)
    return _cell_pairs((row for row in rows if any(map(str.strip, row[1]))), str(path), columns, header)


def _parse_column(column: Column) -> Column:
    if isinstance(column, str) and not column.isdecimal():
        return fold(column)
    if int(column) < 1:
        raise InputError(f"Columns are numbered from 1, so there is no column {column}.")
    return int(column)


def _tsv_rows(lines: Iterable[str], opening: list[str]) -> Iterator[Row]:
    """Quotation marks are text, unless they wrap every cell, or a cell whose own marks are doubled."""
    cells = [cell for line in opening for cell in line.removesuffix("\r").split("\t") if cell]
    all_wrapped = len(opening) > 1 and all(_QUOTED_CELL.fullmatch(cell) or is_identifier(cell) for cell in cells)

    def unwrap(cell: str) -> str:
        wrapped = _QUOTED_CELL.fullmatch(cell)
        return wrapped[1].replace('""', '"') if wrapped and (all_wrapped or '""' in wrapped[1]) else cell

    for number, line in enumerate(lines, start=1):
        yield number, [unwrap(cell) for cell in line.removesuffix("\r").split("\t")]


def _csv_rows(lines: Iterable[str], name: str, delimiter: str) -> Iterator[Row]:
    texts = (line.removesuffix("\r").replace("\r", " ") + "\n" for line in lines)
    reader, start = csv.reader(texts, delimiter=delimiter, strict=True, skipinitialspace=True), 1
    try:
        for cells in _with_long_cells(reader):
            if not (start == 1 and "".join(cells).strip() in ("sep=", "sep=;", "sep=,")):  # Excel's hint
                yield start, cells
            start = reader.line_num + 1
    except csv.Error:
        raise InputError(
            f'{name}, line {start}, has a stray quotation mark. In CSV, wrap such a cell in "..." and double '
            "the marks inside it, or save the table as TSV."
        ) from None


def _with_long_cells(reader: Iterator[list[str]]) -> Iterator[list[str]]:
    """The `csv` module has one limit for the whole process, so it is raised only while a row is read."""
    while True:
        usual = csv.field_size_limit(OPENING_ROWS * (MAX_LINE_CHARACTERS + 1))
        try:
            cells = next(reader, None)
        finally:
            csv.field_size_limit(usual)
        if cells is None:
            return
        yield cells


def _delimiter(opening: list[str], name: str) -> str:
    """The separator that splits the most opening rows into one number of cells."""

    def agreeing_rows(delimiter: str) -> int:
        texts = (line.replace("\r", " ") + "\n" for line in opening)
        widths = [len(cells) for cells in _with_long_cells(csv.reader(texts, delimiter=delimiter)) if len(cells) > 1]
        return max(map(widths.count, widths), default=0)

    (most, best), (second, other) = sorted(((agreeing_rows(mark), mark) for mark in ",;\t"), reverse=True)[:2]
    if most and most == second:
        raise InputError(f"Both {best!r} and {other!r} could separate the cells of {name}. Quote them, or save as TSV.")
    return best if most else ","


def _cell_pairs(
    rows: Iterator[Row], name: str, columns: list[Column] | None, header: bool | None
) -> Iterator[tuple[str, str]]:
    opening = list(islice(rows, OPENING_ROWS))
    if not opening:
        return
    first, indexes = find_layout(opening, name, columns, header)
    width = len(opening[first - 1][1]) if first else max(len(opening[0][1]), max(indexes) + 1)
    for number, cells in chain(opening[first:], rows):
        # Where other columns follow ours, even a blank extra cell may mean that a sentence was split.
        extra = cells[width:] and (width > max(indexes) + 1 or any(map(str.strip, cells[width:])))
        if len(cells) <= max(indexes) or extra:
            raise InputError(
                f"{name}, line {number}, has {len(cells)} cell(s) where {width} are expected. Look for a missing "
                "separator, a separator or line break inside a sentence, or a title with no header under it."
            )
        yield cells[indexes[0]], cells[indexes[1]]


def _json_pairs(lines: Iterable[str], name: str, columns: list[Column] | None) -> Iterator[tuple[str, str]]:
    for number, line in enumerate(lines, start=1):
        if not line.strip():
            continue
        try:
            record = json.loads(line, strict=False)
        except (ValueError, RecursionError):
            raise InputError(f"{name}, line {number}, is not JSON. Put one whole object on each line.") from None
        fields = dict(_fields(record))
        keys = list(fields)
        # The first record fixes the keys, because later ones may order theirs differently.
        wanted = columns or _default_keys(record, keys, name)
        columns = [keys[c - 1] if isinstance(c, int) and c <= len(keys) else c for c in wanted]
        texts = [fields.get(str(column), fields.get(f"translation.{column}", ...)) for column in columns]
        for column, text in zip(columns, texts, strict=True):
            if not (text is None or (isinstance(text, str) and not re.search("[\ud800-\udfff]", text))):
                raise InputError(
                    f"{name}, line {number}, has no text under {column!r}. Its keys are {keys!r:.200}: "
                    "choose two with --source-column and --target-column."
                )
        yield texts[0] or "", texts[1] or ""


def _default_keys(record: Any, keys: list[str], name: str) -> list[Column]:
    if found := labelled_columns([key.rpartition(".")[2] for key in keys]):
        return [keys[index] for index in found]
    if isinstance(record, dict) and len(keys) > 2:
        raise InputError(f"{name} has the keys {keys!r:.200}. Choose two with --source-column and --target-column.")
    return [1, 2]


def _fields(record: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The leaves of a record, under names such as "translation.en"."""
    if not isinstance(record, dict | list):
        yield prefix.removesuffix("."), record
        return
    for key, value in record.items() if isinstance(record, dict) else enumerate(record, start=1):
        yield from _fields(value, f"{prefix}{fold(str(key))}.")
