"""Two columns of a sheet of an Excel or OpenDocument workbook."""

import io
import logging
import re
import zipfile
from typing import Any

from keras_transformer.corpus.columns import Choice, Column, fold
from keras_transformer.corpus.direction import Opened
from keras_transformer.corpus.headers import cell_pairs
from keras_transformer.errors import InputError, listed
from keras_transformer.files import PathLike
from keras_transformer.lines import open_bytes

logger = logging.getLogger(__name__)

# A writer that follows the standard escapes only control characters, and the underscore that starts such a text.
_NEEDLESS_ESCAPE = re.compile(rb"(?<!_x005[Ff])_x00(?!5[Ff]|7[Ff])[2-7A-Fa-f][0-9A-Fa-f]_")
# An error, or a formula that was never calculated. For one of those, XlsxWriter stores 0.
_WITHOUT_RESULT = re.compile(rb' t="e"(?=[^<>]*><)|</f>(?:<v ?/>|<v>0?</v>)?</c>')


class _StoredValue(str):
    """A date, fraction or truth value, which the sheet may show in another way."""


def open_sheet(path: PathLike, choice: Choice) -> Opened:
    """A sheet has about a million rows at most, so its pairs are kept in memory."""
    title, rows = _chosen_sheet(path, choice)
    name = f"{path}, sheet {title!r}"
    direction, found = cell_pairs(
        enumerate((list(map(_text, row)) for row in rows), start=1), name, choice, logger.warning
    )
    pairs = list(found)
    if stored := [text for pair in pairs for text in pair if isinstance(text, _StoredValue)]:
        logger.warning(
            f"{name}, has {len(stored):,} date(s), fraction(s) or truth value(s), which are read as stored and not as "
            f"shown: {listed(stored, 3)}. To keep what is shown, save the sheet as CSV."
        )
    _warn_of_altered_text(path)
    return direction, lambda: pairs


def _warn_of_altered_text(path: PathLike) -> None:
    """openpyxl and XlsxWriter, and so pandas, save some texts as other things. Only the workbook's XML shows it."""
    with open_bytes(path) as file:
        content = io.BytesIO(file.read())
    if not zipfile.is_zipfile(content):
        return
    escapes, formulas = [], 0
    with zipfile.ZipFile(content) as archive:
        for member in filter(re.compile(r"xl/(sharedStrings|worksheets/\w+)\.xml").fullmatch, archive.namelist()):
            xml = archive.read(member)
            escapes += _NEEDLESS_ESCAPE.findall(xml) if b"_x00" in xml else []
            formulas += len(_WITHOUT_RESULT.findall(xml))
    remedy = "If so, save the table as CSV from the program that made it."
    if escapes:
        escape = escapes[0].decode()
        logger.warning(
            f"{path} has {escape}, which is read as {chr(int(escape[2:6], 16))!r}, as in Excel. It may be text that "
            f"openpyxl did not escape. {remedy}"
        )
    if formulas:
        logger.warning(
            f"{path} has {formulas:,} error(s) or formula(s) with no result, which are read as empty or as 0. They may "
            f"be texts such as '#N/A' or '== Title =='. {remedy}"
        )


def _chosen_sheet(path: PathLike, choice: Choice) -> tuple[str, list[list[Any]]]:
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        with open_bytes(path) as file, CalamineWorkbook.from_filelike(file) as book:
            if choice.sheet is not None:
                sheet = book.get_sheet_by_name(_title(choice.sheet, book.sheet_names, path))
                return sheet.name, sheet.to_python(skip_empty_area=False)
            titles = [each.name for each in book.sheets_metadata if each.visible == SheetVisibleEnum.Visible]
            sheets = [book.get_sheet_by_name(title) for title in titles or book.sheet_names]
            sheet, *others = [each for each in sheets if each.width > 1] or sheets[:1]
            if others:
                remedy = "move it to the front" if choice.glossary_for else "give --sheet (sheet= in Python)"
                logger.warning(
                    f"Reading only the sheet {sheet.name!r} of {path}, and not "
                    f"{listed(repr(each.name) for each in others)}. To read another, {remedy}."
                )
            return sheet.name, sheet.to_python(skip_empty_area=False)
    except CalamineError as error:
        raise InputError(
            f"{path} cannot be opened as a workbook ({error}). Save it again as .xlsx, without a password."
        ) from None


def _title(wanted: Column, titles: list[str], path: PathLike) -> str:
    """A name comes before a number, as a sheet may be called "2"."""
    by_number = {str(number): title for number, title in enumerate(titles, start=1)}
    by_name = {} if isinstance(wanted, int) else {fold(title): title for title in titles}
    if (title := (by_number | by_name).get(fold(str(wanted)))) is None:
        raise InputError(f"{path} has no sheet {wanted!r}. Choose from {listed(map(repr, titles))}.")
    return title


def _text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if type(value) in (int, float) and value == int(value):
        return str(int(value))
    return _StoredValue(str(value).upper() if isinstance(value, bool) else value)
