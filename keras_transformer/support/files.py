"""Local paths, and writes that either happen whole or leave the old file alone."""

import errno
import fcntl
import hashlib
import logging
import os
import re
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TypeAlias

from keras_transformer.support.errors import InputError

logger = logging.getLogger(__name__)

PathLike: TypeAlias = str | os.PathLike[str]
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def local_path(path: PathLike) -> Path:
    """Refuses a URL, which `Path` would take for a local folder such as "gs:". Buckets cannot lock or rename."""
    if re.match(r"[A-Za-z][A-Za-z0-9+.-]+:/", os.fspath(path)):
        raise InputError(
            f"{re.sub(':/+', '://', os.fspath(path), count=1)} is a URL, but only local paths work. "
            "Use a local or mounted folder, and copy the files."
        )
    return Path(path)


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Write beside `path`, and rename when all is on disk. Of two writers at once, the later one wins whole."""
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        with partial.open("w+b") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        if error.filename in (None, str(partial)):  # a full disk's error names no file
            error.filename = str(path)
        raise
    finally:
        partial.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    with atomic_write(path) as file:
        file.write(content)


def sha256_of(path: PathLike) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def locked_folder(folder: Path, *, shared: bool = False) -> Iterator[None]:
    """Waits for other holders. The system frees the lock when this process dies."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_SH if shared else fcntl.LOCK_EX)
        except OSError as error:  # some cluster file systems have no locks
            logger.warning(f"{folder} cannot be locked ({error.strerror}), so let nothing else save there meanwhile.")
        yield
    finally:
        os.close(descriptor)


@contextmanager
def draft_folder(parent: Path) -> Iterator[Path]:
    """A path in `parent` to fill and then rename. What has not been renamed is removed."""
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=parent) as staging:
        yield Path(staging, "draft")


def require_empty(folder: Path) -> None:
    if folder.exists() and any(folder.iterdir()):
        raise InputError(f"{folder} is not empty. Name a new folder, or remove it first.")
