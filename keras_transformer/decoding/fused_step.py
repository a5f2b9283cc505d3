"""`Decoder.step` of a stock model again, in as few ops as give the same result.

On a CPU, a search of a small model pays for each op and hardly for its arithmetic. So rows stay flat, what no step
changes is made once, and the ops are those that TensorFlow does not hand to oneDNN, which takes 10 µs to start each.
The weights stay plain variables: constants, transposed weights, Einsum and convolutions all measured slower.
The ONNX decoder is converted from this too.
"""

import dataclasses
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from keras_transformer.decoding.model_steps import CachedDecoder, decoder_reading, decodes_as_stock, layered_decoder
from keras_transformer.decoding.step import Shared
from keras_transformer.layers import DecoderLayer, KeyValues
from keras_transformer.layers.embedding import OutputProjection
from keras_transformer.layers.masks import mask_of
from keras_transformer.layers.names import named_layers

HIDDEN = -1e9  # added to the score of a key that a query may not see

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
LISTED_VALUES = {
    "norm": ["layer", "rms"],
    "positions": ["sinusoidal", "learned", "rotary", "relative", "bucketed"],
    "activation": ["relu", "gelu", "silu", "gelu_tanh"],
}


class Prepared(NamedTuple):
    """A model's weights in the form that a search needs."""

    output_matrix: tf.Tensor
    joined_kernels: list[tf.Tensor]  # each layer's W^Q / √d_k, W^K and W^V side by side. Empty for other models


def prepare(model: keras.Model) -> Prepared:
    kernels = [_joined(layer.self_attention, "kernel") for layer in model.decoder.layers] if _suits(model) else []
    return Prepared(model.target_embedding.output_projection().matrix, kernels)


def projection_of(model: keras.Model, prepared: Prepared) -> OutputProjection:
    return model.target_embedding.output_projection()._replace(matrix=prepared.output_matrix)


def cached_decoder(model: keras.Model, source: Any, prepared: Prepared) -> CachedDecoder:
    """The fused one where it suits the model."""
    if decodes_as_stock(model):
        return decoder_over(model, model.forward_pass.encode(source, training=False), prepared)
    return layered_decoder(model, source, projection_of(model, prepared))


def decoder_over(model: keras.Model, encoded: tf.Tensor, prepared: Prepared) -> CachedDecoder:
    """`cached_decoder`, given the encoder's output with its Keras mask, if it has one."""
    if prepared.joined_kernels:
        return _fused_decoder(model, encoded, prepared.joined_kernels, projection_of(model, prepared))
    memory = model.decoder.project_memory(encoded, mask_of(encoded))
    return decoder_reading(model, memory, projection_of(model, prepared), lambda: encoded)


def _suits(model: keras.Model) -> bool:
    first, parts = model.decoder.layers[0].self_attention, (model.encoder, model.decoder, model.target_embedding)
    return (
        decodes_as_stock(model)
        and all(_supports(field, getattr(model.config, field.name)) for field in dataclasses.fields(model.config))
        and (first.key_dim, first.num_heads) == (first.value_dim, first.num_key_value_heads)
        and all(layer.dtype_policy.name == "float32" for part in parts for layer in named_layers(part).values())
    )


def _supports(field: dataclasses.Field[Any], value: Any) -> bool:
    return field.name in ANY_VALUE or value in LISTED_VALUES.get(field.name, [field.default])


def _fused_decoder(
    model: keras.Model, encoded: tf.Tensor, kernels: list[tf.Tensor], logits: OutputProjection
) -> CachedDecoder:
    decoder, embedding = model.decoder, model.target_embedding
    layers = [_Layer(layer, kernel) for layer, kernel in zip(decoder.layers, kernels, strict=True)]
    first_norm, final_norm = (_norm(norm) if norm else _same for norm in (embedding.normalize, decoder.final_norm))
    real = mask_of(encoded)
    real = tf.ones(tf.shape(encoded)[:2]) if real is None else tf.cast(real, tf.float32)
    padding = (HIDDEN * (1 - real))[:, None, None, None, :]
    table = tf.convert_to_tensor(embedding.table)

    def hidden(tokens: tf.Tensor, position: tf.Tensor, state: Any) -> tuple[tf.Tensor, Any]:
        earlier, shared = state
        (memories, padding), new = shared.value, tokens.shape[1] or tf.shape(tokens)[1]
        x = tf.gather(table, tokens)
        x = x * embedding.d_model**0.5 if embedding.scale else x
        x = tf.reshape(x if embedding.encoding is None else embedding.encoding(x, start=position), [-1, x.shape[-1]])
        x = first_norm(x)
        place, longer = _Place(position, new, cache(lambda positions: _bias(positions, position, new))), []
        for layer, key_values, memory in zip(layers, earlier, memories, strict=True):
            x, key_values = layer.step(x, place, key_values, memory, padding)
            longer.append(key_values)
        return final_norm(x), (longer, shared)

    memories = [layer.read(encoded, real) for layer in layers]
    return CachedDecoder(
        (decoder.empty_cache(tf.shape(encoded)[0]), Shared((memories, padding))), hidden, logits, lambda: encoded
    )


class _Place(NamedTuple):
    """Where a pass's tokens stand."""

    first: tf.Tensor
    count: Any
    bias: Callable[[Any], tf.Tensor | None]  # of the self-attention scores, given the layer that tells positions


class _Layer:
    def __init__(self, layer: DecoderLayer, kernel: tf.Tensor) -> None:
        own, cross, network = layer.self_attention, layer.cross_attention, layer.feed_forward
        self.heads, self.dim, self.positions, self.cross = own.num_heads, own.key_dim, own.positions, cross
        self.to_heads = _linear(kernel, _joined(own, "bias") if own.use_bias else None)
        self.from_heads, self.to_query, self.from_memory, self.expand, self.contract = (
            _linear(part.kernel, part.bias)
            for part in (own.to_output, cross.to_query, cross.to_output, network.expand, network.contract)
        )
        self.gate = network.gate and _linear(network.gate.kernel, network.gate.bias)
        self.activation, self.norm_first = network.expand.activation, layer.norm_first
        residuals = layer.self_residual, layer.cross_residual, layer.feed_forward_residual
        self.norms = [_norm(residual.norm) for residual in residuals]

    def read(self, encoded: tf.Tensor, real: tf.Tensor) -> KeyValues:
        """`[sentences, 1, heads, length, dim]`: a sentence's rows share one copy. One that is all padding gives 0."""
        keys, values = self.cross.project(encoded)
        return KeyValues(keys[:, None] * self.dim**-0.5, values[:, None] * real[:, None, None, :, None])

    def step(
        self, x: tf.Tensor, place: _Place, earlier: KeyValues, memory: KeyValues, padding: tf.Tensor
    ) -> tuple[tf.Tensor, KeyValues]:
        first, second, third = ((norm, _same) if self.norm_first else (_same, norm) for norm in self.norms)
        update, longer = self._attend_to_past(first[0](x), place, earlier)
        x = first[1](x + update)
        x = second[1](x + self._attend_to_memory(second[0](x), memory, padding))
        return third[1](x + self._feed_forward(third[0](x))), longer

    def _attend_to_past(self, x: tf.Tensor, place: _Place, earlier: KeyValues) -> tuple[tf.Tensor, KeyValues]:
        single, heads = isinstance(place.count, int) and place.count == 1, 3 * self.heads
        shape = [-1, heads, 1, self.dim] if single else [-1, place.count, heads, self.dim]
        x = tf.reshape(self.to_heads(x), shape)
        queries, keys, values = tf.split(x if single else tf.transpose(x, [0, 2, 1, 3]), 3, axis=1)
        if self.positions is not None:
            queries, keys = (self.positions.encode(each, place.first) for each in (queries, keys))
        longer = KeyValues(tf.concat([earlier.keys, keys], axis=2), tf.concat([earlier.values, values], axis=2))
        x = attention(queries, longer, place.bias(self.positions))  # [rows, heads, new, dim]
        x = x if single else tf.transpose(x, [0, 2, 1, 3])
        return self.from_heads(tf.reshape(x, [-1, self.heads * self.dim])), longer

    def _attend_to_memory(self, x: tf.Tensor, memory: KeyValues, padding: tf.Tensor) -> tf.Tensor:
        queries = tf.reshape(self.to_query(x), [tf.shape(padding)[0], -1, self.heads, 1, self.dim])
        return self.from_memory(tf.reshape(attention(queries, memory, padding), [-1, self.heads * self.dim]))

    def _feed_forward(self, x: tf.Tensor) -> tf.Tensor:
        hidden = self.activation(self.expand(x))
        return self.contract(hidden * self.gate(x) if self.gate else hidden)


def attention(queries: tf.Tensor, key_values: KeyValues, bias: tf.Tensor | None) -> tf.Tensor:
    scores = product(queries, key_values.keys, transposed=True)
    return product(tf.exp(tf.nn.log_softmax(scores if bias is None else scores + bias)), key_values.values)


def product(left: tf.Tensor, right: tf.Tensor, transposed: bool = False) -> tf.Tensor:
    return tf.raw_ops.BatchMatMulV3(x=left, y=right, Tout=tf.float32, adj_y=transposed)


def _bias(positions: Any, first: tf.Tensor, count: Any) -> tf.Tensor | None:
    bias = positions and positions.bias(count, first + count)
    if isinstance(count, int) and count == 1:
        return bias
    later = tf.where(tf.range(first + count) > first + tf.range(count)[:, None], HIDDEN, 0.0)
    return later if bias is None else bias + later


def _joined(layer: Any, name: str) -> tf.Tensor:
    query, key, value = (getattr(part, name) for part in (layer.to_query, layer.to_key, layer.to_value))
    return tf.concat([query * layer.key_dim**-0.5, key, value], axis=-1)


def _linear(kernel: Any, bias: Any) -> Callable[[tf.Tensor], tf.Tensor]:
    """Subtracting, as an addition would be fused into an op of oneDNN."""
    matrix, negated = tf.convert_to_tensor(kernel), None if bias is None else -tf.convert_to_tensor(bias)
    return lambda x: tf.matmul(x, matrix) if negated is None else tf.matmul(x, matrix) - negated


def _norm(norm: Any) -> Callable[[tf.Tensor], tf.Tensor]:
    scale, offset = tf.convert_to_tensor(norm.scale), getattr(norm, "offset", None)
    offset = None if offset is None else tf.convert_to_tensor(offset)

    def normalize(x: tf.Tensor) -> tf.Tensor:
        x = x if offset is None else x - tf.reduce_mean(x, axis=1, keepdims=True)
        x = x * tf.math.rsqrt(tf.reduce_mean(tf.square(x), axis=1, keepdims=True) + norm.epsilon) * scale
        return x if offset is None else tf.nn.bias_add(x, offset)

    return normalize


def _same(x: tf.Tensor) -> tf.Tensor:
    return x
