"""Two columns of a sheet of an Excel or OpenDocument workbook."""

import io
import logging
import zipfile
import zlib
from typing import Any

from keras_transformer.data.corpus.columns import Choice, fold
from keras_transformer.data.corpus.direction import Opened
from keras_transformer.data.corpus.headers import open_cells
from keras_transformer.data.corpus.sheet_size import refuse_far_cells
from keras_transformer.support.errors import InputError, listed
from keras_transformer.support.files import PathLike
from keras_transformer.support.lines import open_bytes

logger = logging.getLogger(__name__)


class _StoredValue(str):
    """A date, fraction or truth value, which the sheet may show in another way."""


def open_sheet(path: PathLike, choice: Choice, encoding: str) -> Opened:
    """A sheet has about a million rows at most, so its pairs are kept in memory."""
    title, rows = _chosen_sheet(path, choice)
    name = f"{path}, sheet {title!r}"
    direction, read = open_cells(lambda: enumerate((list(map(_text, row)) for row in rows), start=1), name, choice)
    pairs = list(read())
    if stored := [text for pair in pairs for text in pair if isinstance(text, _StoredValue)]:
        logger.warning(
            f"{name}, has {len(stored):,} date(s), fraction(s) or truth value(s), which are read as stored and not as "
            f"shown: {listed(stored, 3)}. To keep what is shown, save the sheet as CSV."
        )
    return direction, lambda: pairs


def _chosen_sheet(path: PathLike, choice: Choice) -> tuple[str, list[list[Any]]]:
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    with open_bytes(path) as file:
        content = file.read()
    try:
        refuse_far_cells(content, str(path))
        with CalamineWorkbook.from_filelike(io.BytesIO(content)) as book:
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
    except (CalamineError, zipfile.BadZipFile, zlib.error, RuntimeError) as error:
        remedy = "Save it without a password" if "password" in str(error) else "Save it again as .xlsx, or as CSV"
        raise InputError(f"{path} cannot be opened as a workbook ({error}). {remedy}.") from None


def _title(wanted: str | int, titles: list[str], path: PathLike) -> str:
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
