"""Wide matrix products by oneDNN, which TensorFlow ships for x86 but leaves off on many processors.

On one thread, TensorFlow's own product loses a third of its speed at widths such as 512 and 2,048. The
switch for oneDNN is read at import and holds for the whole process, so we name its kernel in our graph.
"""

import os
import platform
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import tensorflow as tf
from tensorflow.python.framework import kernels, op_callbacks

KERNEL, LABEL = "_MklMatMul", b"MklNameChangeOp"
NARROWEST = 256  # of a product's fixed sides. Below it TensorFlow's own is as fast.


@contextmanager
def wide_products_by_onednn() -> Iterator[None]:
    """For the ops that this thread traces. A tape still records them as plain products."""
    if not _available():
        yield
        return
    op_callbacks.add_op_callback(_replace)
    try:
        yield
    finally:
        op_callbacks.remove_op_callback(_replace)


def _available() -> bool:
    wanted = platform.machine() in ("x86_64", "AMD64") and os.environ.get("TF_ENABLE_ONEDNN_OPTS") != "0"
    return wanted and any(each.label == LABEL.decode() for each in kernels.get_registered_kernels_for_op(KERNEL).kernel)


def _replace(
    kind: str, inputs: Sequence[Any], _: Any, outputs: Sequence[Any] | None, graph: Any = None, **__: Any
) -> list[tf.Tensor] | None:
    # A debugger's callback may have come first, and left other outputs or none.
    if graph is None or kind != "MatMul" or not outputs or (product := outputs[0].op).type != kind:
        return None
    narrowest = min((side for each in inputs for side in each.shape if side is not None), default=0)
    if narrowest < NARROWEST or outputs[0].dtype != tf.float32:
        return None
    attributes = {name: product.node_def.attr[name] for name in ("T", "transpose_a", "transpose_b")}
    attributes["_kernel"] = tf.compat.v1.AttrValue(s=LABEL)
    return graph.create_op(KERNEL, list(inputs), [tf.float32], attrs=attributes).outputs
