"""An exact top-k that sorts only a small part of a large vocabulary."""

import tensorflow as tf


def top_k(logits: tf.Tensor, k: int) -> tuple[tf.Tensor, tf.Tensor]:
    """The k highest of each row, or the whole row if it is shorter, and their columns.

    They lie in the k blocks with the highest maxima, and a maximum is far cheaper than a heap.
    """
    vocab = logits.shape[1]
    if vocab is None:
        return tf.math.top_k(logits, tf.minimum(k, tf.shape(logits)[1]))
    size = next((size for size in range(64, 31, -1) if vocab % size == 0), 64)
    if vocab < 4 * k * size:
        return tf.math.top_k(logits, min(k, vocab))
    if vocab % size:  # a copy, but still far cheaper than the heap
        logits = tf.pad(logits, [[0, 0], [0, -vocab % size]], constant_values=float("-inf"))
    blocks = tf.reshape(logits, [-1, -(-vocab // size), size])
    best_blocks = tf.math.top_k(tf.reduce_max(blocks, axis=2), k).indices  # [rows, k]
    values, columns = tf.math.top_k(tf.reshape(tf.gather(blocks, best_blocks, batch_dims=1), [-1, k * size]), k)
    ids = tf.gather(best_blocks, columns // size, batch_dims=1) * size + columns % size
    return values, tf.minimum(ids, vocab - 1) if vocab % size else ids  # padding can win a tie at -inf
