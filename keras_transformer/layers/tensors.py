"""Tensors and their shapes, on any back end."""

from typing import Any, TypeAlias

from keras import ops

Tensor: TypeAlias = Any  # each back end has its own class
Shape: TypeAlias = tuple[int | None, ...]


def reshape(x: Tensor, shape: tuple[Tensor, ...]) -> Tensor:
    """`ops.reshape`. One size that is only known at run time becomes -1, which spares a graph the ops that find it."""
    unknown = [size for size in shape if not isinstance(size, int) or size < 1]
    return ops.reshape(x, [-1 if size is unknown[0] else size for size in shape] if len(unknown) == 1 else shape)
