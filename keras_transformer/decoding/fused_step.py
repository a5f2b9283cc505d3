"""`Decoder.step` of a stock model again, in as few TensorFlow ops as give the same result.

Without XLA, a search of a small model pays for each op and hardly for its arithmetic. So rows stay flat, what no step
changes is made once, and the ops are those that TensorFlow does not hand to oneDNN, which takes 10 µs to start each.
The weights stay plain variables: constants, transposed weights, Einsum and convolutions all measured slower.
The ONNX decoder is converted from this too.
"""

import dataclasses
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple, TypeAlias

import keras
import tensorflow as tf

from keras_transformer.decoding.cache_check import decodes_as_stock
from keras_transformer.decoding.model_steps import CachedDecoder, layered_decoder
from keras_transformer.decoding.step import Shared
from keras_transformer.layers import DecoderLayer, KeyValues, MultiHeadAttention
from keras_transformer.layers.masks import mask_of
from keras_transformer.layers.names import named_layers
from keras_transformer.layers.residual import Residual

MASKED = -1e9  # added to the score of a key that a query may not see

# What this file computes rightly. A field of the config that is in neither list must be at its default, or the model
# is decoded by its own layers. So a new option is slow until it is added here, and never wrong.
ANY_VALUE = (
    *("vocab_size", "target_vocab_size", "encoder_layers", "decoder_layers", "d_model", "d_ff", "num_heads", "key_dim"),
    *("value_dim", "num_key_value_heads"),  # but only where they equal the keys' size and the number of heads
    *("dropout", "attention_dropout", "norm_first", "norm_epsilon", "gated", "use_bias"),
    *("scale_embeddings", "tie_output", "output_bias", "train_output_bias", "embedding_norm", "separate_positions"),
    *("max_positions", "sinusoids", "first_position", "position_buckets", "max_distance", "rotary_base"),
    *("kernel_initializer", "start_id", "end_id", "pad_id"),
)
LISTED_VALUES: dict[str, list[Any]] = {
    "norm": ["layer", "rms"],
    "positions": ["sinusoidal", "learned", "rotary", "relative", "bucketed", None],
    "activation": ["relu", "gelu", "silu", "gelu_tanh"],
}

Function: TypeAlias = Callable[[tf.Tensor], tf.Tensor]
# From a step's queries, its new keys and values, a layer's cache and a bias, to the heads' output and the new cache.
SelfAttention: TypeAlias = Callable[[tf.Tensor, KeyValues, Any, tf.Tensor | None], tuple[tf.Tensor, Any]]


class PreparedWeights(NamedTuple):
    """A model's weights in the form that a search needs."""

    output_matrix: tf.Tensor
    joined_kernels: list[tf.Tensor]  # each layer's W^Q / √d_k, W^K and W^V side by side. Empty for other models


def prepare_weights(model: keras.Model) -> PreparedWeights:
    kernels = []
    if can_fuse(model):
        kernels = [_joined(layer.self_attention, "kernel") for layer in model.decoder.layers]
    return PreparedWeights(model.target_embedding.output_projection().matrix, kernels)


def fused_or_layered_decoder(model: keras.Model, encoded: tf.Tensor, prepared: PreparedWeights) -> CachedDecoder:
    """A stock model's decoder over the encoder's output: the fused one, where that supports the model."""
    if prepared.joined_kernels:
        decoder = fused_decoder(model, encoded, prepared.joined_kernels)
    else:
        decoder = layered_decoder(model, model.decoder.project_memory(encoded, mask_of(encoded)))
    return decoder._replace(logits=model.target_embedding.output_projection()._replace(matrix=prepared.output_matrix))


def can_fuse(model: keras.Model) -> bool:
    attention = model.decoder.layers[0].self_attention
    parts = model.encoder, model.decoder, model.target_embedding
    return (
        decodes_as_stock(model)
        and all(_supports(field, getattr(model.config, field.name)) for field in dataclasses.fields(model.config))
        and attention.key_dim == attention.value_dim
        and attention.num_heads == attention.num_key_value_heads
        and all(layer.dtype_policy.name == "float32" for part in parts for layer in named_layers(part).values())
    )


def _supports(field: dataclasses.Field[Any], value: Any) -> bool:
    return field.name in ANY_VALUE or value in LISTED_VALUES.get(field.name, [field.default])


def attend_to_cache(
    queries: tf.Tensor, new: KeyValues, earlier: KeyValues, bias: tf.Tensor | None
) -> tuple[tf.Tensor, KeyValues]:
    key_values = KeyValues(tf.concat([earlier.keys, new.keys], 2), tf.concat([earlier.values, new.values], 2))
    return _attention(queries, key_values, bias), key_values


def fused_decoder(
    model: keras.Model, encoded: tf.Tensor, kernels: list[tf.Tensor], self_attention: SelfAttention = attend_to_cache
) -> CachedDecoder:
    decoder, embedding = model.decoder, model.target_embedding
    layers = [_Layer(layer, kernel, self_attention) for layer, kernel in zip(decoder.layers, kernels, strict=True)]
    embedding_norm, final_norm = _norm(embedding.normalize), _norm(decoder.final_norm)
    table = tf.convert_to_tensor(embedding.table)

    def hidden(tokens: tf.Tensor, position: tf.Tensor, state: Any) -> tuple[tf.Tensor, Any]:
        caches, shared = state
        memories, source_bias = shared.value
        x = tf.gather(table, tokens)  # [rows, d_model]
        if embedding.scale:
            x = x * embedding.d_model**0.5
        if embedding.encoding is not None:
            x = tf.squeeze(embedding.encoding(tf.expand_dims(x, 1), start=position), 1)
        x = embedding_norm(x)

        @cache  # the layers may share their positions
        def position_bias(positions: Any) -> tf.Tensor | None:
            return None if positions is None else positions.bias(1, position + 1)

        new_caches = []
        for layer, layer_cache, memory in zip(layers, caches, memories, strict=True):
            x, layer_cache = layer.attend_to_self(x, position, layer_cache, position_bias(layer.positions))
            x = layer.attend_to_memory(x, memory, source_bias)
            x = layer.feed_forward(x)
            new_caches.append(layer_cache)
        return final_norm(x), (new_caches, shared)

    mask = mask_of(encoded)
    real = tf.ones(tf.shape(encoded)[:2]) if mask is None else tf.cast(mask, tf.float32)
    source_bias = (MASKED * (1 - real))[:, None, None, None, :]
    memories = [layer.project_memory(encoded, real) for layer in layers]
    first_state = decoder.empty_cache(tf.shape(encoded)[0]), Shared((memories, source_bias))
    return CachedDecoder(first_state, hidden, embedding.output_projection())


class _Residual:
    """`Residual.around`, as its two halves."""

    def __init__(self, residual: Residual) -> None:
        self.norm, self.norm_first = _norm(residual.norm), residual.norm_first

    def input(self, x: tf.Tensor) -> tf.Tensor:
        return self.norm(x) if self.norm_first else x

    def output(self, x: tf.Tensor, update: tf.Tensor) -> tf.Tensor:
        return x + update if self.norm_first else self.norm(x + update)


class _Layer:
    """A `DecoderLayer`'s three sublayers, on `[rows, d_model]`."""

    def __init__(self, layer: DecoderLayer, joined_kernel: tf.Tensor, self_attention: SelfAttention) -> None:
        own, cross, network = layer.self_attention, layer.cross_attention, layer.feed_forward
        self.heads, self.dim, self.positions = own.num_heads, own.key_dim, own.positions

        self.self_residual = _Residual(layer.self_residual)
        self.self_input = _linear(joined_kernel, _joined(own, "bias") if own.use_bias else None)
        self.self_attention = self_attention
        self.self_output = _linear(own.to_output.kernel, own.to_output.bias)

        self.cross_residual = _Residual(layer.cross_residual)
        self.cross_attention = cross
        self.cross_query = _linear(cross.to_query.kernel, cross.to_query.bias)
        self.cross_output = _linear(cross.to_output.kernel, cross.to_output.bias)

        self.feed_forward_residual = _Residual(layer.feed_forward_residual)
        self.expand = _linear(network.expand.kernel, network.expand.bias)
        self.activation = network.expand.activation
        self.gate = None if network.gate is None else _linear(network.gate.kernel, network.gate.bias)
        self.contract = _linear(network.contract.kernel, network.contract.bias)

    def project_memory(self, encoded: tf.Tensor, real: tf.Tensor) -> KeyValues:
        """`[sentences, 1, heads, length, dim]`: a sentence's rows share one copy. One that is all padding gives 0."""
        keys, values = self.cross_attention.project(encoded)
        return KeyValues(keys[:, None] * self.dim**-0.5, values[:, None] * real[:, None, None, :, None])

    def attend_to_self(
        self, x: tf.Tensor, position: tf.Tensor, cache: Any, bias: tf.Tensor | None
    ) -> tuple[tf.Tensor, Any]:
        projected = self.self_input(self.self_residual.input(x))
        queries, keys, values = tf.split(tf.reshape(projected, [-1, 3 * self.heads, 1, self.dim]), 3, axis=1)
        if self.positions is not None:
            queries, keys = self.positions.encode(queries, position), self.positions.encode(keys, position)
        heads, cache = self.self_attention(queries, KeyValues(keys, values), cache, bias)
        return self.self_residual.output(x, self.self_output(self._merged(heads))), cache

    def attend_to_memory(self, x: tf.Tensor, memory: KeyValues, source_bias: tf.Tensor) -> tf.Tensor:
        queries = self.cross_query(self.cross_residual.input(x))
        queries = tf.reshape(queries, [tf.shape(source_bias)[0], -1, self.heads, 1, self.dim])
        heads = _attention(queries, memory, source_bias)
        return self.cross_residual.output(x, self.cross_output(self._merged(heads)))

    def feed_forward(self, x: tf.Tensor) -> tf.Tensor:
        normalized = self.feed_forward_residual.input(x)
        hidden = self.activation(self.expand(normalized))
        if self.gate is not None:
            hidden = hidden * self.gate(normalized)
        return self.feed_forward_residual.output(x, self.contract(hidden))

    def _merged(self, heads: tf.Tensor) -> tf.Tensor:
        return tf.reshape(heads, [-1, self.heads * self.dim])


def _attention(queries: tf.Tensor, key_values: KeyValues, bias: tf.Tensor | None) -> tf.Tensor:
    scores = tf.raw_ops.BatchMatMulV3(x=queries, y=key_values.keys, Tout=tf.float32, adj_y=True)
    weights = tf.exp(tf.nn.log_softmax(scores if bias is None else scores + bias))
    return tf.raw_ops.BatchMatMulV3(x=weights, y=key_values.values, Tout=tf.float32)


def _joined(attention: MultiHeadAttention, weight: str) -> tf.Tensor:
    query, key, value = (getattr(part, weight) for part in (attention.to_query, attention.to_key, attention.to_value))
    return tf.concat([query * attention.key_dim**-0.5, key, value], axis=-1)


def _linear(kernel: Any, bias: Any) -> Function:
    matrix = tf.convert_to_tensor(kernel)
    if bias is None:
        return lambda x: tf.matmul(x, matrix)
    negated = -tf.convert_to_tensor(bias)  # an addition would be fused into an op of oneDNN
    return lambda x: tf.matmul(x, matrix) - negated


def _norm(norm: Any) -> Function:
    """A `LayerNorm`, an `RMSNorm`, which has no offset, or None."""
    if norm is None:
        return lambda x: x
    scale = tf.convert_to_tensor(norm.scale)

    def rms_norm(x: tf.Tensor) -> tf.Tensor:
        return x * tf.math.rsqrt(tf.reduce_mean(tf.square(x), axis=1, keepdims=True) + norm.epsilon) * scale

    if not hasattr(norm, "offset"):
        return rms_norm
    offset = tf.convert_to_tensor(norm.offset)
    return lambda x: tf.nn.bias_add(rms_norm(x - tf.reduce_mean(x, axis=1, keepdims=True)), offset)
