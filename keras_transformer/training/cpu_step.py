"""A batch's gradients on a CPU, from slices of its rows that run two at a time.

Two slices keep two cores busy with no waiting. Slices also bound the memory of a large batch.
"""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

from keras_transformer.lanes import LANES, side_by_side
from keras_transformer.special_ids import PAD
from keras_transformer.training.chunked_loss import score_in_chunks
from keras_transformer.training.loss import TokenScores
from keras_transformer.training.onednn import wide_products_by_onednn

SLICE_TOKENS = 1024
DRAWS_PER_SLICE = 16  # more than any dropout layer makes


def cpu_step(
    factors: Callable[[Any], tuple[tf.Tensor, keras.Variable]],
    x: Any,
    y: tf.Tensor,
    variables: Sequence[keras.Variable],
    seeds: Sequence[keras.Variable],
    label_smoothing: float,
    scale_loss: Callable[[tf.Tensor], tf.Tensor],
) -> tuple[list[tf.Tensor], TokenScores]:
    """The gradients of the summed loss, and the sums of the tokens' scores.

    `factors` maps rows of `x` to `(hidden, table)`, whose product is the logits. It draws from `seeds`.
    """
    rows = tf.shape(y)[0]
    slices = tf.minimum(rows, LANES * -(-tf.size(y) // (LANES * SLICE_TOKENS)))

    def seeds_after(slices: tf.Tensor) -> list[tuple[keras.Variable, tf.Tensor]]:
        draws = tf.stack([0, slices * DRAWS_PER_SLICE])  # a seed is a key and a counter
        return [(seed, seed.value + tf.cast(draws, seed.dtype)) for seed in seeds]

    @wide_products_by_onednn()
    def measure_slice(index: tf.Tensor) -> tuple[list[tf.Tensor], TokenScores]:
        first, last = index * rows // slices, (index + 1) * rows // slices
        part, labels = tf.nest.map_structure(lambda ids: ids[first:last], (x, tf.cast(y, tf.int32)))
        real = tf.where(tf.reshape(labels, [-1]) != PAD)
        with keras.StatelessScope(seeds_after(index)), tf.GradientTape() as tape:  # or slices would race for seeds
            hidden, table = factors(part)
            hidden = tf.gather_nd(tf.reshape(hidden, [-1, hidden.shape[-1]]), real)
        labels, matrix = tf.gather_nd(tf.reshape(labels, [-1]), real), tf.convert_to_tensor(table)
        scores, gradients = score_in_chunks(hidden, matrix, labels, label_smoothing, gradients=bool(variables))
        if variables:
            d_hidden, d_table = map(scale_loss, gradients)
            below = tape.gradient(hidden, variables, d_hidden, tf.UnconnectedGradients.ZERO)
            gradients = [
                tf.convert_to_tensor(gradient) + d_table if variable is table else tf.convert_to_tensor(gradient)
                for variable, gradient in zip(variables, below, strict=True)
            ]
        return gradients, TokenScores(*map(tf.reduce_sum, scores))

    def add_slices(first: tf.Tensor, sums: Any) -> tuple[tf.Tensor, Any]:
        stacked = side_by_side(lambda lane: measure_slice(first + lane), tf.minimum(LANES, slices - first))
        return first + LANES, tf.nest.map_structure(
            lambda total, new: total + tf.ensure_shape(tf.reduce_sum(new, axis=0), total.shape), sums, stacked
        )

    zeros = [tf.zeros(each.shape, each.dtype) for each in variables], TokenScores(*tf.unstack(tf.zeros(3)))
    done, sums = tf.while_loop(lambda first, _: first < slices, add_slices, (0, zeros), parallel_iterations=1)
    for seed, value in seeds_after(done):
        seed.assign(value)
    return sums
