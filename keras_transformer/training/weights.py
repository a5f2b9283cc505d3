"""Copying a model's weights, always by name."""

from collections.abc import Iterable, Iterator, Mapping
from typing import TypeAlias

import keras
import numpy as np

from keras_transformer.layers.names import named_layers, named_weights
from keras_transformer.layers.saving import has_adapters
from keras_transformer.support.errors import InputError
from keras_transformer.training.keras_private import inner, moving_averages

NamedArrays: TypeAlias = Iterable[tuple[str, np.ndarray]]
ADAPTERS = ("lora_kernel_a", "lora_kernel_b")


class MismatchError(InputError):
    """Arrays do not fit the variables that they were meant for."""


def assign_by_name(variables: Mapping[str, keras.Variable], arrays: NamedArrays) -> None:
    """Each variable must get exactly one array, of its own shape. Arrays are taken one at a time."""
    unassigned = dict(variables)
    for name, array in arrays:
        if name not in unassigned:
            raise MismatchError(f"the model has no place for {name}")
        variable = unassigned.pop(name)
        if array.shape != tuple(variable.shape):
            raise MismatchError(f"{name} has the shape {array.shape}, where the model needs {tuple(variable.shape)}")
        variable.assign(array)
    if unassigned:
        raise MismatchError(f"{next(iter(unassigned))} is missing")


def merged_weights(model: keras.Model, instead: Mapping[str, np.ndarray] | None = None) -> NamedArrays:
    """The weights, one at a time, with each LoRA adapter added to its kernel.

    Args:
        instead: Values to take in place of some of the model's own, such as averages.
    """
    layers = named_layers(model)
    weights = named_weights(model)
    quantized = [name for name, layer in layers.items() if layer.quantization_mode]
    if quantized:
        raise InputError(
            f"{quantized[0] or 'The model'} is quantized, and only model.save stores that. Save or export the model "
            "before quantizing it. The CTranslate2 export has an int8 of its own."
        )

    def value(name: str) -> np.ndarray:
        if instead is not None and name in instead:
            return instead[name]
        return weights[name].numpy()

    def merged() -> Iterator[tuple[str, np.ndarray]]:
        for name in weights:
            layer_name, _, weight_name = name.rpartition("/")
            if weight_name == "kernel" and has_adapters(layers[layer_name]):
                layer = layers[layer_name]
                a, b = (value(f"{layer_name}/{adapter}") for adapter in ADAPTERS)
                yield name, value(name) + layer.lora_alpha / layer.lora_rank * (a @ b)
            elif weight_name not in ADAPTERS:
                yield name, value(name)

    return merged()  # a generator of its own, so that the check above is not put off


def copy_weights(source: keras.Model, target: keras.Model, instead: Mapping[str, np.ndarray] | None = None) -> None:
    assign_by_name(named_weights(target), merged_weights(source, instead))


def ema_weights(model: keras.Model) -> dict[str, np.ndarray]:
    """The optimizer's moving average of each trainable weight, if it keeps them."""
    if not inner(model.optimizer).use_ema:
        return {}
    names = [name for name, weight in named_weights(model).items() if weight.trainable]
    return {name: average.numpy() for name, average in zip(names, moving_averages(model.optimizer), strict=True)}
