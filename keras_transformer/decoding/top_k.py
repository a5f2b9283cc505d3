"""An exact top-k that sorts only a small part of a large vocabulary."""

import tensorflow as tf


def top_k(logits: tf.Tensor, k: int) -> tuple[tf.Tensor, tf.Tensor]:
    """The k highest of each row, or the whole row if it is shorter, and their columns.

    They lie in the k blocks with the highest maxima, and a maximum is far cheaper than a heap.
    """
    vocab = logits.shape[1]
    if vocab is None:
        return tf.math.top_k(logits, tf.minimum(k, tf.shape(logits)[1]))
    size = next((size for size in range(64, 15, -1) if vocab % size == 0), None)
    if size is None or vocab < 4 * k * size:
        return tf.math.top_k(logits, min(k, vocab))
    blocks = tf.reshape(logits, [-1, vocab // size, size])
    best_blocks = tf.math.top_k(tf.reduce_max(blocks, axis=2), k).indices  # [rows, k]
    values, columns = tf.math.top_k(tf.reshape(tf.gather(blocks, best_blocks, batch_dims=1), [-1, k * size]), k)
    return values, tf.gather(best_blocks, columns // size, batch_dims=1) * size + columns % size
