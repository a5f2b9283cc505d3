"""Which keys a query may see. Masks are boolean, and broadcast to `[batch, queries, keys]`."""

from functools import reduce
from typing import Any, NamedTuple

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


class Sight(NamedTuple):
    """Which keys each query may see, in parts that are not yet spread over every pair of them."""

    real: Tensor | None = None  # [batch, keys]
    allowed: Tensor | None = None  # a caller's mask, with or without an axis for the heads
    first: Tensor | None = None  # if causal, the position of the first query
    window: int | None = None  # how far a query sees to either side. The queries are the last of the keys

    def whole(self, queries: Tensor, keys: Tensor) -> Tensor | None:
        """The mask for that many queries and keys, `[batch, 1 or heads, queries, keys]`."""
        causal = None if self.first is None else causal_mask(queries, keys, self.first)
        near = None
        if self.window is not None:
            near = self._near(ops.arange(queries, dtype="int32") + keys - queries, ops.arange(keys, dtype="int32"))
        return all_of(*map(_with_heads, (padding_mask(self.real), self.allowed, causal, near)))

    def part(self, rows: Tensor, columns: Tensor, earlier: Tensor) -> Tensor | None:
        """Those rows and columns of `whole`, where there are `earlier` more keys than queries."""
        masks = [_with_heads(padding_mask(self.real)), _with_heads(self.allowed)]
        for axis, indexes in ((2, rows), (3, columns)):
            masks = [None if mask is None else _broadcast_take(mask, indexes, axis) for mask in masks]
        causal = None if self.first is None else columns <= rows[:, None] + self.first
        return all_of(*masks, causal, None if self.window is None else self._near(rows + earlier, columns))

    def _near(self, query_positions: Tensor, key_positions: Tensor) -> Tensor:
        return ops.abs(key_positions - query_positions[:, None]) <= self.window


def _with_heads(mask: Tensor | None) -> Tensor | None:
    if mask is None or len(mask.shape) == 4:
        return mask
    return ops.expand_dims(mask, 1) if len(mask.shape) == 3 else _with_heads(ops.expand_dims(mask, 0))


def _broadcast_take(mask: Tensor, indexes: Tensor, axis: int) -> Tensor:
    return mask if mask.shape[axis] == 1 else ops.take(mask, ops.minimum(indexes, ops.shape(mask)[axis] - 1), axis=axis)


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


class WithMask(keras.Layer):
    """Gives `[vectors, mask]` or `[vectors]` as one tensor with a Keras mask, which only a layer can set.

    The mask is an input, because older Keras does not hand on one that is passed as `mask=`.
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs, autocast=False)
        self.supports_masking = True

    def call(self, inputs: list[Tensor]) -> Tensor:
        return ops.cast(inputs[0], self.compute_dtype)

    def compute_mask(self, inputs: list[Tensor], previous_mask: list[Tensor | None] | None = None) -> Tensor | None:
        return ops.cast(inputs[1], "bool") if inputs[1:] else first_given(*previous_mask or ())


class _MaskReader(keras.Layer):
    def call(self, x: Tensor, mask: Tensor | None = None) -> list[Tensor]:
        return [] if mask is None else [mask]

    def compute_mask(self, x: Tensor, previous_mask: Tensor | None = None) -> None:
        return None
