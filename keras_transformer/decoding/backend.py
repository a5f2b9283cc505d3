"""The few things that a search needs and `keras.ops` lacks, or does slowly.

This file uses one private name of TensorFlow, `get_enclosing_xla_context`.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import keras
from keras import ops

from keras_transformer.layers.tensors import Tensor

BACKEND = keras.backend.backend()
if BACKEND == "tensorflow":
    import tensorflow as tf

    from keras_transformer.support import tensors
elif BACKEND == "jax":
    import jax

Nest = TypeVar("Nest")


def is_tracing() -> bool:
    """Whether ops are being recorded to run later, so that tensors have no values."""
    if BACKEND == "tensorflow":
        return not tf.executing_eagerly()
    return BACKEND == "jax" and isinstance(jax.lax.neg(0), jax.core.Tracer)


def is_compiling() -> bool:
    """Whether ops are being recorded for XLA, in whose loops no shape may change."""
    if BACKEND == "tensorflow":
        return is_tracing() and tf.__internal__.get_enclosing_xla_context() is not None
    return is_tracing()


@contextmanager
def outside_trace() -> Iterator[None]:
    """Within this, ops run at once, on the variables' own values."""
    if BACKEND == "tensorflow":
        with tf.init_scope():
            yield
    elif is_tracing():
        with jax.ensure_compile_time_eval(), keras.StatelessScope():
            yield
    else:
        yield


def has_accelerator() -> bool:
    if BACKEND == "tensorflow":
        return any(device.device_type != "CPU" for device in tf.config.list_logical_devices())
    if BACKEND == "jax":
        return jax.default_backend() != "cpu"
    return ops.zeros(()).device.type != "cpu"


def map_tensors(function: Callable[..., Tensor], nest: Nest, *others: Nest) -> Nest:
    """`keras.tree.map_structure`, which leaves each None as it is."""
    return keras.tree.map_structure(lambda x, *rest: None if x is None else function(x, *rest), nest, *others)


def gather(x: Tensor, rows: Tensor) -> Tensor:
    """`x[rows]`. On TensorFlow, `ops.take` would add four ops to allow for negative indexes."""
    return tf.gather(x, rows) if BACKEND == "tensorflow" else ops.take(x, rows, axis=0)


def gather_each(x: Tensor, columns: Tensor) -> Tensor:
    """From `[rows, n, ...]`, each row's own `columns` `[rows, k]`."""
    if BACKEND == "tensorflow":
        return tf.gather(x, columns, batch_dims=1)
    rows = ops.expand_dims(ops.arange(x.shape[0], dtype="int32"), 1)
    return x[rows, columns]


def add_to_rows(x: Tensor, row: Tensor, after: Tensor) -> Tensor:
    """`x + row`. TensorFlow adds in place if no other op waits to read `x`, so this runs `after` the one that does."""
    if BACKEND != "tensorflow":
        return x + row
    with tf.control_dependencies([after]):
        return tf.nn.bias_add(x, row)


def branch(condition: Tensor, if_true: Callable[[], Nest], if_false: Callable[[], Nest]) -> Nest:
    """`ops.cond`, whose results may differ in shape unless it is compiled. JAX's would trace both, even eagerly."""
    if is_tracing():
        return ops.cond(condition, if_true, if_false)
    return if_true() if condition else if_false()


def only_if(needed: Tensor, compute: Callable[[], Nest], unchanged: Nest) -> Nest:
    """`compute()`, which must equal `unchanged` where it is not `needed`. A GPU would wait for the host to branch."""
    return compute() if is_compiling() else branch(needed, compute, lambda: unchanged)


def loop(condition: Callable[[Nest], Tensor], body: Callable[[Nest], Nest], first: Nest) -> Nest:
    """A while loop over a nest of tensors. Unless it is compiled, their shapes may change."""
    if not is_tracing():
        current = first
        while condition(current):
            current = body(current)
        return current
    if not is_compiling():
        return tensors.loop(condition, body, first)

    def flat(nest: Nest) -> list[Tensor]:  # a loop cannot carry a None
        return [ops.convert_to_tensor(leaf) for leaf in keras.tree.flatten(nest) if leaf is not None]

    def nested(leaves: Any) -> Nest:
        remaining = iter(leaves)
        return keras.tree.pack_sequence_as(
            first, [None if leaf is None else next(remaining) for leaf in keras.tree.flatten(first)]
        )

    def flat_condition(*leaves: Tensor) -> Tensor:
        return condition(nested(leaves))

    def flat_body(*leaves: Tensor) -> list[Tensor]:
        return flat(body(nested(leaves)))

    return nested(ops.while_loop(flat_condition, flat_body, flat(first)))
