"""The rows of a text table: TSV, CSV, or `source ||| target` lines."""

import csv
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import chain, islice

from keras_transformer.corpus.headers import OPENING_ROWS, Row, Warn, is_identifier
from keras_transformer.errors import InputError
from keras_transformer.files import PathLike
from keras_transformer.lines import MAX_LINE_CHARACTERS, plain_name, read_lines

TSV, BARS = (".tsv", ".tab", ".txt"), "|||"
_QUOTED_CELL = re.compile(r'"((?:[^"]|"")*)"')
_OPENED_CELL = re.compile(r'"(?:[^"]|"")*+')
# What MySQL, PostgreSQL, R, Spark and Python's csv put after a backslash. "" is a line's end.
_ESCAPES = {"", *"\\0NZbfnrtv\"',;\t"}


def delimited_rows(path: PathLike, encoding: str, warn: Warn) -> Iterator[Row] | None:
    """None if neither the name's ending nor the opening lines tell of a table."""
    kind, lines = plain_name(path).suffix, read_lines(path, encoding, allow_cr=True)
    try:
        opening = list(islice(lines, OPENING_ROWS))
    except InputError:
        if kind in (*TSV, ".csv") or not os.path.isfile(path):
            raise
        return None  # such as a Word file, for which no encoding would help
    lines, barred = chain(opening, lines), sum(BARS in line for line in opening)
    commas = [_agreeing_rows(opening, mark) for mark in ",;"] if barred and kind == ".csv" else []
    if barred > max(*commas, sum("\t" in line for line in opening), sum(bool(line.strip()) for line in opening) / 2):
        return enumerate((line.split(BARS) for line in lines), start=1)
    if kind == ".csv":
        # CSV has no need to escape a line break, so there a "\n" is text.
        lines = _watching_backslashes(lines, {"\\", '"', "N"}, str(path), warn)
        return _csv_rows(lines, str(path), _delimiter(opening, str(path)))
    if kind not in TSV:
        return None
    lines = _watching_backslashes(lines, _ESCAPES, str(path), warn)
    return _tsv_rows(lines, opening, str(path), warn)


def _watching_backslashes(lines: Iterable[str], telling: Collection[str], name: str, warn: Warn) -> Iterator[str]:
    """Such programs double the text's own backslashes, so one that escapes nothing shows that all are text."""
    example, may_be_escaped = "", True
    for number, line in enumerate(lines, start=1):
        if may_be_escaped and "\\" in line:
            followers = re.findall(r"\\(.?)", line.removesuffix("\r"))
            may_be_escaped = _ESCAPES.issuperset(followers)
            example = example or next((f"\\{each} in line {number}" for each in followers if each in telling), "")
        yield line
    if example and may_be_escaped:
        warn(
            f"{name} has backslashes that may be escapes, as MySQL and PostgreSQL write them, such as {example}. They "
            "are read as text. If they are escapes, export the table as standard CSV (in PostgreSQL, COPY ... CSV)."
        )


def _tsv_rows(lines: Iterable[str], opening: list[str], name: str, warn: Warn) -> Iterator[Row]:
    is_wrapping = _wrapping_rule(opening, name, warn)

    def unwrap(cell: str) -> str:
        wrapped = _QUOTED_CELL.fullmatch(cell)
        return wrapped[1].replace('""', '"') if wrapped and is_wrapping(wrapped[1]) else cell

    width, broken, kept, as_excel = 0, 0, 0, True
    for number, line in enumerate(lines, start=1):
        cells = line.removesuffix("\r").split("\t")
        if len(cells) < width and not broken and _OPENED_CELL.fullmatch(cells[-1]):
            broken = number
        if as_excel and "," in line:
            commas = [cell for cell in cells if "," in cell]
            as_excel = all(map(_QUOTED_CELL.fullmatch, commas))
            kept = kept or (number if any(unwrap(cell) == cell for cell in commas) else 0)
        width = max(width, len(cells))
        yield number, list(map(unwrap, cells)) if '"' in line else cells
    if broken:
        warn(f"{name}, line {broken}, seems to break inside a quoted cell, and is read as two rows. Save it as CSV.")
    if kept and as_excel:
        warn(
            f"{name} has quotation marks around each cell with a comma, as in line {kept}, and they are read as text. "
            "If a spreadsheet added them, save the table as CSV."
        )


def _wrapping_rule(opening: list[str], name: str, warn: Warn) -> Callable[[str], bool]:
    """Whether the quotation marks around a text are the writing program's. In TSV they are usually the sentence's."""
    rows = [line.removesuffix("\r").split("\t") for line in opening]
    cells = [cell for row in rows for cell in row if cell]
    if len(opening) > 1 and all(_QUOTED_CELL.fullmatch(cell) or is_identifier(cell) for cell in cells):
        return lambda text: True
    # Excel wraps just the cells that hold a comma or a quotation mark.
    as_excel = all(bool(_QUOTED_CELL.fullmatch(cell)) == bool(re.search(',|""', cell)) for cell in cells)
    commas_wrapped = as_excel and sum("," in line for line in opening) > 1
    if commas_wrapped and any("," in cell and '""' not in cell for cell in cells):
        warn(
            f"{name} has quotation marks around each cell with a comma, as Excel writes it, and they are removed. "
            "If they belong to the sentences, save the table as CSV."
        )
    return lambda text: '""' in text or (commas_wrapped and "," in text)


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
    (most, best), (second, other) = sorted(((_agreeing_rows(opening, mark), mark) for mark in ",;\t"), reverse=True)[:2]
    if _agreeing_rows(opening, "|") > most:
        return "|"
    if most and most == second:
        raise InputError(f"Both {best!r} and {other!r} could separate the cells of {name}. Quote them, or save as TSV.")
    return best if most else ","


def _agreeing_rows(opening: list[str], delimiter: str) -> int:
    texts = (line.replace("\r", " ") + "\n" for line in opening)
    widths = [len(cells) for cells in _with_long_cells(csv.reader(texts, delimiter=delimiter)) if len(cells) > 1]
    return max(map(widths.count, widths), default=0)
