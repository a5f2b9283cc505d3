"""A Transformer as the step function that a search takes.

These steps also take several tokens for each row, `[rows, new]`, and then give logits `[rows * new, vocab]`.
"""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from keras_transformer.decoding.step import Shared, Step, loop
from keras_transformer.layers import DecoderLayer, Memory, MultiHeadAttention
from keras_transformer.layers.embedding import OutputProjection
from keras_transformer.layers.names import named_layers
from keras_transformer.layers.subclasses import is_stock, overrides

logger = logging.getLogger(__name__)


class CachedDecoder(NamedTuple):
    """A decoder that has read its sources. One pass may take several new positions, as a check of a draft does."""

    first_state: Any  # the cache, and the memory
    hidden: Callable[[tf.Tensor, tf.Tensor, Any], tuple[tf.Tensor, Any]]  # tokens [rows, new] to [rows * new, d_model]
    logits: OutputProjection
    encoded: Callable[[], tf.Tensor]  # the encoder's output, for a drafter
    release: Callable[[], object] = lambda: None  # after the search, for a runtime that keeps the cache itself

    def step(self, tokens: tf.Tensor, position: tf.Tensor, state: Any) -> tuple[tf.Tensor, Any]:
        hidden, state = self.hidden(_in_columns(tokens), position, state)
        return self.logits(hidden), state

    @staticmethod
    def rewind(state: Any, length: tf.Tensor) -> Any:
        """The state after the first `length` positions."""
        cache, memory = state
        return tf.nest.map_structure(lambda heads: heads[:, :, :length], cache), memory


def layered_decoder(model: keras.Model, source: Any, projection: OutputProjection) -> CachedDecoder:
    """Through the model's own `encode` and the layers' own `step`."""
    encoded = partial(model.forward_pass.encode, source, training=False)
    return decoder_reading(model, model.encode(source), projection, encoded)


def decoder_reading(
    model: keras.Model, memories: list[Memory], projection: OutputProjection, encoded: Callable[[], tf.Tensor]
) -> CachedDecoder:

    def hidden(tokens: tf.Tensor, position: tf.Tensor, state: Any) -> tuple[tf.Tensor, Any]:
        cache, memory = state
        if tokens.shape[1] == 1:
            rows, cache = model.decode_hidden(tokens[:, 0], position, cache, memory.value)
        elif decodes_as_stock(model):
            rows, cache = model.decoder.step(model.target_embedding(tokens, start=position), cache, memory.value)
        else:  # a subclass's step may be right only for one position at a time

            def read_next(done: tuple[tf.Tensor, Any]) -> tuple[tf.Tensor, Any]:
                index = tf.shape(done[0])[1]
                row, cache = model.decode_hidden(tokens[:, index], position + index, done[1], memory.value)
                return tf.concat([done[0], row[:, None]], axis=1), cache

            nothing = tf.zeros([tf.shape(tokens)[0], 0, model.config.d_model], model.compute_dtype)
            rows, cache = loop(lambda done: tf.shape(done[0])[1] < tf.shape(tokens)[1], read_next, (nothing, cache))
        return tf.reshape(rows, [-1, rows.shape[-1]]), (cache, memory)

    state = model.decoder.empty_cache(tf.shape(memories[0].key_values.keys)[0]), Shared(memories)
    return CachedDecoder(state, hidden, projection, encoded)


def uncached_step(model: keras.Model, source: Any) -> tuple[Step, Any]:
    """Calls the whole model again for each token. That is right for any subclass, and slow."""

    def step(tokens: tf.Tensor, position: tf.Tensor, state: Any) -> tuple[tf.Tensor, Any]:
        rows, target = state  # [rows, length, 1], as a search lets only the earlier axes grow
        longer = tf.concat([target, _in_columns(tokens)[:, :, None]], axis=1)
        sources = tf.nest.map_structure(lambda part: tf.gather(part, rows), source)
        logits = model((sources, longer[:, :, 0]), training=False)[:, tf.shape(target)[1] :]
        return tf.reshape(logits, [-1, logits.shape[-1]]), (rows, longer)

    batch = tf.shape(tf.nest.flatten(source)[0])[0]
    return step, (tf.range(batch), tf.zeros([batch, 0, 1], tf.int32))


def after_prompt(step: Step, state: Any, prompt: tf.Tensor) -> tuple[Step, Any]:
    """Reads `prompt`, `[rows, length]`, in one pass. A search then counts its positions from the token after it."""
    if prompt.shape[1] == 0:
        return step, state
    length = prompt.shape[1] or tf.shape(prompt)[1]
    return lambda tokens, position, state: step(tokens, position + length, state), step(prompt, 0, state)[1]


def _in_columns(tokens: tf.Tensor) -> tf.Tensor:
    return tokens[:, None] if tokens.shape.rank == 1 else tokens


def decodes_as_stock(model: keras.Model) -> bool:
    """Whether no class that the user wrote takes part in a step."""
    return all(map(is_stock, [model, *named_layers(model.decoder).values()]))


def can_use_cache(model: keras.Model) -> bool:
    """Whether cached steps give what `call` does. A subclass may have changed one and not the other."""
    if decodes_as_stock(model):
        return True
    reason = _overridden_call(model) or _differing_steps(model)
    if reason:
        logger.warning(f"Decoding goes without a cache, which is far slower, because {reason}.")
    return not reason


def _overridden_call(model: keras.Model) -> str | None:
    # The class `Transformer`, which imports this file.
    transformer = next(kind for kind in reversed(type(model).__mro__) if "attention_weights" in vars(kind))
    parts: list[tuple[Any, type, str]] = [(model, transformer, "decode_hidden")]
    for layer in model.decoder.layers:
        parts += [(layer, DecoderLayer, "step")]
        parts += [(each, MultiHeadAttention, "attend") for each in (layer.self_attention, layer.cross_attention)]
    for part, base, cached in parts:
        if overrides(part, base, "call") and not overrides(part, base, cached):
            return f"{type(part).__name__} overrides call but not {cached}"
    return None


def _differing_steps(model: keras.Model) -> str | None:
    with tf.init_scope():
        source, ids = model.example_inputs()
        decoder = layered_decoder(model, source, model.target_embedding.output_projection())
        state, logits = decoder.first_state, []
        for position in range(ids.shape[1]):
            scores, state = decoder.step(ids[:, position], position, state)
            logits.append(scores)
        same = logits_agree(tf.stack(logits, axis=1), model((source, ids), training=False), model.compute_dtype)
    return None if same else "the model's cached steps give other logits than its call"


def logits_agree(left: tf.Tensor, right: tf.Tensor, dtype: str) -> bool:
    """To within the rounding of `dtype`. GPUs round float32's products to 10 bits."""
    first, second = (tf.cast(logits, tf.float32).numpy() for logits in (left, right))
    tolerance = 0.05 if dtype != "float32" else 5e-3 if tf.config.list_logical_devices("GPU") else 1e-4
    return bool(np.allclose(first, second, 0, tolerance * (1 + np.nanmax(np.abs(second), initial=0)), equal_nan=True))
