"""Tensors and their shapes, on any back end."""

from typing import Any, TypeAlias

from keras import ops

Tensor: TypeAlias = Any  # each back end has its own class
Shape: TypeAlias = tuple[int | None, ...]


def reshape(x: Tensor, shape: tuple[Tensor, ...]) -> Tensor:
    """`ops.reshape`. One size that is only known at run time becomes -1, which spares a graph the ops that find it."""
    open_axes = [axis for axis, size in enumerate(shape) if not isinstance(size, int)]
    is_empty = any(size == 0 for size in shape if isinstance(size, int))  # -1 would then be ambiguous
    if len(open_axes) != 1 or is_empty:
        return ops.reshape(x, shape)
    return ops.reshape(x, [-1 if axis in open_axes else size for axis, size in enumerate(shape)])
