"""ONNX Runtime as the step function of our own search.

The cache stays with the runtime. The search's state is only the numbers of the rows, so when the search reorders its
state, the next step learns which row each hypothesis comes from.
"""

import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from keras_transformer.decoding import Decoded
from keras_transformer.decoding.model_steps import CachedDecoder
from keras_transformer.decoding.step import Shared
from keras_transformer.export.onnx import import_onnx_runtime
from keras_transformer.export.onnx.folder import write_model
from keras_transformer.layers.long_attention import LONG
from keras_transformer.model import Transformer
from keras_transformer.support.cores import LANES, usable_cores
from keras_transformer.support.lanes import decoding_lanes
from keras_transformer.translation.engines.cache import open_converted, open_uncached
from keras_transformer.translation.engines.weight_watch import WeightWatch
from keras_transformer.translation.sentence_search import SentenceBatch, SentenceSearch

_in_use = weakref.WeakValueDictionary[object, "OnnxModel"]()


class OnnxEngine:
    lanes = LANES

    def __init__(self, search: SentenceSearch, quantization: str, max_pieces: int) -> None:
        self._search = search
        self._models = [onnx_model(model, quantization, max_pieces > LONG) for model in search.models]

    def searcher(self, count: int) -> Callable[[SentenceBatch], Decoded]:
        return partial(self._search.run, lambda source, _: [model.decoder(source) for model in self._models], count)

    def follow_the_weights(self) -> None:
        for model in self._models:
            model.follow_the_weights()


def onnx_model(model: Transformer, quantization: str, long_sources: bool = False) -> "OnnxModel":
    """One serves every set of options."""
    key = quantization, long_sources, *map(id, model.weights)
    return _in_use.get(key) or _in_use.setdefault(key, OnnxModel(model, quantization, long_sources))


@dataclass
class Opened:
    """Sessions of the same graphs, which may differ in their number of threads."""

    for_one_row: Any
    for_several: Any


class OnnxModel:
    def __init__(self, model: Transformer, quantization: str, long_sources: bool) -> None:
        self.model, self.quantization, self.long_sources = model, quantization, long_sources
        self._runtime = import_onnx_runtime()
        self._watch, self._converted_from, self._lock = WeightWatch(model), b"", threading.Lock()
        self._sessions: Any = None
        self._decodings: dict[int, Any] = {}  # those under way
        self._numbers = count()

    def follow_the_weights(self) -> None:
        """Call it before a search. The model is converted again if any weight has changed."""
        with self._lock:
            if (fingerprint := self._watch.fingerprint()) != self._converted_from:
                self._sessions, self._converted_from = self._opened(fingerprint), fingerprint

    def decoder(self, source: Any) -> CachedDecoder:
        """Its `hidden` gives the logits already, so that a step is one call of Python."""
        parts = tf.nest.flatten(source)
        number = tf.numpy_function(self._begin, parts, tf.int64)

        def step(tokens: tf.Tensor, position: Any, state: Any) -> tuple[tf.Tensor, Any]:
            parents, sentences = state
            logits = tf.numpy_function(self._logits, [number, tokens, position, parents, sentences.value], tf.float32)
            logits.set_shape([None, self.model.target_embedding.vocab_size])
            with tf.control_dependencies([logits]):  # the runtime's cache is in the next step's state only after this
                return logits, (tf.range(tf.size(parents)), Shared(tf.range(tf.size(sentences.value))))

        def release() -> None:
            tf.numpy_function(self._end, [number], [])

        rows = tf.range(tf.shape(parts[0])[0])
        return CachedDecoder((rows, Shared(rows)), step, lambda logits: logits, release)

    def _opened(self, fingerprint: bytes) -> Any:
        model, cores = self.model, usable_cores()

        def convert(folder: Path) -> None:
            write_model(model, folder, self.quantization, self.long_sources, cache_in_place=True)

        def load(folder: Path) -> Opened:
            with_threads = cache(partial(self._runtime.Sessions, folder))
            if model.front_end is not None:  # it is searched in no lanes
                return Opened(with_threads(cores), with_threads(cores))
            if decoding_lanes(model.config.d_model) > 1:  # its products are too small to share between threads
                return Opened(with_threads(1), with_threads(1))
            return Opened(with_threads(cores), with_threads(max(1, cores - LANES + 1)))  # each lane is a thread too

        if type(model) is not Transformer or model.has_own_layers:  # nothing tells whether a user's code has changed
            return open_uncached(convert, load)
        made_of = model.get_config(), self.long_sources, fingerprint
        return open_converted("onnx", self.quantization, made_of, convert, load)

    def _begin(self, *source: np.ndarray) -> np.int64:
        sessions = self._sessions.for_one_row if len(source[0]) == 1 else self._sessions.for_several
        self._decodings[number := next(self._numbers)] = self._runtime.Decoding(sessions, source)
        return np.int64(number)

    def _logits(
        self, number: int, tokens: Any, position: int, parents: np.ndarray, sentences: np.ndarray
    ) -> np.ndarray:
        decoding = self._decodings[int(number)]
        decoding.keep(sentences)
        return decoding.sessions.logits(decoding.hidden(tokens, int(position), parents))

    def _end(self, number: int) -> None:
        del self._decodings[int(number)]
