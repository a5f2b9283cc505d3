"""The rows of a text table: TSV, CSV, or `source ||| target` lines."""

import csv
import logging
import os
import re
from collections.abc import Iterable, Iterator
from functools import cache, partial
from itertools import islice

from keras_transformer.corpus.columns import Choice
from keras_transformer.corpus.direction import Opened
from keras_transformer.corpus.headers import OPENING_ROWS, Row, is_identifier, open_cells
from keras_transformer.errors import InputError
from keras_transformer.files import PathLike
from keras_transformer.lines import MAX_LINE_CHARACTERS, plain_name, read_lines

logger = logging.getLogger(__name__)

TSV, BARS = (".tsv", ".tab", ".txt"), "|||"
_QUOTED_CELL = re.compile(r'"((?:[^"]|"")*+)"')


def open_delimited(path: PathLike, choice: Choice, encoding: str) -> Opened:
    name, kind, lines = str(path), plain_name(path).suffix, partial(read_lines, path, encoding, allow_cr=True)
    try:
        opening = list(islice(lines(), OPENING_ROWS))
    except InputError:
        if kind in (*TSV, ".csv") or not os.path.isfile(path):
            raise
        opening = []  # such as a Word file, for which no encoding would help
    barred = sum(BARS in line for line in opening)
    others = [_agreeing_rows(opening, mark) for mark in (",;\t" if kind == ".csv" else "\t")]
    if barred > max(*others, sum(bool(line.strip()) for line in opening) / 2):
        return open_cells(lambda: _split(lines(), BARS), name, choice)
    if kind == ".csv":
        return open_cells(lambda: _csv_rows(lines(), name, _delimiter(opening, name)), name, choice)
    if kind not in TSV:
        raise InputError(
            f"{path} does not end in .tsv, .csv, .json, .jsonl, .parquet, .xlsx, .tmx, .xliff, .po or .zip, and has no "
            "'source ||| target' lines. Save it as one of these, or rename it."
        )

    @cache
    def quotes_all_with(mark: str) -> bool:
        cells = (cell for _, row in _split(lines(), "\t") for cell in row if cell and mark in cell)
        is_rule = all(_QUOTED_CELL.fullmatch(cell) or is_identifier(cell) for cell in cells)
        if is_rule and mark and not quotes_all_with(""):
            logger.warning(f"Removing the quotation marks that Excel puts around commas in {name}. CSV can keep them.")
        return is_rule

    def unquoted(cell: str) -> str:
        """In TSV, quotation marks are the sentence's, unless a program has put them around every such cell."""
        quoted = _QUOTED_CELL.fullmatch(cell)
        is_added = quoted and ('""' in quoted[1] or quotes_all_with("," if "," in cell else ""))
        return cell[1:-1].replace('""', '"') if is_added else cell

    return open_cells(lambda: ((n, list(map(unquoted, cells))) for n, cells in _split(lines(), "\t")), name, choice)


def _split(lines: Iterable[str], separator: str) -> Iterator[Row]:
    return enumerate((line.removesuffix("\r").split(separator) for line in lines), start=1)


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
