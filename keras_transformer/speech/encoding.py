"""The encoder over one window, for speed on a CPU.

A window of 30 s has 1,500 positions, so one layer's scores fill 54 MB in the smallest Whisper. A few hundred queries
of one head at a time stay in the processor's cache.
"""

from functools import partial

import tensorflow as tf

from keras_transformer.layers import MultiHeadAttention
from keras_transformer.layers.long_attention import expecting_at_most
from keras_transformer.model import Transformer
from keras_transformer.support.lanes import on_cpu

BLOCKS = 5  # of each head's queries. A second has 50 positions, so this divides every window
LONG = 15  # seconds, below which the scores are small enough as they are


@expecting_at_most(1500)
def encode(model: Transformer, features: tf.Tensor, longest_seconds: int) -> tf.Tensor:
    """`[frames, bins]` to `[positions, d_model]`."""
    if longest_seconds < LONG or not _suits(model):
        return model.forward_pass.encode(features[None], training=False)[0]
    x = model.source_embedding(features[None], training=False)
    for layer in model.encoder.layers:
        x = layer.self_residual.around(x, partial(_attend, layer.self_attention))
        x = layer.feed_forward_residual.around(x, layer.feed_forward)
    return (model.encoder.final_norm or tf.identity)(x)[0]


def _suits(model: Transformer) -> bool:
    config = model.config
    plain = not (config.key_dim or config.value_dim or config.num_key_value_heads or config.window)
    return on_cpu() and plain and config.positions == "learned" and not model.has_own_layers


def _attend(attention: MultiHeadAttention, x: tf.Tensor) -> tf.Tensor:
    heads, dim = attention.num_heads, attention.key_dim
    queries, keys, values = (
        tf.transpose(tf.reshape(projection(x), [-1, heads, dim]), order)
        for projection, order in (
            (attention.to_query, [1, 0, 2]),
            (attention.to_key, [1, 2, 0]),
            (attention.to_value, [1, 0, 2]),
        )
    )
    queries = tf.reshape(queries * dim**-0.5, [heads * BLOCKS, -1, dim])

    def block(index: tf.Tensor) -> tf.Tensor:
        return tf.nn.softmax(queries[index] @ keys[index // BLOCKS]) @ values[index // BLOCKS]

    outputs = tf.map_fn(block, tf.range(heads * BLOCKS), fn_output_signature=x.dtype)
    merged = tf.transpose(tf.reshape(outputs, [heads, -1, dim]), [1, 0, 2])
    return attention.to_output(tf.reshape(merged, [1, -1, heads * dim]))
