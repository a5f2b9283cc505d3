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


class MaskSpec(NamedTuple):
    """Which keys each query may see, in parts that are not yet spread over every pair of them."""

    real_keys: Tensor | None = None  # [batch, keys]: false for padding
    attention_mask: Tensor | None = None  # a caller's, with or without an axis for the heads
    causal_start: Tensor | None = None  # if causal, the last key that the first query sees
    window: int | None = None  # how far a query sees to either side
    query_start: Tensor = 0  # the key at which the first query stands, for the window

    def whole(self, queries: Tensor, keys: Tensor) -> Tensor | None:
        """The mask for that many queries and keys, `[batch, 1 or heads, queries, keys]`."""
        by_position = None
        if self.causal_start is not None or self.window is not None:
            by_position = self._by_position(ops.arange(queries, dtype="int32"), ops.arange(keys, dtype="int32"))
        return all_of(*self._given_masks(), _with_heads(by_position))

    def block(self, rows: Tensor, columns: Tensor) -> Tensor | None:
        """Those rows and columns of `whole`."""
        masks = [_broadcast_take(_broadcast_take(mask, rows, 2), columns, 3) for mask in self._given_masks()]
        return all_of(*masks, self._by_position(rows, columns))

    def _given_masks(self) -> list[Tensor]:
        masks = padding_mask(self.real_keys), self.attention_mask
        return [_with_heads(mask) for mask in masks if mask is not None]

    def _by_position(self, rows: Tensor, columns: Tensor) -> Tensor | None:
        rows = ops.expand_dims(rows, 1)
        earlier = None if self.causal_start is None else columns <= rows + self.causal_start
        near = None if self.window is None else ops.abs(columns - rows - self.query_start) <= self.window
        return all_of(earlier, near)


def _with_heads(mask: Tensor | None) -> Tensor | None:
    if mask is None or len(mask.shape) == 4:
        return mask
    if len(mask.shape) == 3:
        return ops.expand_dims(mask, 1)
    return _with_heads(ops.expand_dims(mask, 0))


def _broadcast_take(mask: Tensor, indexes: Tensor, axis: int) -> Tensor:
    if mask.shape[axis] == 1:
        return mask
    last = ops.shape(mask)[axis] - 1
    return ops.take(mask, ops.minimum(indexes, last), axis=axis)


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
        if len(inputs) == 2:
            return ops.cast(inputs[1], "bool")
        return None if previous_mask is None else previous_mask[0]


class _MaskReader(keras.Layer):
    def call(self, x: Tensor, mask: Tensor | None = None) -> list[Tensor]:
        return [] if mask is None else [mask]

    def compute_mask(self, x: Tensor, previous_mask: Tensor | None = None) -> None:
        return None
