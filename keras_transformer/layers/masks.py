"""Which keys a query may see. Masks are boolean, and broadcast to `[batch, queries, keys]`."""

from functools import reduce

import keras
from keras import ops

from keras_transformer.layers.tensors import Tensor


def padding_mask(real: Tensor | None) -> Tensor | None:
    """`[batch, keys]` to `[batch, 1, keys]`: every query sees the same real keys."""
    return None if real is None else ops.expand_dims(real, 1)


def causal_mask(queries: Tensor, keys: Tensor, start: Tensor = 0) -> Tensor:
    """`[1, queries, keys]`: a query sees its own position and earlier ones. The first stands at `start`."""
    query_positions = ops.arange(queries, dtype="int32") + start
    return (ops.arange(keys, dtype="int32")[None, :] <= query_positions[:, None])[None]


def all_of(*masks: Tensor | None) -> Tensor | None:
    """What every given mask allows."""
    given = [ops.cast(mask, "bool") for mask in masks if mask is not None]
    return reduce(ops.logical_and, given) if given else None


def first_given(*masks: Tensor | None) -> Tensor | None:
    """Keras fills `mask` in a call with one tensor, and `<argument>_mask` in a call with several."""
    return next((mask for mask in masks if mask is not None), None)


def mask_of(x: Tensor) -> Tensor | None:
    """The Keras mask that `x` carries. Keras tells it only to a layer."""
    return first_given(*_MaskReader(autocast=False, name="mask_reader")(x))


class _MaskReader(keras.Layer):
    def call(self, x: Tensor, mask: Tensor | None = None) -> list[Tensor]:
        return [] if mask is None else [mask]

    def compute_mask(self, x: Tensor, previous_mask: Tensor | None = None) -> None:
        return None
