"""Any file that holds both sides of a corpus. Its name's ending chooses the reader."""

from keras_transformer.data.corpus.catalogues import open_po, open_xliff
from keras_transformer.data.corpus.columns import Choice
from keras_transformer.data.corpus.delimited import open_delimited
from keras_transformer.data.corpus.direction import Opened
from keras_transformer.data.corpus.json_records import open_json
from keras_transformer.data.corpus.opus import open_opus
from keras_transformer.data.corpus.parquet import open_parquet
from keras_transformer.data.corpus.sheets import open_sheet
from keras_transformer.data.corpus.tmx import open_tmx
from keras_transformer.support.files import PathLike
from keras_transformer.support.lines import plain_name

BITEXTS = {
    ".tmx": open_tmx,
    **dict.fromkeys((".xliff", ".xlf", ".sdlxliff", ".mxliff", ".mqxliff"), open_xliff),
    **dict.fromkeys((".po", ".pot"), open_po),
}
READERS = {
    **dict.fromkeys((".csv", ".tsv", ".tab"), open_delimited),
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), open_json),
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), open_sheet),
    **dict.fromkeys((".parquet", ".parquet.gzip", ".parq", ".pq"), open_parquet),
    ".zip": open_opus,
    **BITEXTS,
}


def is_table(path: PathLike) -> bool:
    """By its name alone. A `.txt` file may as well be lines."""
    return plain_name(path).name.endswith(tuple(READERS))


def open_table(path: PathLike, choice: Choice, encoding: str) -> Opened:
    """Reads as much of the file as tells its layout."""
    readers = (reader for ending, reader in READERS.items() if plain_name(path).name.endswith(ending))
    return next(readers, open_delimited)(path, choice, encoding)
