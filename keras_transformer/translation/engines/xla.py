"""The search compiled by XLA, on Keras's current back end. TensorFlow's graph of the text calls it through Python."""

from collections.abc import Callable
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
import tensorflow as tf

from keras_transformer.decoding import Decoded
from keras_transformer.decoding.backend import BACKEND, map_tensors
from keras_transformer.decoding.cache_check import can_use_cache
from keras_transformer.decoding.compiled import Compiled, pad_ids, pad_rows, padded_size
from keras_transformer.decoding.model_steps import CachedDecoder, layered_decoder
from keras_transformer.decoding.randomness import within_int32
from keras_transformer.layers.tensors import Tensor
from keras_transformer.support.special_ids import PAD
from keras_transformer.translation.sentence_search import SentenceBatch, SentenceSearch

SHORTEST_PHRASES = 4  # that a batch's phrases, and their lengths, are padded to


class XlaEngine:
    lanes = 1

    def __init__(self, search: SentenceSearch) -> None:
        self._search = search
        self._compiled = cache(lambda count: Compiled(partial(search.run, self._decoders, count), search.models))

    def searcher(self, count: int) -> Callable[[SentenceBatch], Decoded]:
        return partial(through_python, partial(self._search_arrays, count), decoded_specs(count))

    def _search_arrays(self, count: int, batch: SentenceBatch) -> Decoded:
        rows, longest = len(batch.source), batch.limits.max()
        decoded = self._compiled(count)(self._padded(batch))
        decoded = map_tensors(lambda x: x[:rows], decoded)
        return decoded._replace(ids=decoded.ids[:, :, :longest], log_probs=decoded.log_probs[:, :, :longest])

    def _padded(self, batch: SentenceBatch) -> SentenceBatch:
        source, limits, prefix, phrases, randomness = batch
        source = pad_ids(source, PAD, self._search.max_positions)
        if prefix is not None:
            prefix = pad_ids(prefix, PAD)
        if phrases is not None:
            more_phrases = padded_size(phrases.shape[1], SHORTEST_PHRASES) - phrases.shape[1]
            phrases = pad_ids(np.pad(phrases, [(0, 0), (0, more_phrases), (0, 0)]), PAD, least=SHORTEST_PHRASES)
        randomness = map_tensors(lambda x: np.asarray(within_int32(x), np.int32), randomness)
        return pad_rows(SentenceBatch(source, limits, prefix, phrases, randomness))

    @cached_property
    def _uses_cache(self) -> list[bool]:
        return [can_use_cache(model, fixed=BACKEND != "torch") for model in self._search.models]

    def _decoders(self, source: Tensor, size: int | None) -> list[CachedDecoder | None]:
        return [
            layered_decoder(model, model.encode(source), size) if uses_cache else None
            for model, uses_cache in zip(self._search.models, self._uses_cache, strict=True)
        ]


def decoded_specs(count: int) -> Decoded:
    tokens, hypotheses = [None, count, None], [None, count]
    return Decoded(
        ids=tf.TensorSpec(tokens, tf.int32),
        log_probs=tf.TensorSpec(tokens, tf.float32),
        scores=tf.TensorSpec(hypotheses, tf.float32),
        lengths=tf.TensorSpec(hypotheses, tf.int32),
        finished=tf.TensorSpec(hypotheses, tf.bool),
    )


def through_python(function: Callable[..., Any], output_specs: Any, *inputs: Any) -> Any:
    """`function` of nests of NumPy arrays, as an op of TensorFlow on the same nests of tensors."""
    specs = tf.nest.flatten(output_specs)

    def on_arrays(*arrays: np.ndarray) -> list[np.ndarray]:
        remaining = iter(arrays)
        nested = tf.nest.map_structure(lambda x: None if x is None else np.asarray(next(remaining)), inputs)
        outputs = tf.nest.flatten(function(*nested))
        return [np.asarray(x, spec.dtype.as_numpy_dtype) for x, spec in zip(outputs, specs, strict=True)]

    tensors = [x for x in tf.nest.flatten(inputs) if x is not None]
    if tf.executing_eagerly():  # directly, so that an error or Ctrl-C stays what it is
        outputs = [tf.convert_to_tensor(x) for x in on_arrays(*map(np.asarray, tensors))]
    else:
        outputs = tf.nest.flatten(tf.numpy_function(on_arrays, tensors, [spec.dtype for spec in specs]))
        outputs = [tf.ensure_shape(x, spec.shape) for x, spec in zip(outputs, specs, strict=True)]
    return tf.nest.pack_sequence_as(output_specs, outputs)
