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

from keras_transformer.decoding.model_steps import CachedDecoder
from keras_transformer.decoding.step import Shared
from keras_transformer.export.onnx import import_onnx_runtime
from keras_transformer.export.onnx.folder import write_model
from keras_transformer.model import Transformer
from keras_transformer.support.cores import LANES, usable_cores
from keras_transformer.support.lanes import decoding_lanes
from keras_transformer.translation.engines.cache import open_converted, open_uncached
from keras_transformer.translation.engines.weight_watch import WeightWatch

_in_use = weakref.WeakValueDictionary[object, "OnnxEngine"]()


def engine_for(model: Transformer, quantization: str, long_sources: bool = False) -> "OnnxEngine":
    """One serves every set of options."""
    key = quantization, long_sources, *map(id, model.weights)
    return _in_use.get(key) or _in_use.setdefault(key, OnnxEngine(model, quantization, long_sources))


@dataclass
class Opened:
    """Sessions of the same graphs, which may differ in their number of threads."""

    for_one_row: Any
    for_several: Any


class OnnxEngine:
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
        parts = tf.nest.flatten(source)
        number = tf.numpy_function(self._begin, parts, tf.int64)

        def run(function: Callable[..., Any], width: int, tokens: tf.Tensor, position: Any, state: Any) -> Any:
            rows, sentences = state
            tokens = tokens[:, None] if tokens.shape.rank == 1 else tokens
            result = tf.numpy_function(function, [number, tokens, position, rows, sentences.value], tf.float32)
            result.set_shape([None, width])
            return result, (tf.range(tf.size(rows)), Shared(tf.range(tf.size(sentences.value))))

        embedding, rows = self.model.target_embedding, tf.range(tf.shape(parts[0])[0])

        class InTheRuntime(CachedDecoder):
            step = staticmethod(partial(run, self._logits, embedding.vocab_size))  # one call of Python, and not two

        return InTheRuntime(
            (rows, Shared(rows)),
            partial(run, self._hidden, embedding.d_model),
            embedding.output_projection(),
            partial(self.model.forward_pass.encode, source, training=False),
            lambda: tf.numpy_function(self._end, [number], []),
        )

    def _opened(self, fingerprint: bytes) -> Any:
        model, cores = self.model, usable_cores()

        def convert(folder: Path) -> None:
            write_model(model, folder, self.quantization, self.long_sources)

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

    def _hidden(self, number: int, tokens: Any, position: int, rows: np.ndarray, sentences: np.ndarray) -> np.ndarray:
        decoding = self._decodings[int(number)]
        decoding.keep(sentences)
        return decoding.hidden(tokens, int(position), rows)

    def _logits(self, number: int, *step: Any) -> np.ndarray:
        return self._decodings[int(number)].sessions.logits(self._hidden(number, *step))

    def _end(self, number: int) -> None:
        del self._decodings[int(number)]
