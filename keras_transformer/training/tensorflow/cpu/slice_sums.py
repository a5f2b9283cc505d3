"""Adding up the gradients of a batch's slices, without copying them."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from keras_transformer.support.lanes import side_by_side


def sum_of_calls(function: Callable[[tf.Tensor], Any], count: tf.Tensor, specs: Any, lanes: int) -> Any:
    """The sum of the nests `function(0)` to `function(count - 1)`, of which `lanes` run at once.

    A nest travels in an optional, which is a scalar that refers to its tensors. So stacking the lanes copies no
    gradient, and the sum starts from the first nest and not from zeros.

    Args:
        count: At least 1.
        specs: The `TensorSpec`s of one nest.
    """

    def as_optional(index: tf.Tensor) -> tf.Tensor:
        return tf.raw_ops.OptionalFromValue(components=tf.nest.flatten(function(index)))

    def add_one_call(index: tf.Tensor, total: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return index + 1, _add(total, as_optional(index), index)

    def add_calls_in_lanes(first: tf.Tensor, total: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        last = tf.minimum(first + lanes, count)
        terms = side_by_side(lambda lane: as_optional(first + lane), last - first)

        def add_term(index: tf.Tensor, total: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            return index + 1, _add(total, terms[index - first], index)

        return tf.while_loop(lambda index, _: index < last, add_term, (first, total))

    body = add_one_call if lanes == 1 else add_calls_in_lanes
    start = tf.constant(0), tf.raw_ops.OptionalNone()
    _, total = tf.while_loop(lambda index, _: index < count, body, start, parallel_iterations=1)

    flat_specs = tf.nest.flatten(specs)
    sums = tf.raw_ops.OptionalGetValue(
        optional=total,
        output_types=[spec.dtype for spec in flat_specs],
        output_shapes=[spec.shape for spec in flat_specs],
    )
    return tf.nest.pack_sequence_as(specs, sums)


def _add(total: tf.Tensor, term: tf.Tensor, index: tf.Tensor) -> tf.Tensor:
    # Unpacked and packed again, the sums would be in place, but the graph would take a minute to optimize.
    return tf.cond(index == 0, lambda: term, lambda: tf.add_n([total, term]))
