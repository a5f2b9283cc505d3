"""Type names and argument checks that every layer shares."""

from collections.abc import Collection
from numbers import Integral
from typing import Any, TypeAlias

import keras
from keras import ops

Tensor: TypeAlias = Any  # each back end has its own class
Shape: TypeAlias = tuple[int | None, ...]

register = keras.saving.register_keras_serializable(package="keras_transformer")


def check_sizes(**sizes: int | None) -> None:
    for name, size in sizes.items():
        if size is not None and (not isinstance(size, Integral) or size < 1):
            raise ValueError(f"{name} must be a whole number of at least 1, but is {size!r}.")


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, but is {value!r}.")


def sequence_width(layer: keras.Layer, shape: Shape, d_model: int | None = None) -> int:
    """The last axis of a `[batch, length, width]` input, which must be `d_model` if that is given."""
    name = type(layer).__name__
    if len(shape) != 3 or shape[-1] is None:
        raise ValueError(
            f"{name} takes vectors of shape [batch, length, width], but got {tuple(shape)}. "
            "Turn token ids into vectors with PositionalEmbedding, and reshape images to patches."
        )
    if d_model is not None and shape[-1] != d_model:
        raise ValueError(
            f"{name} has d_model={d_model}, but its input is {shape[-1]} wide. "
            f"Set d_model={shape[-1]}, or put Dense({d_model}) before it."
        )
    return shape[-1]


def reshape(x: Tensor, shape: tuple[Tensor, ...]) -> Tensor:
    """`ops.reshape`. One size that is only known at run time becomes -1, which spares a graph the ops that find it."""
    unknown = [size for size in shape if not isinstance(size, int) or size < 1]
    return ops.reshape(x, [-1 if size is unknown[0] else size for size in shape] if len(unknown) == 1 else shape)


def first_given(*masks: Tensor | None) -> Tensor | None:
    """Keras fills `mask` in a call with one tensor, and `<argument>_mask` in a call with several."""
    return next((mask for mask in masks if mask is not None), None)
