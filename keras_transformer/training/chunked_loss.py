"""The loss's terms and gradients straight from the decoder's output, without ever holding all the logits.

The logits are by far the largest tensor of a step. Only their log-sum-exp needs each of them: the
label's logit and the mean logit are linear in the table. So the log-sum-exp and its gradient are
taken a few rows at a time, while those rows are in the processor's cache.
"""

import tensorflow as tf

from keras_transformer.training.loss import TokenScores

CHUNK_ROWS = 256


def score_in_chunks(
    hidden: tf.Tensor, table: tf.Tensor, labels: tf.Tensor, label_smoothing: float, *, gradients: bool = True
) -> tuple[TokenScores, list[tf.Tensor]]:
    """Scores of real tokens `labels` `[n]` under the logits `hidden [n, d] @ table [vocab, d]ᵀ`.

    The list holds the summed cross-entropy's gradients for `hidden` and `table`, if they are asked for.
    """
    on_label, on_each, mean_row = 1 - label_smoothing, label_smoothing / table.shape[0], tf.reduce_mean(table, axis=0)
    columns = tf.transpose(hidden)  # with the tokens as columns, only one product has to transpose a large side

    def add_chunk(index: tf.Tensor, outputs: list[tf.TensorArray], d_table: tf.Tensor) -> tuple[object, ...]:
        rows = slice(index * CHUNK_ROWS, (index + 1) * CHUNK_ROWS)
        logits = table @ columns[:, rows]  # [vocab, rows]
        highest = tf.reduce_max(logits, axis=0)
        label_logits = tf.gather_nd(logits, tf.stack([labels[rows], tf.range(tf.size(highest))], axis=1))
        with tf.control_dependencies([label_logits]):  # the last reader of the logits may overwrite them
            exps = tf.exp(logits - highest)
        totals = tf.reduce_sum(exps, axis=0)
        values = [label_logits, highest + tf.math.log(totals), tf.cast(label_logits >= highest, tf.float32)]
        if gradients:  # the softmax is exps / totals, and dividing is cheaper on the narrow side
            values.append(tf.matmul(exps, table, transpose_a=True) / totals[:, None])
            d_table += exps @ (hidden[rows] / totals[:, None])
        return index + 1, [array.write(index, value) for array, value in zip(outputs, values, strict=True)], d_table

    d_table = tf.zeros([])
    if gradients:  # the logits' is the softmax less the target, whose two parts are the label's and an even share
        d_table = tf.math.unsorted_segment_sum(-on_label * hidden, labels, table.shape[0])
        d_table -= on_each * tf.reduce_sum(hidden, axis=0)
    chunks = tf.maximum(1, -(-tf.size(labels) // CHUNK_ROWS))
    shapes = [[None]] * 3 + [[None, hidden.shape[1]]] * gradients
    arrays = [tf.TensorArray(tf.float32, chunks, infer_shape=False, element_shape=shape) for shape in shapes]
    first = (0, arrays, d_table)
    _, arrays, d_table = tf.while_loop(lambda index, *_: index < chunks, add_chunk, first, parallel_iterations=1)
    label_logits, log_totals, correct, *d_hidden = (array.concat() for array in arrays)
    scores = TokenScores(label_logits - log_totals, tf.linalg.matvec(hidden, mean_row) - log_totals, correct)
    if not gradients:
        return scores, []
    return scores, [d_hidden[0] - on_label * tf.gather(table, labels) - label_smoothing * mean_row, d_table]
