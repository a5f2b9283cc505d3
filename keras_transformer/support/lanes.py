"""Lanes: two calls of one function at once on a CPU, each on its own share of the cores.

TensorFlow splits every op over all cores. A Transformer's ops are so small that waking the other
threads, and waiting for them, can take as long as the arithmetic.
"""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from keras_transformer.support.cores import LANES, cores_per_lane

WIDEST_IN_LANES = 256  # in decoding, the ops of a wider model are worth splitting between cores


def on_cpu() -> bool:
    return all(device.device_type == "CPU" for device in tf.config.list_logical_devices())


def side_by_side(function: Callable[[tf.Tensor], Any], count: tf.Tensor | int, threads: int | None = None) -> Any:
    """The nests `function(0)` to `function(count - 1)`, stacked. They must be of one shape, and write no variable.

    Args:
        threads: The most that one op may use. By default a lane's share of this machine's cores.
    """
    if tf.executing_eagerly():
        return tf.nest.map_structure(lambda *parts: tf.stack(parts), *map(function, tf.range(count)))
    # As a call of its own, the function gets the graph passes that MapDefun skips, such as oneDNN's.
    # TensorFlow's single-threaded executor must not run it: that deadlocks.
    called = tf.function(function, autograph=False, experimental_attributes={"_noinline": True})
    lane = tf.function(lambda index: called(index), autograph=False).get_concrete_function(tf.TensorSpec([], tf.int32))
    stacked = tf.raw_ops.MapDefun(  # the one op that can limit the threads of the ops inside it
        arguments=[tf.range(count)],
        captured_inputs=lane.captured_inputs,
        output_types=[output.dtype for output in lane.outputs],
        output_shapes=[output.shape for output in lane.outputs],
        f=lane,
        max_intra_op_parallelism=threads or cores_per_lane(),
    )
    return tf.nest.pack_sequence_as(lane.structured_outputs, stacked)


def decoding_lanes(d_model: int) -> int:
    return LANES if on_cpu() and d_model <= WIDEST_IN_LANES else 1


def rows_in_lanes(function: Callable[[tf.Tensor], Any], rows: tf.Tensor) -> Any:
    """`function(rows)`. The rows are dealt out in turn, so that the lanes finish together."""
    lanes, places = tf.minimum(LANES, tf.size(rows)), tf.range(tf.size(rows))
    most = tf.range(-(-tf.size(rows) // lanes))

    def run_lane(lane: tf.Tensor) -> Any:
        own = tf.gather(rows, tf.range(lane, tf.size(rows), lanes))
        filled = tf.minimum(most, tf.size(own) - 1)  # lanes must return equal shapes
        return tf.nest.map_structure(lambda part: tf.gather(part, filled), function(own))

    stacked = side_by_side(run_lane, lanes, threads=1)  # an export cannot know the cores that will run it
    return tf.nest.map_structure(
        lambda part: tf.gather_nd(part, tf.stack([places % lanes, places // lanes], 1)), stacked
    )
