"""The loss straight from the decoder's output, without ever holding all the logits.

The logits are by far the largest tensor of a step. Only their log-sum-exp needs each of them: the
label's logit and the mean logit are linear in the table. So the log-sum-exp and its gradient are
taken a few rows at a time, while those rows are in the processor's cache.
"""

from collections.abc import Callable

import tensorflow as tf

from keras_transformer.training.loss import TokenScores

CHUNK_ROWS = 256


def summed_crossentropy(
    hidden: tf.Tensor, table: tf.Tensor, labels: tf.Tensor, label_smoothing: float
) -> tuple[tf.Tensor, TokenScores]:
    """The summed loss of real tokens `labels` `[n]` under the logits `hidden [n, d] @ table [vocab, d]ᵀ`.

    Only the loss has a gradient.
    """
    total, log_totals, correct = _log_sum_exp(hidden, table, labels)
    label_logits = tf.reduce_sum(hidden * tf.gather(table, labels), axis=1)
    mean_logits = tf.linalg.matvec(hidden, tf.reduce_mean(table, axis=0))
    total -= tf.reduce_sum((1 - label_smoothing) * label_logits + label_smoothing * mean_logits)
    return total, TokenScores(label_logits - log_totals, mean_logits - log_totals, correct)


def _log_sum_exp(hidden: tf.Tensor, table: tf.Tensor, labels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """The sum of the rows' log-sum-exps, each row's own, and whether its label has the highest logit."""

    @tf.custom_gradient
    def forward(hidden: tf.Tensor, table: tf.Tensor) -> tuple[tuple[tf.Tensor, ...], Callable[..., object]]:
        hidden, table = tf.stop_gradient(hidden), tf.stop_gradient(table)  # or the loop would keep every chunk

        def add_chunk(index: tf.Tensor, d_table: tf.Tensor, outputs: list[tf.TensorArray]) -> tuple[object, ...]:
            rows = slice(index * size, (index + 1) * size)
            logits = tf.matmul(hidden[rows], table, transpose_b=True)  # [size, vocab]
            highest = tf.reduce_max(logits, axis=1, keepdims=True)
            correct = tf.gather(logits, labels[rows], batch_dims=1) >= highest[:, 0]
            with tf.control_dependencies([correct]):  # the last reader of the logits may overwrite them
                exps = tf.exp(logits - highest)
            totals = tf.reduce_sum(exps, axis=1, keepdims=True)
            # The gradient is the softmax, exps / totals. The division is cheaper on the narrow side.
            d_table += tf.matmul(exps, hidden[rows] / totals, transpose_a=True)
            values = (
                tf.matmul(exps, table) / totals,
                (highest + tf.math.log(totals))[:, 0],
                tf.cast(correct, tf.float32),
            )
            return index + 1, d_table, [array.write(index, value) for array, value in zip(outputs, values, strict=True)]

        chunks = tf.maximum(1, -(-tf.size(labels) // CHUNK_ROWS))
        size = -(-tf.size(labels) // chunks)
        shapes = ([None, hidden.shape[1]], [None], [None])
        arrays = [tf.TensorArray(tf.float32, chunks, infer_shape=False, element_shape=shape) for shape in shapes]
        _, d_table, arrays = tf.while_loop(
            lambda index, *_: index < chunks,
            add_chunk,
            (0, tf.zeros_like(table), arrays),
            parallel_iterations=1,
        )
        d_hidden, log_totals, correct = (array.concat() for array in arrays)
        return (tf.reduce_sum(log_totals), log_totals, correct), lambda d, *_: (d * d_hidden, d * d_table)

    return forward(hidden, table)
