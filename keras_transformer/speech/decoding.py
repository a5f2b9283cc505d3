"""A batch of windows through the model: their features, the encoder, and the search on the chosen engine."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from keras_transformer.decoding import Decoded
from keras_transformer.decoding.backend import is_compiling, map_tensors
from keras_transformer.decoding.compiled import Compiled, pad_rows
from keras_transformer.decoding.fused_step import fused_or_layered_decoder, prepare_weights
from keras_transformer.decoding.model_steps import CachedDecoder, layered_decoder
from keras_transformer.decoding.options import DecodingOptions
from keras_transformer.decoding.search import NO_LIMIT
from keras_transformer.layers.long_attention import LONG
from keras_transformer.layers.tensors import Tensor
from keras_transformer.model import Transformer
from keras_transformer.speech import RATE
from keras_transformer.speech.features import HOP, log_mel
from keras_transformer.speech.search import WindowFacts, WindowResult, prompt_length, search_windows
from keras_transformer.storage.speech_setup import SpeechSetup
from keras_transformer.translation.engines.xla import decoded_specs, through_python

PIECES_A_SECOND, EXTRA_PIECES = 20, 24  # the limit of an output. Some scripts take several pieces for a letter


class WindowBatch(NamedTuple):
    """Windows, in the order of their recordings and times. The last four fields are those of `WindowFacts`."""

    samples: Callable[[tf.Tensor], tf.Tensor]  # of a row
    lengths: tf.Tensor  # in samples
    seconds: tf.Tensor  # that silence fills them all up to
    timed: tf.Tensor
    recordings: tf.Tensor
    has_voice: tf.Tensor
    given_languages: tf.Tensor
    earlier_languages: tf.Tensor


class WindowDecoder:
    """`engine` is None for TensorFlow's own ops, "xla", or a model in ONNX Runtime."""

    def __init__(self, model: Transformer, setup: SpeechSetup, options: DecodingOptions, engine: Any) -> None:
        self._model, self._setup, self._options, self._engine = model, setup, options, engine
        self._room = (model.max_positions or NO_LIMIT) - prompt_length(setup)
        self._compiled = Compiled(self._encode_and_search, [model])

    def __call__(self, windows: WindowBatch) -> WindowResult:
        model = self._model
        limits = tf.minimum(_limit(windows.lengths), self._room)
        facts = WindowFacts(limits, *windows[3:])

        def features(row: tf.Tensor) -> tf.Tensor:
            return log_mel(windows.samples(row), windows.seconds, model.input[0].shape[-1])

        def encoded(row: tf.Tensor) -> tf.Tensor:
            return model.forward_pass.encode(features(row)[None], length_bound=LONG, training=False)[0]

        for_each_row = partial(_for_each, rows=tf.size(limits))
        features_spec = tf.TensorSpec(model.input[0].shape[1:])
        if self._engine == "xla":
            return through_python(self._search_arrays, _RESULT_SPECS, for_each_row(features, features_spec), facts)
        if self._engine is None:
            encoded_spec = tf.TensorSpec([None, model.config.d_model], model.compute_dtype)
            decoder = _tensorflow_decoder(model, for_each_row(encoded, encoded_spec))
        else:
            decoder = self._engine.decoder(for_each_row(features, features_spec))
        return search_windows(decoder, self._setup, self._options, facts)

    def _search_arrays(self, features: np.ndarray, facts: WindowFacts) -> WindowResult:
        result = self._compiled(*pad_rows((features, facts)))
        return map_tensors(lambda x: x[: len(features)], result)

    def _encode_and_search(self, features: Tensor, facts: WindowFacts) -> WindowResult:
        longest = size = None
        if is_compiling():
            longest = min(_limit(features.shape[1] * HOP), self._room)
            size = prompt_length(self._setup) + longest
        decoder = layered_decoder(self._model, self._model.encode(features), size)
        return search_windows(decoder, self._setup, self._options, facts, longest)


_RESULT_SPECS = WindowResult(
    Decoded(*(tf.TensorSpec([None] * (spec.shape.rank - 1), spec.dtype) for spec in decoded_specs(1))),
    no_speech=tf.TensorSpec([None]),
    languages=tf.TensorSpec([None], tf.int32),
)


def _limit(samples: Any) -> Any:
    return EXTRA_PIECES + samples // (RATE // PIECES_A_SECOND)


def _for_each(function: Callable[[tf.Tensor], tf.Tensor], spec: tf.TensorSpec, rows: tf.Tensor) -> tf.Tensor:
    return tf.map_fn(function, tf.range(rows), fn_output_signature=spec, parallel_iterations=1)  # to bound memory


def _tensorflow_decoder(model: Transformer, encoded: tf.Tensor) -> CachedDecoder:
    table, _, bias = model.target_embedding.output_projection()

    def logits(hidden: tf.Tensor) -> tf.Tensor:
        """Transposing so large a table takes longer than it saves on one window."""
        return tf.cast(tf.matmul(hidden, table, transpose_b=True) + (0 if bias is None else bias), tf.float32)

    return fused_or_layered_decoder(model, encoded, prepare_weights(model))._replace(logits=logits)
