"""When a stage of the pipeline becomes a graph.

Tracing and optimizing t5-small's stages takes as long as translating several sentences op by op. So a process that
may have only one short text to translate, as a command may, lets each stage run eagerly at first.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import keras
import tensorflow as tf

CALL_BYTES = 500  # the least that a call counts for, as most of its cost does not depend on its texts

eager_bytes = 0  # of text, that each stage may take before it is traced. A library call traces at once


class Traced:
    """A function whose first tensor holds texts, as one graph for inputs of every size."""

    def __init__(self, function: Callable[..., Any], *signature: Any) -> None:
        self._function, self._signature, self._bytes = function, signature, 0
        # As a `partial`, it does not count towards TensorFlow's warning of retracing, which goes by the code.
        self.graph = tf.function(partial(function), input_signature=signature, autograph=False)

    def __call__(self, *inputs: Any) -> Any:
        if self._bytes < eager_bytes and tf.executing_eagerly():
            inputs = keras.tree.map_structure_up_to(self._signature, _converted, self._signature, inputs)
            self._bytes += max(CALL_BYTES, int(tf.reduce_sum(tf.strings.length(tf.nest.flatten(inputs)[0]))))
            if self._bytes <= eager_bytes:
                return tf.autograph.experimental.do_not_convert(self._function)(*inputs)
        return self.graph(*inputs)


def _converted(spec: tf.TensorSpec, value: Any) -> tf.Tensor:
    return tf.convert_to_tensor(value, spec.dtype)


def trace_cheaply() -> None:
    """For a process of our own. An error then shows the whole stack."""
    tf.debugging.disable_traceback_filtering()
    keras.config.disable_traceback_filtering()
