"""Models for other runtimes, converted once and kept in the user's cache. A translator's folder is never written."""

import hashlib
import logging
import os
import shutil
import tempfile
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

from keras_transformer import __version__
from keras_transformer.support.files import locked_folder, sha256_of, write_bytes

logger = logging.getLogger(__name__)

SEAL = "sha256"  # of an entry's other files. It is written last, so an entry without it is not whole
_loaded = weakref.WeakValueDictionary[Path, Any]()  # one copy in memory serves every set of options


def open_converted(
    runtime: str, quantization: str, made_of: object, convert: Callable[[Path], object], load: Callable[[Path], Any]
) -> Any:
    """`load` of the folder that `convert` writes. The text of `made_of` must tell all that its content depends on."""
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "keras_transformer", runtime)
    entry = root / f"{hashlib.sha256(repr((__version__, made_of)).encode()).hexdigest()[:24]}-{quantization}"
    if (engine := _loaded.get(entry)) is not None:
        return engine
    try:
        if not _is_whole(entry):
            root.mkdir(mode=0o700, parents=True, exist_ok=True)  # the weights may be private
            with locked_folder(root):
                if not _is_whole(entry):  # another process may have made it while this one waited
                    for leftover in (*root.glob(entry.name), *root.glob(".partial-*")):
                        shutil.rmtree(leftover)
                    logger.info(f"Converting the model for the engine, once, into {entry}.")
                    convert(entry)
                    write_bytes(entry / SEAL, _checksum(entry))
    except OSError as error:
        logger.warning(
            f"{root} cannot be written ({error.strerror}), so each run converts the model again. "
            "Set XDG_CACHE_HOME to a folder that can."
        )
        return _loaded.setdefault(entry, open_uncached(convert, load))
    return _loaded.setdefault(entry, load(entry))


def open_uncached(convert: Callable[[Path], object], load: Callable[[Path], Any]) -> Any:
    with tempfile.TemporaryDirectory() as scratch:
        convert(Path(scratch, "model"))
        return load(Path(scratch, "model"))


def _is_whole(entry: Path) -> bool:
    """The engine would load some damaged entries, such as one without its config, and translate wrongly."""
    return (entry / SEAL).is_file() and (entry / SEAL).read_bytes() == _checksum(entry)


def _checksum(entry: Path) -> bytes:
    return " ".join(map(sha256_of, sorted(entry.glob("*.*")))).encode()
