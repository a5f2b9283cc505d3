"""Models for CTranslate2, converted once and kept in the user's cache. A translator's own folder is never written."""

import hashlib
import logging
import os
import shutil
import tempfile
import weakref
from pathlib import Path
from typing import Any

from keras_transformer import __version__
from keras_transformer.export.ctranslate2 import import_ctranslate2, write_ctranslate2
from keras_transformer.files import locked_folder, sha256_of, write_bytes
from keras_transformer.lanes import decoding_lanes
from keras_transformer.training.weights import merged_weights
from keras_transformer.translation.graph import TextGraph

logger = logging.getLogger(__name__)

SEAL = "sha256"  # of an entry's other files. It is written last, so an entry without it is not whole
_loaded = weakref.WeakValueDictionary[Path, Any]()  # one copy in memory serves every set of options


def open_converted(graph: TextGraph, quantization: str, positions: int) -> Any:
    """A `ctranslate2.Translator` with the weights that the graph's model has now."""
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "keras_transformer", "ctranslate2")
    entry = root / _key(graph, quantization, positions)

    def convert(folder: Path) -> None:
        write_ctranslate2(graph, folder, quantization, positions)

    def load(folder: Path) -> Any:
        # A small model's products are too small to share between threads, so each lane gets a worker with one.
        lanes = decoding_lanes(graph.models[0].config.d_model)
        threads = {"inter_threads": lanes, "intra_threads": 1} if lanes > 1 else {}
        return _loaded.setdefault(entry, import_ctranslate2().Translator(str(folder), **threads))

    if (engine := _loaded.get(entry)) is not None:
        return engine
    try:
        if not _is_whole(entry):
            root.mkdir(mode=0o700, parents=True, exist_ok=True)  # the weights may be private
            with locked_folder(root):
                if not _is_whole(entry):  # or another process made it while this one waited
                    for leftover in (*root.glob(entry.name), *root.glob(".partial-*")):
                        shutil.rmtree(leftover)
                    logger.info(f"Converting the model for CTranslate2, once, into {entry}.")
                    convert(entry)
                    write_bytes(entry / SEAL, _checksum(entry))
    except OSError as error:
        logger.warning(
            f"{root} cannot be written ({error.strerror}), so each run converts the model again. "
            "Set XDG_CACHE_HOME to a folder that can."
        )
        with tempfile.TemporaryDirectory() as scratch:
            convert(Path(scratch, "model"))
            return load(Path(scratch, "model"))
    return load(entry)


def _key(graph: TextGraph, quantization: str, positions: int) -> str:
    (model,), versions = graph.models, (__version__, import_ctranslate2().__version__)
    digest = hashlib.sha256(repr((versions, model.config, positions)).encode())
    digest.update(graph.tokenizer.identity + graph.target_tokenizer.identity)
    for _, array in merged_weights(model):
        digest.update(array.tobytes())
    return f"{digest.hexdigest()[:24]}-{quantization}"


def _is_whole(entry: Path) -> bool:
    """The engine would load some damaged entries, such as one without its config, and translate wrongly."""
    return (entry / SEAL).is_file() and (entry / SEAL).read_bytes() == _checksum(entry)


def _checksum(entry: Path) -> bytes:
    return " ".join(map(sha256_of, sorted(entry.glob("*.*")))).encode()
