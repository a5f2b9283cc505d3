"""A translator's weights: an `.npz` file, written and read an array at a time.

Its zip comment describes the model, under the file's checksum. So an edit to `translator.json` that would make the
same weights another model is seen, and seen before anything is allocated.
"""

import json
import logging
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from keras_transformer.layers.names import named_weights
from keras_transformer.model import Transformer
from keras_transformer.storage.migrations import description_from_shapes
from keras_transformer.support.errors import InputError
from keras_transformer.support.files import atomic_write, sha256_of
from keras_transformer.training.adapters import add_adapters
from keras_transformer.training.checkpoints import Checkpoints
from keras_transformer.training.weights import MismatchError, NamedArrays, assign_by_name

logger = logging.getLogger(__name__)

FREE_TO_EDIT = ("dropout", "attention_dropout")


def write(folder: Path, weights: NamedArrays, description: Mapping[str, Any]) -> tuple[str, str]:
    """The new file's name and checksum. The caller holds the folder's lock."""
    unnamed = folder / ".weights.partial"
    with atomic_write(unnamed) as file, zipfile.ZipFile(file, "w") as archive:
        archive.comment = json.dumps(description).encode()
        for name, array in weights:
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
    checksum = sha256_of(unnamed)
    return unnamed.replace(folder / f"weights-{checksum[:12]}.npz").name, checksum


def read(path: Path, description: Mapping[str, Any], build: Callable[[], Transformer]) -> Transformer:
    try:
        with np.load(path, allow_pickle=False) as arrays:
            comment = arrays.zip.comment
            _refuse_edits(description, json.loads(comment) if comment else description_from_shapes(arrays, description))
            model = build()
            assign_by_name(named_weights(model), arrays.items())
    except (zipfile.BadZipFile, KeyError) as error:
        raise MismatchError(f"{path.name} does not hold them ({error})") from None
    return model


def read_checkpoint(
    checkpoints: Checkpoints, description: Mapping[str, Any], build: Callable[[], Transformer]
) -> Transformer:
    """The model of a run that has not ended."""
    if (state := checkpoints.latest_state()) is None:
        raise InputError(f"The run in {checkpoints.folder.parent} has saved no checkpoint yet. Try again later.")
    _refuse_edits(description, state["settings"])
    model = build()
    if rank := state["settings"].get("lora_rank"):
        add_adapters(model, rank)
    path, weights = checkpoints.paths()[-1], named_weights(model)
    assign_by_name(weights, checkpoints.read(path, "weights", weights))
    logger.warning(f"The weights are those of {path}, the last checkpoint so far.")
    return model


def _refuse_edits(described: Mapping[str, Any], saved: Mapping[str, Any]) -> None:
    for name, value in described.items():
        if name not in FREE_TO_EDIT and saved.get(name, value) != value:
            raise MismatchError(f"{name} is {value!r}, but was saved as {saved[name]!r}")
