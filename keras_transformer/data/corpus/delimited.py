"""The rows of a text table: TSV, CSV, or `source ||| target` lines."""

import csv
import logging
import os
import re
from collections.abc import Iterable, Iterator
from functools import cache, partial
from itertools import islice

from keras_transformer.data.corpus.columns import Choice
from keras_transformer.data.corpus.direction import Opened
from keras_transformer.data.corpus.headers import OPENING_ROWS, Row, is_identifier, open_cells
from keras_transformer.support.errors import InputError
from keras_transformer.support.files import PathLike
from keras_transformer.support.lines import MAX_LINE_CHARACTERS, plain_name, read_lines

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
    fits = {mark: _agreeing_rows(opening, name, mark) for mark in (",;\t" if kind == ".csv" else "\t")}
    if sum(BARS in line for line in opening) > max(*fits.values(), sum(bool(line.strip()) for line in opening) / 2):
        return open_cells(lambda: _split(lines(), BARS), name, choice)
    if kind == ".csv":
        fits["|"] = _agreeing_rows(opening, name, "|")
        best, *tied = (mark for mark in fits if fits[mark] == max(fits.values()))
        if fits[best] and tied not in ([], ["|"]):
            raise InputError(f"Both {best!r} and {tied[0]!r} could separate the cells of {name}. Save it as TSV.")
        return open_cells(lambda: _csv_rows(lines(), name, best), name, choice)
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


def _csv_rows(lines: Iterable[str], name: str, delimiter: str, *, strict: bool = True) -> Iterator[Row]:
    texts = (line.removesuffix("\r").replace("\r", " ") + "\n" for line in lines)
    reader = csv.reader(texts, delimiter=delimiter, strict=strict, skipinitialspace=True)
    while True:
        start = reader.line_num + 1
        # The `csv` module has one limit for the whole process, so it is raised only while a row is read.
        usual = csv.field_size_limit(OPENING_ROWS * (MAX_LINE_CHARACTERS + 1))
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error:
            raise InputError(
                f'{name}, line {start}, has a stray quotation mark. In CSV, wrap such a cell in "..." and double '
                "the marks inside it, or save the table as TSV."
            ) from None
        finally:
            csv.field_size_limit(usual)
        if not (start == 1 and "".join(cells).strip() in ("sep=", "sep=;", "sep=,")):  # Excel's hint
            yield start, cells


def _agreeing_rows(opening: list[str], name: str, delimiter: str) -> int:
    """The most rows that a separator splits into one number of cells."""
    widths = [len(cells) for _, cells in _csv_rows(opening, name, delimiter, strict=False) if len(cells) > 1]
    return max(map(widths.count, widths), default=0)
