"""The search as TensorFlow ops in the text's own graph, over a cache that grows. A SavedModel holds this one."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Protocol

import tensorflow as tf

from keras_transformer.decoding import Decoded
from keras_transformer.decoding.cache_check import can_use_cache, decodes_as_stock
from keras_transformer.decoding.fused_step import PreparedWeights, fused_or_layered_decoder, prepare_weights
from keras_transformer.decoding.model_steps import CachedDecoder, layered_decoder
from keras_transformer.layers.masks import WithMask, mask_of
from keras_transformer.model import Transformer
from keras_transformer.support.lanes import decoding_lanes
from keras_transformer.support.tracing import Traced
from keras_transformer.translation.sentence_search import SentenceBatch, SentenceSearch


class Engine(Protocol):
    """What `TextGraph` needs to search its batches."""

    @property
    def lanes(self) -> int:
        """How many parts of a batch are searched at once."""

    def searcher(self, count: int) -> Callable[[SentenceBatch], Decoded]:
        """A function of TensorFlow's tensors that finds `count` hypotheses. It serves all batches of one call."""


class TensorFlowEngine:
    """`prepared` is given by an export, whose weights never change."""

    def __init__(self, search: SentenceSearch, longest_source: int, prepared: Sequence[PreparedWeights] = ()) -> None:
        self._search, self._longest_source, self._prepared = search, longest_source, prepared
        self.lanes = min(decoding_lanes(model.config.d_model) for model in search.models)
        ids = tf.TensorSpec([None, None], tf.int32)
        self._encoders = [Traced(partial(self._encode, model), ids) for model in search.models]

    def searcher(self, count: int) -> Callable[[SentenceBatch], Decoded]:
        prepared = tf.nest.map_structure(tf.convert_to_tensor, self._prepared)
        prepared = prepared or [prepare_weights(model) for model in self._search.models]

        def make_decoders(source: tf.Tensor, _size: int | None) -> list[CachedDecoder | None]:
            return [self._decoder(index, source, each) for index, each in enumerate(prepared)]

        return partial(self._search.run, make_decoders, count)

    @cached_property
    def _uses_cache(self) -> list[bool]:
        return [can_use_cache(model) for model in self._search.models]

    def _decoder(self, index: int, source: tf.Tensor, prepared: PreparedWeights) -> CachedDecoder | None:
        model = self._search.models[index]
        if not decodes_as_stock(model):
            return layered_decoder(model, model.encode(source)) if self._uses_cache[index] else None
        # All of a graph's searches share one trace of the encoder.
        encode = partial(self._encode, model) if tf.executing_eagerly() else self._encoders[index].graph
        encoded = WithMask(dtype=model.dtype_policy, name="with_mask")(encode(source))
        return fused_or_layered_decoder(model, encoded, prepared)

    def _encode(self, model: Transformer, source: tf.Tensor) -> list[tf.Tensor]:
        """A `tf.function` drops a Keras mask, so that travels beside the output."""
        encoded = model.forward_pass.encode(source, length_bound=self._longest_source, training=False)
        mask = mask_of(encoded)
        return [encoded] if mask is None else [encoded, mask]
