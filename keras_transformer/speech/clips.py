"""A table of recordings and their transcripts."""

import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from keras_transformer.data.corpus.columns import Choice
from keras_transformer.data.corpus.headers import OPENING_ROWS
from keras_transformer.data.corpus.options import CorpusOptions
from keras_transformer.data.corpus.tables import BITEXTS, open_table
from keras_transformer.support.errors import InputError
from keras_transformer.support.files import local_path
from keras_transformer.support.lines import clean, plain_name

COLUMNS = "audio", "text"
COMMON_VOICE_COLUMNS = "path", "sentence"
_RECORDING = re.compile(r".+\.(wav|flac|mp3|ogg|oga|opus|m4a|aac|aiff?|wma|amr|au|caf|sph|webm|mp4|mkv|mov)", re.I)


class Clip(NamedTuple):
    path: Path
    text: str


def read_clips(table: str | None, layout: CorpusOptions) -> list[Clip]:
    """Paths are relative to the table."""
    if table is None or layout.source or layout.target or layout.dataset:
        raise InputError("A speech model needs a --table with the columns audio and text, and no other text.")
    choice = _choice(layout, COLUMNS)
    common_voice = _choice(layout, COMMON_VOICE_COLUMNS)
    if not _first_rows(table, choice, layout) and _first_rows(table, common_voice, layout):
        choice = common_voice
    _, read = open_table(local_path(table), choice, layout.encoding)
    rows = [(audio.strip(), clean(text)) for audio, text in read()]
    if orphan := next((text for audio, text in rows if text and not audio), None):
        raise InputError(f"{table} names no audio file for {orphan!r:.60}. Name one, or remove the row.")
    if not (clips := [Clip(Path(table).parent / audio, text) for audio, text in rows if audio]):
        raise InputError(f"There are no clips in {table}. Check the file.")
    return clips


def lists_clips(layout: CorpusOptions) -> bool:
    """Whether the table has the columns audio and text, or a text model would be trained on names of recordings."""
    table = layout.table
    if table is None or plain_name(table).suffix in (*BITEXTS, ".zip") or not Path(table).is_file():
        return False
    may_be_audio = (layout.source_column or COLUMNS[0]).lower() == COLUMNS[0]
    if may_be_audio and _first_rows(table, _choice(layout, COLUMNS), layout):
        return True
    as_text = Choice(layout.source_column, layout.target_column, layout.header, layout.sheet)
    for choice in (as_text, as_text._replace(header=True), _choice(layout, COMMON_VOICE_COLUMNS)):
        if rows := _first_rows(table, choice, layout):
            return any(map(_names_recordings, zip(*rows, strict=True)))
    return False


def _names_recordings(column: Sequence[str]) -> bool:
    return 2 * sum(bool(_RECORDING.fullmatch(cell.strip())) for cell in column) >= len(column)


def _first_rows(table: str, choice: Choice, layout: CorpusOptions) -> list[tuple[str, str]]:
    """Those before any fault. Reading the whole table later names the fault, and gives any warnings."""
    rows: list[tuple[str, str]] = []
    with suppress(InputError, OSError), _without_warnings():
        _, read = open_table(table, choice, layout.encoding)
        rows.extend(islice(read(), OPENING_ROWS))
    return rows


@contextmanager
def _without_warnings() -> Iterator[None]:
    readers = logging.getLogger("keras_transformer.data.corpus")
    level = readers.level
    readers.setLevel(logging.ERROR)
    try:
        yield
    finally:
        readers.setLevel(level)


def _choice(layout: CorpusOptions, columns: tuple[str, str]) -> Choice:
    return Choice(layout.source_column or columns[0], layout.target_column or columns[1], layout.header, layout.sheet)
