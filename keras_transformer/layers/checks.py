"""Checks of a layer's arguments and inputs, with errors that give the rule, the value and the remedy."""

from collections.abc import Collection
from numbers import Integral

import keras

from keras_transformer.layers.tensors import Shape


def check_sizes(**sizes: int | None) -> None:
    for name, size in sizes.items():
        if size is not None and (not isinstance(size, Integral) or size < 1):
            raise ValueError(f"{name} must be a whole number of at least 1, but is {size!r}.")


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, but is {value!r}.")


def check_not_ragged(layer: keras.Layer, *inputs: object) -> None:
    if any(getattr(x, "ragged_rank", 0) for x in inputs):
        raise ValueError(
            f"{type(layer).__name__} takes rows of one length, but got a ragged tensor. Pad ids with "
            "ids.to_tensor(pad_id). Pad vectors with x.to_tensor(), and pass mask=tf.sequence_mask(x.row_lengths())."
        )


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
