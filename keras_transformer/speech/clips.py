"""A table of recordings and their transcripts."""

from pathlib import Path
from typing import NamedTuple

from keras_transformer.data.corpus.columns import Choice
from keras_transformer.data.corpus.options import CorpusOptions
from keras_transformer.data.corpus.tables import BITEXTS, open_table
from keras_transformer.support.errors import InputError
from keras_transformer.support.files import local_path
from keras_transformer.support.lines import clean, plain_name

COLUMNS = "audio", "text"


class Clip(NamedTuple):
    path: Path
    text: str


def read_clips(table: str | None, layout: CorpusOptions) -> list[Clip]:
    """Paths are relative to the table."""
    if table is None or layout.source or layout.target or layout.dataset:
        raise InputError("A speech model needs a --table with the columns audio and text, and no other text.")
    _, read = open_table(local_path(table), _choice(layout), layout.encoding)
    rows = [(audio.strip(), clean(text)) for audio, text in read()]
    if orphan := next((text for audio, text in rows if text and not audio), None):
        raise InputError(f"{table} names no audio file for {orphan!r:.60}. Name one, or remove the row.")
    if not (clips := [Clip(Path(table).parent / audio, text) for audio, text in rows if audio]):
        raise InputError(f"There are no clips in {table}. Check the file.")
    return clips


def lists_clips(layout: CorpusOptions) -> bool:
    """Whether the table has the columns audio and text, and no others were chosen."""
    if layout.table is None or (layout.source_column or COLUMNS[0]).lower() != COLUMNS[0]:
        return False
    if plain_name(layout.table).suffix in (*BITEXTS, ".zip") or not Path(layout.table).is_file():
        return False
    try:
        _, read = open_table(layout.table, _choice(layout), layout.encoding)
        return next(iter(read()), None) is not None
    except (InputError, OSError):  # if it is a fault of the file, reading it as text names that
        return False


def _choice(layout: CorpusOptions) -> Choice:
    return Choice(layout.source_column or COLUMNS[0], layout.target_column or COLUMNS[1], layout.header, layout.sheet)
