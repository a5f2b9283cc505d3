"""Two calls of one function at once on a CPU, each on its own share of the cores.

TensorFlow splits every op over all cores. A Transformer's ops are so small that waking the other
threads, and waiting for them, can take as long as the arithmetic.
"""

import os
from collections.abc import Callable
from typing import Any

import tensorflow as tf

LANES = 2


def on_cpu() -> bool:
    return all(device.device_type == "CPU" for device in tf.config.list_logical_devices())


def side_by_side(function: Callable[[tf.Tensor], Any], count: tf.Tensor | int, threads: int | None = None) -> Any:
    """The nests `function(0)` to `function(count - 1)`, stacked. They must be of one shape, and write no variable.

    Args:
        threads: The most that one op may use. By default a lane's share of this machine's cores.
    """
    if tf.executing_eagerly():
        return tf.nest.map_structure(lambda *parts: tf.stack(parts), *map(function, tf.range(count)))
    # As a call of its own, the function gets the graph passes that MapDefun skips and oneDNN's ops need.
    # TensorFlow's single-threaded executor must not run it: that deadlocks.
    called = tf.function(function, autograph=False, experimental_attributes={"_noinline": True})
    lane = tf.function(lambda index: called(index), autograph=False).get_concrete_function(tf.TensorSpec([], tf.int32))
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    stacked = tf.raw_ops.MapDefun(  # the one op that can limit the threads of the ops inside it
        arguments=[tf.range(count)],
        captured_inputs=lane.captured_inputs,
        output_types=[output.dtype for output in lane.outputs],
        output_shapes=[output.shape for output in lane.outputs],
        f=lane,
        max_intra_op_parallelism=threads or max(1, cores // LANES),
    )
    return tf.nest.pack_sequence_as(lane.structured_outputs, stacked)
