"""Refusing a workbook that a stray cell makes huge. calamine takes memory for every cell up to the last one in use."""

import io
import re
import zipfile
from collections.abc import Iterable, Iterator

from keras_transformer.support.errors import InputError

MAX_BLANK_CELLS = 4_000_000  # about 130 MB
BLANKS_FOR_EACH_VALUE = 20  # are allowed beyond those
_XLSX_SHEET = re.compile(r"xl/worksheets/[^/]+\.xml")
_XLSX_CELL = re.compile(
    rb"<(?:\w+:)?c\s(?:[^<>]*\s)?r=.([A-Z]+)(\d+)[^<>]*(?<!/)><(?!/)"
)  # not one that has only a style
_ODS_TAG = re.compile(rb"<table:(table|table-row|(?:covered-)?table-cell)(\s[^<>]*)?/?>")


def refuse_far_cells(workbook: bytes, name: str) -> None:
    if not zipfile.is_zipfile(io.BytesIO(workbook)):
        return
    with zipfile.ZipFile(io.BytesIO(workbook)) as archive:
        for member in archive.namelist():
            if _XLSX_SHEET.fullmatch(member):
                _check(_xlsx_places(archive.read(member)), name)
            elif member == "content.xml":
                _check(_ods_places(archive.read(member)), name)


def _check(places: Iterable[tuple[int, int]], name: str) -> None:
    rows = columns = values = 0
    for row, column in places:
        rows, columns, values = max(rows, row), max(columns, column), values + 1
    if rows * columns > MAX_BLANK_CELLS + BLANKS_FOR_EACH_VALUE * values:
        raise InputError(
            f"{name} has only {values:,} cells in use, but a stray one takes a sheet as far as row {rows:,} and column "
            f"{columns:,}. Delete the rows and columns beyond the table, or copy the table into a new workbook."
        )


def _xlsx_places(xml: bytes) -> Iterator[tuple[int, int]]:
    for cell in _XLSX_CELL.finditer(xml):
        column = 0
        for letter in cell[1]:
            column = 26 * column + letter - ord("A") + 1
        yield int(cell[2]), column


def _ods_places(xml: bytes) -> Iterator[tuple[int, int]]:
    """OpenDocument gives no places, but says how often a row or a cell repeats."""
    row = column = 0
    for tag in _ODS_TAG.finditer(xml):
        repeated = re.search(rb"-repeated=.(\d+)", tag[0])
        times = int(repeated[1]) if repeated else 1
        if tag[1] == b"table":
            row = 0
        elif tag[1] == b"table-row":
            row, column = row + times, 0
        else:
            column += times
            if b"value-type" in tag[0]:
                yield row, column
