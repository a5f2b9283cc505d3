"""Local paths, and writes that either happen whole or leave the old file alone."""

import errno
import fcntl
import hashlib
import logging
import os
import re
import secrets
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, TypeAlias

from keras_transformer.support.errors import InputError

logger = logging.getLogger(__name__)

PathLike: TypeAlias = str | os.PathLike[str]
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
WRITE_FAILURES = (*NO_ROOM, errno.EROFS, errno.EIO)
_PARTIAL_NAME = re.compile(r"\..+\.[0-9a-f]{8}\.partial|\.partial-\w{8}")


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
    name_start = path.name[:50]  # a whole name may leave no room for more
    partial = path.with_name(f".{name_start}.{secrets.token_hex(4)}.partial")
    with _naming_failures(path), _claimed(partial, _create_file) as descriptor:
        with open(descriptor, "w+b", closefd=False) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)


def write_bytes(path: Path, content: bytes) -> None:
    with atomic_write(path) as file:
        file.write(content)


def sha256_of(path: PathLike) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def locked_folder(folder: Path, *, shared: bool = False) -> Iterator[None]:
    """Waits for other holders. The system frees the lock when this process dies."""
    with _opened(folder) as descriptor:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_SH if shared else fcntl.LOCK_EX)
        except OSError as error:  # some cluster file systems have no locks
            logger.warning(f"{folder} cannot be locked ({error.strerror}), so let nothing else save there meanwhile.")
        yield


@contextmanager
def draft_folder(parent: Path) -> Iterator[Path]:
    """A path in `parent` to fill and then rename. What has not been renamed is removed."""
    parent.mkdir(parents=True, exist_ok=True)
    partial = parent / f".partial-{secrets.token_hex(4)}"
    with _naming_failures(parent), _claimed(partial, _create_folder):
        yield partial / "draft"


def require_empty(folder: Path) -> None:
    _remove_abandoned(folder)
    if folder.exists() and any(folder.iterdir()):
        raise InputError(f"{folder} is not empty. Name a new folder, or remove it first.")


@contextmanager
def _claimed(partial: Path, create: Callable[[Path], int]) -> Iterator[int]:
    """The descriptor of a new file or folder, which is removed at the end. A lock shows that its writer lives."""
    _remove_abandoned(partial.parent)
    with ExitStack() as cleanup:
        while True:
            descriptor = create(partial)
            cleanup.callback(os.close, descriptor)
            with suppress(OSError):  # where there are no locks, nothing is taken for abandoned either
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            if partial.exists():  # or else another writer took it for abandoned before it was locked
                break
        cleanup.callback(_remove, partial)
        yield descriptor


def _create_file(path: Path) -> int:
    return os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666)


def _create_folder(path: Path) -> int:
    path.mkdir(mode=0o700)
    return os.open(path, os.O_RDONLY)


def _remove_abandoned(folder: Path) -> None:
    """Removes the partial files and folders of writers that were killed."""
    for path in folder.glob(".*partial*"):
        if _PARTIAL_NAME.fullmatch(path.name):
            with suppress(OSError), _opened(path) as descriptor:
                fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)  # fails while its writer lives
                _remove(path)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def _opened(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def _naming_failures(destination: Path) -> Iterator[None]:
    """A failed write becomes an `OSError` with the system's own cause, and with a path that the user knows."""
    try:
        yield
    except OSError as error:
        names_no_file = error.filename is None and error.errno in WRITE_FAILURES
        names_a_partial = any(map(_PARTIAL_NAME.fullmatch, Path(str(error.filename)).parts))
        if names_no_file or names_a_partial:
            error.filename = str(destination)
        raise
    except Exception as error:  # TensorFlow and safetensors only quote the system's message, in errors of their own
        for code in WRITE_FAILURES:
            if os.strerror(code) in str(error):
                raise OSError(code, os.strerror(code), str(destination)) from error
        raise
