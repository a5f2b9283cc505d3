"""A batch's gradients on a CPU, from slices of its rows that run two at a time.

Most of a Transformer's ops are too small to share well between cores, but two slices keep two cores
busy with no waiting. Slices also bound the memory of a large batch.
"""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

from keras_transformer.special_ids import PAD
from keras_transformer.training.chunked_loss import summed_crossentropy
from keras_transformer.training.loss import TokenScores

SLICE_TOKENS = 1024
SLICES_AT_ONCE = 2


def cpu_step(
    factors: Callable[[Any], tuple[tf.Tensor, tf.Tensor]],
    x: Any,
    y: tf.Tensor,
    variables: Sequence[keras.Variable],
    label_smoothing: float,
    scale_loss: Callable[[tf.Tensor], tf.Tensor],
) -> tuple[list[tf.Tensor], TokenScores]:
    """The gradients of the summed loss, and the sums of the tokens' scores.

    `factors` maps rows of `x` to `(hidden, table)`, whose product is the logits.
    """
    rows = tf.shape(y)[0]
    slices = tf.minimum(rows, SLICES_AT_ONCE * -(-tf.size(y) // (SLICES_AT_ONCE * SLICE_TOKENS)))

    def add_slice(index: tf.Tensor, sums: Any) -> tuple[tf.Tensor, Any]:
        first, last = index * rows // slices, (index + 1) * rows // slices
        part, labels = tf.nest.map_structure(lambda ids: ids[first:last], (x, tf.cast(y, tf.int32)))
        real = tf.where(tf.reshape(labels, [-1]) != PAD)[:, 0]
        with tf.GradientTape() as tape:
            hidden, table = factors(part)
            hidden = tf.gather_nd(tf.reshape(hidden, [-1, hidden.shape[-1]]), real[:, None])
            labels = tf.gather(tf.reshape(labels, [-1]), real)
            loss, scores = summed_crossentropy(hidden, tf.convert_to_tensor(table), labels, label_smoothing)
            loss = scale_loss(loss)
        gradients = tape.gradient(loss, variables, unconnected_gradients=tf.UnconnectedGradients.ZERO)
        addends = [tf.convert_to_tensor(each) for each in gradients], TokenScores(*map(tf.reduce_sum, scores))
        return index + 1, tf.nest.map_structure(lambda total, new: total + tf.reshape(new, total.shape), sums, addends)

    zeros = [tf.zeros(each.shape, each.dtype) for each in variables], TokenScores(*tf.unstack(tf.zeros(3)))
    return tf.while_loop(lambda index, _: index < slices, add_slice, (0, zeros), parallel_iterations=SLICES_AT_ONCE)[1]
