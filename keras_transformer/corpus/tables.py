"""Any file that holds both sides of a corpus. Its name's ending chooses the reader."""

from keras_transformer.corpus.catalogues import read_po, read_xliff
from keras_transformer.corpus.columns import Choice
from keras_transformer.corpus.delimited import open_delimited
from keras_transformer.corpus.direction import Opened
from keras_transformer.corpus.json_records import open_json
from keras_transformer.corpus.opus import open_opus
from keras_transformer.corpus.parquet import open_parquet
from keras_transformer.corpus.sheets import open_sheet
from keras_transformer.corpus.tmx import read_tmx
from keras_transformer.files import PathLike
from keras_transformer.lines import plain_name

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
    return (open_json if name.suffix in JSON else open_delimited)(path, choice, encoding)
