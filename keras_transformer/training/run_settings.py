"""What must stay the same while a run lasts. Each checkpoint holds it."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

import keras

from keras_transformer.layers.names import named_layers
from keras_transformer.layers.subclasses import is_stock
from keras_transformer.support.errors import InputError
from keras_transformer.training.keras_private import inner

DIGESTS = ("corpus", "tokenizer", "validation text", "init_from")  # their values would tell a user nothing


def describe_run(
    model: keras.Model, data: Mapping[str, Any], epoch_batches: int, accumulation_steps: int
) -> dict[str, Any]:
    """The settings under names that a user knows, with values as JSON gives them back."""
    optimizer, config = inner(model.optimizer), getattr(model, "config", None)
    has_config = dataclasses.is_dataclass(type(config))
    own_layers = [layer for layer in named_layers(model).values() if not is_stock(layer)]
    settings = {
        **data,
        "batches in an epoch": epoch_batches,
        "accumulation_steps": accumulation_steps,
        **(dataclasses.asdict(config) if has_config else {}),  # type: ignore[arg-type]
        "set of your own classes": sorted({type(layer).__name__ for layer in own_layers}),
        "precision": model.dtype_policy.name,
        "optimizer": type(optimizer).__name__,
        **optimizer.get_config(),
        "label_smoothing": getattr(model.loss, "label_smoothing", None),
        "name": None,  # the optimizer's, which Keras numbers anew in each process
    }
    if isinstance(schedule := settings["learning_rate"], dict):
        settings["learning_rate"] = [schedule["class_name"], schedule["config"]]
    return json.loads(json.dumps(settings, default=str))


def refuse_changes(saved: Mapping[str, Any], current: Mapping[str, Any], folder: object) -> None:
    for name in saved:
        if name in current and saved[name] != current[name]:
            values = "" if name in DIGESTS else f" from {saved[name]!r} to {current[name]!r}"
            raise InputError(
                f"The {name} changed{values} since the run in {folder} began. Change it back, or use a new folder."
            )
