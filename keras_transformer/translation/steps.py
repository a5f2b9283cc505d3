"""A Transformer as the step function that a search takes."""

import logging
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from keras_transformer.decoding.step import Shared, Step
from keras_transformer.layers import DecoderLayer, MultiHeadAttention
from keras_transformer.layers.embedding import OutputProjection
from keras_transformer.layers.subclasses import overrides
from keras_transformer.model import Transformer
from keras_transformer.storage.model_copy import logits_agree

logger = logging.getLogger(__name__)


class CachedDecoder(NamedTuple):
    """A decoder that has read its sources. One pass may take several new positions, as a check of a draft does."""

    first_state: Any  # the cache, and the memory
    hidden: Callable[[tf.Tensor, tf.Tensor, Any], tuple[tf.Tensor, Any]]  # tokens [rows, new] to [rows * new, d_model]
    logits: OutputProjection
    encoded: Callable[[], tf.Tensor]  # the encoder's output, for a drafter

    def step(self, tokens: tf.Tensor, position: tf.Tensor, state: Any) -> tuple[tf.Tensor, Any]:
        hidden, state = self.hidden(tokens[:, None], position, state)
        return self.logits(hidden), state

    @staticmethod
    def rewind(state: Any, length: tf.Tensor) -> Any:
        """The state after the first `length` positions."""
        cache, memory = state
        return tf.nest.map_structure(lambda heads: heads[:, :, :length], cache), memory


def layered_decoder(model: Transformer, projection: OutputProjection, source: tf.Tensor) -> CachedDecoder:
    """Through the layers' own `step`."""

    def hidden(tokens: tf.Tensor, position: tf.Tensor, state: Any) -> tuple[tf.Tensor, Any]:
        cache, memory = state
        if tokens.shape[1] == 1:  # which a subclass may have changed
            rows, cache = model.decode_hidden(tokens[:, 0], position, cache, memory.value)
        else:
            rows, cache = model.decoder.step(model.target_embedding(tokens, start=position), cache, memory.value)
        return tf.reshape(rows, [-1, rows.shape[-1]]), (cache, memory)

    state = model.decoder.empty_cache(tf.shape(source)[0]), Shared(model.encode(source))
    return CachedDecoder(state, hidden, projection, lambda: model.forward_pass.encode(source, training=False))


def uncached_step(model: Transformer, source: tf.Tensor) -> tuple[Step, Any]:
    """Calls the whole model again for each token. That is right for any subclass, and slow."""

    def step(tokens: tf.Tensor, position: tf.Tensor, state: Any) -> tuple[tf.Tensor, Any]:
        source, target = state  # [rows, length, 1], as a search lets only the earlier axes grow
        target = tf.concat([target, tokens[:, None, None]], axis=1)
        return model((source[:, :, 0], target[:, :, 0]), training=False)[:, -1], (source, target)

    return step, (source[:, :, None], source[:, :0, None])


def after_prompt(step: Step, state: Any, prompt: Sequence[int], rows: tf.Tensor) -> tuple[Step, Any]:
    """Feeds `prompt` to every row. A search then counts its positions from the token after it."""
    for position, token in enumerate(prompt):
        state = step(tf.fill([rows], token), tf.constant(position), state)[1]
    return (lambda tokens, position, state: step(tokens, position + len(prompt), state)) if prompt else step, state


def can_use_cache(model: Transformer) -> bool:
    """Whether cached steps give what `call` does. A subclass may have changed one and not the other."""
    if type(model) is Transformer and not model.has_own_layers:
        return True
    if reason := _overridden_call(model) or _differing_steps(model):
        logger.warning(f"Decoding goes without a cache, which is far slower, because {reason}.")
    return not reason


def _overridden_call(model: Transformer) -> str | None:
    parts: list[tuple[Any, type, str]] = [(model, Transformer, "decode_hidden")]
    for layer in model.decoder.layers:
        parts += [(layer, DecoderLayer, "step")]
        parts += [(each, MultiHeadAttention, "attend") for each in (layer.self_attention, layer.cross_attention)]
    for part, base, cached in parts:
        if overrides(part, base, "call") and not overrides(part, base, cached):
            return f"{type(part).__name__} overrides call but not {cached}"
    return None


def _differing_steps(model: Transformer) -> str | None:
    with tf.init_scope():
        ids = tf.constant([[2, 1, 3, 1][: model.max_positions]])
        decoder = layered_decoder(model, model.target_embedding.output_projection(), ids)
        state, logits = decoder.first_state, []
        for position in range(ids.shape[1]):
            scores, state = decoder.step(ids[:, position], position, state)
            logits.append(scores)
        same = logits_agree(tf.stack(logits, axis=1), model((ids, ids), training=False), model.compute_dtype)
    return None if same else "the model's cached steps give other logits than its call"
