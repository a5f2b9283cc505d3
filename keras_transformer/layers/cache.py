"""The keys and values that decoding keeps from step to step: in a cache that grows, or in one of a fixed size."""

from typing import NamedTuple, TypeAlias

from keras import ops

from keras_transformer.layers.tensors import Tensor


class KeyValues(NamedTuple):
    """Projected keys and values, each `[batch, heads, length, dim]`. As a cache, it grows at each step."""

    keys: Tensor
    values: Tensor

    @property
    def length(self) -> Tensor:
        """How many positions it holds."""
        return ops.shape(self.keys)[2]

    def extended(self, new: "KeyValues", window: int | None = None) -> "KeyValues":
        """With `new` at its end. Of the earlier positions, only the last `window` stay."""
        keys, values = self
        if window is not None:
            keys, values = keys[:, :, -window:], values[:, :, -window:]
        return KeyValues(ops.concatenate([keys, new.keys], axis=2), ops.concatenate([values, new.values], axis=2))

    def with_size(self, size: int) -> "FixedCache":
        """The same positions, in a cache that has room for `size` in all."""
        room = ((0, 0), (0, 0), (0, size - self.length), (0, 0))
        return FixedCache(ops.pad(self.keys, room), ops.pad(self.values, room), ops.cast(self.length, "int32"))


class FixedCache(NamedTuple):
    """A cache whose shape never changes, as XLA needs. Each step writes at the next free position.

    Attributes:
        keys: `[batch, heads, size, dim]`.
        values: `[batch, heads, size, dim]`.
        length: A scalar: how many positions are written. It must not pass the size.
    """

    keys: Tensor
    values: Tensor
    length: Tensor

    def extended(self, new: KeyValues, window: int | None = None) -> "FixedCache":
        """With `new` after what is written. Nothing is dropped, so a `window` is left to the mask."""
        corner = (0, 0, self.length, 0)
        keys = ops.slice_update(self.keys, corner, new.keys)
        values = ops.slice_update(self.values, corner, new.values)
        return FixedCache(keys, values, self.length + new.length)


Cache: TypeAlias = KeyValues | FixedCache
