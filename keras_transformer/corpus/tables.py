"""Any file that holds both sides of a corpus. Its name's ending chooses the reader."""

import logging
from collections.abc import Iterator
from functools import cache

from keras_transformer.corpus.catalogues import read_po, read_xliff
from keras_transformer.corpus.columns import Choice
from keras_transformer.corpus.delimited import delimited_rows
from keras_transformer.corpus.direction import Direction, Opened
from keras_transformer.corpus.headers import Warn, cell_pairs
from keras_transformer.corpus.json_records import json_pairs
from keras_transformer.corpus.opus import open_opus
from keras_transformer.corpus.parquet import open_parquet
from keras_transformer.corpus.sheets import open_sheet
from keras_transformer.corpus.tmx import read_tmx
from keras_transformer.errors import InputError
from keras_transformer.files import PathLike
from keras_transformer.lines import plain_name

logger = logging.getLogger(__name__)

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
PARQUET = (".parquet", ".parquet.gzip", ".parq", ".pq")
JSON = (".json", ".jsonl", ".ndjson")
BITEXTS = {
    ".tmx": read_tmx,
    **dict.fromkeys((".xliff", ".xlf", ".sdlxliff", ".mxliff", ".mqxliff"), read_xliff),
    **dict.fromkeys((".po", ".pot"), read_po),
}


def is_table(path: PathLike) -> bool:
    """By its name alone. A `.txt` file may as well be lines."""
    return plain_name(path).name.endswith((*BITEXTS, *WORKBOOKS, *PARQUET, *JSON, ".zip", ".csv", ".tsv", ".tab"))


def open_table(path: PathLike, choice: Choice, encoding: str) -> Opened:
    """Reads as much of the file as tells its layout."""
    name = plain_name(path)
    if name.suffix in BITEXTS:
        # Only a memory may have more than two languages, among which a glossary's translator chooses.
        source, target = (name.suffix == ".tmx" and choice.glossary_for) or (choice.source, choice.target)
        bitext = BITEXTS[name.suffix](path, source, target, encoding)
        return bitext.direction, lambda: bitext
    if name.suffix in WORKBOOKS:
        return open_sheet(path, choice)
    if name.name.endswith(PARQUET):
        return open_parquet(path, choice)
    if name.suffix == ".zip":
        return open_opus(path, choice, encoding)
    read = json_pairs if name.suffix in JSON else _delimited_pairs
    warn = cache(logger.warning)  # once, however often the file is read
    return read(path, choice, encoding, warn)[0], lambda: read(path, choice, encoding, warn)[1]


def _delimited_pairs(
    path: PathLike, choice: Choice, encoding: str, warn: Warn
) -> tuple[Direction, Iterator[tuple[str, str]]]:
    if (rows := delimited_rows(path, encoding, warn)) is None:
        raise InputError(
            f"{path} does not end in .tsv, .csv, .json, .jsonl, .parquet, .xlsx, .tmx, .xliff, .po or .zip, and has no "
            "'source ||| target' lines. Save it as one of these, or rename it."
        )
    return cell_pairs(rows, str(path), choice, warn)
