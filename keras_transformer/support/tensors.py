"""Small steps on TensorFlow's tensors, for the graphs that handle text and sound."""

from collections.abc import Callable
from typing import Any, TypeVar

import tensorflow as tf

Nest = TypeVar("Nest")


def loop(condition: Callable[[Nest], tf.Tensor], body: Callable[[Nest], Nest], first: Nest) -> Nest:
    """`tf.while_loop` over one nest. Every axis may change, but for a last one that starts longer than 1."""

    def flat(nest: Nest) -> list[tf.Tensor]:  # the loop cannot carry a None
        return [tf.convert_to_tensor(leaf) for leaf in tf.nest.flatten(nest) if leaf is not None]

    def nested(leaves: Any) -> Nest:
        remaining = iter(leaves)
        return tf.nest.map_structure(lambda leaf: None if leaf is None else next(remaining), first)

    first_leaves = flat(first)
    last_leaves = tf.while_loop(
        lambda *leaves: condition(nested(leaves)),
        lambda *leaves: flat(body(nested(leaves))),
        first_leaves,
        shape_invariants=[_shape_in_loop(leaf) for leaf in first_leaves],
    )
    return nested(last_leaves)


def with_rows(tensor: tf.Tensor, rows: tf.Tensor, new: tf.Tensor) -> tf.Tensor:
    """`tensor` with those rows replaced. Booleans go as floats, for TensorFlow cannot scatter them on a GPU."""
    if tensor.dtype == tf.bool:
        return with_rows(tf.cast(tensor, tf.float32), rows, tf.cast(new, tf.float32)) > 0
    return tf.tensor_scatter_nd_update(tensor, rows[:, None], new)


def pad_last(tensor: tf.Tensor, width: tf.Tensor) -> tf.Tensor:
    """With zeros after the end of its last axis, up to `width`."""
    return tf.pad(tensor, [[0, 0]] * (tensor.shape.rank - 1) + [[0, width - tf.shape(tensor)[-1]]])


def _shape_in_loop(x: tf.Tensor) -> tf.TensorShape:
    shape: list[int | None] = [None] * x.shape.rank
    if x.shape.rank > 1 and (x.shape[-1] or 0) > 1:  # a width, which layers need to know
        shape[-1] = x.shape[-1]
    return tf.TensorShape(shape)
