"""A store that is kept between runs, as one file: its rows, then JSON, the JSON's length, and a SHA-256 of all that."""

import hashlib
import json
import logging
import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from keras_transformer.data.batching.store import Contents, PairStore
from keras_transformer.support.files import atomic_write

logger = logging.getLogger(__name__)

FORMAT_VERSION = 2  # raise it also when the same files come to be read as other pairs
LENGTH_BYTES, CHECKSUM_BYTES = 8, 32


def keep(path: Path, store: PairStore, key: str, notes: Any) -> None:
    """`key` stands for all that the store was made from. `notes` are any JSON."""
    head = {"format_version": FORMAT_VERSION, "key": key, "contents": vars(store.contents), "notes": notes}
    text, checksum = json.dumps(head).encode(), hashlib.sha256()
    for left_by_a_kill in path.parent.glob(f".{path.name}.*.partial"):
        left_by_a_kill.unlink()
    with atomic_write(path) as file:
        for parts in (_parts(store.file, store.size), [text, len(text).to_bytes(LENGTH_BYTES)]):
            for part in parts:
                file.write(part)
                checksum.update(part)
        file.write(checksum.digest())


def kept(path: Path, key: str) -> tuple[PairStore, Any] | None:
    """The store and its notes, if the file is whole and has that key."""
    if not path.is_file():
        return None
    file = path.open("rb")  # it stays open, so the rows that were checked are the ones read
    if (head := _checked_head(file)) is None:
        logger.warning(f"{path} is damaged, so the corpus is read again.")
    elif (head["format_version"], head["key"]) == (FORMAT_VERSION, key):
        return PairStore(file, Contents(**head["contents"])), head["notes"]
    else:
        logger.info(f"{path} was made from other files or settings, so the corpus is read again.")
    file.close()
    return None


def _checked_head(file: IO[bytes]) -> dict[str, Any] | None:
    end, checksum = file.seek(0, os.SEEK_END) - CHECKSUM_BYTES, hashlib.sha256()
    for part in _parts(file, end):
        checksum.update(part)
    if end < LENGTH_BYTES or os.pread(file.fileno(), CHECKSUM_BYTES, end) != checksum.digest():
        return None
    length = int.from_bytes(os.pread(file.fileno(), LENGTH_BYTES, end - LENGTH_BYTES))
    return json.loads(os.pread(file.fileno(), length, end - LENGTH_BYTES - length))


def _parts(file: IO[bytes], end: int, size: int = 2**20) -> Iterator[bytes]:
    return (os.pread(file.fileno(), min(size, end - start), start) for start in range(0, end, size))
