"""Adding up what lanes compute, with no copy of it."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from keras_transformer.support.cores import LANES
from keras_transformer.support.lanes import side_by_side


def sum_in_lanes(function: Callable[[tf.Tensor], Any], count: tf.Tensor, specs: Any) -> Any:
    """The sum of the nests `function(0)` to `function(count - 1)`. `specs` describes one of them.

    A nest travels in an optional, which is a scalar that refers to its tensors. So stacking the lanes copies no
    gradient, and the sum starts from the first nest and not from zeros.
    """
    flat = tf.nest.flatten(specs)

    def packed(index: tf.Tensor) -> tf.Tensor:
        return tf.raw_ops.OptionalFromValue(components=tf.nest.flatten(function(index)))

    def add_round(first: tf.Tensor, total: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        last = tf.minimum(first + LANES, count)
        terms = side_by_side(lambda lane: packed(first + lane), last - first)

        def add_term(index: tf.Tensor, total: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            term = terms[index - first]
            # Unpacked and packed again, the sums would be in place, but would take a minute to optimize.
            return index + 1, tf.cond(index == 0, lambda: term, lambda: tf.add_n([total, term]))

        return tf.while_loop(lambda index, _: index < last, add_term, (first, total))

    def unpacked() -> list[tf.Tensor]:
        types, shapes = [each.dtype for each in flat], [each.shape for each in flat]
        return tf.raw_ops.OptionalGetValue(optional=total, output_types=types, output_shapes=shapes)

    start = tf.constant(0), tf.raw_ops.OptionalNone()
    _, total = tf.while_loop(lambda first, _: first < count, add_round, start, parallel_iterations=1)
    sums = tf.cond(count > 0, unpacked, lambda: [tf.zeros(each.shape, each.dtype) for each in flat])
    return tf.nest.pack_sequence_as(specs, sums)
