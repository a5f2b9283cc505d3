"""The model over given pairs of ids, for their scores and their attention, as ops of TensorFlow's graph of the text."""

import math
from collections.abc import Sequence

import numpy as np
import tensorflow as tf
from keras import ops

from keras_transformer.decoding.backend import BACKEND
from keras_transformer.decoding.cache_check import decodes_as_stock
from keras_transformer.decoding.compiled import Compiled, pad_ids, pad_rows, run_eagerly
from keras_transformer.layers.tensors import Tensor
from keras_transformer.model import Transformer
from keras_transformer.support.special_ids import PAD
from keras_transformer.translation.engines.xla import through_python


class WholePasses:
    """On another back end than TensorFlow, the graph calls the model through Python, in a few padded shapes."""

    def __init__(self, models: Sequence[Transformer], max_positions: int, length_bound: int) -> None:
        self._models, self._max_positions, self._length_bound = models, max_positions, length_bound
        self._compiled_scores = Compiled(self._scores, models)
        self._compiled_attention = Compiled(self._cross_attention, models)

    def scores(self, source: tf.Tensor, fed: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        """`[rows]`: the log-probability of the labels, under the mean of the models' probabilities."""
        if BACKEND == "tensorflow":
            return self._scores(source, fed, labels)

        def on_arrays(*ids: np.ndarray) -> np.ndarray:
            return self._compiled_scores(*pad_rows(self._padded(ids)))[: len(ids[0])]

        return through_python(on_arrays, tf.TensorSpec([None]), source, fed, labels)

    def cross_attention(self, source: tf.Tensor, fed: tf.Tensor) -> tf.Tensor:
        """The first model's: `[layers, rows, heads, fed, source]`."""
        if BACKEND == "tensorflow":
            return self._cross_attention(source, fed)

        def on_arrays(source: np.ndarray, fed: np.ndarray) -> np.ndarray:
            weights = self._compiled_attention(*pad_rows(self._padded([source, fed])))
            return weights[:, : len(source), :, : fed.shape[1], : source.shape[1]]

        return through_python(on_arrays, tf.TensorSpec([None] * 5), source, fed)

    def all_attention(self, source: np.ndarray, fed: np.ndarray) -> dict[str, np.ndarray]:
        """For one pair and each kind of attention, `[layers, heads, queries, keys]`. It runs op by op."""
        weights = run_eagerly(self._models[0].attention_weights, source, fed)
        return {kind: ops.convert_to_numpy(_stacked(layers)[:, 0]) for kind, layers in weights.items()}

    def _padded(self, ids: Sequence[np.ndarray]) -> list[np.ndarray]:
        return [pad_ids(each, PAD, self._max_positions) for each in ids]

    def _scores(self, source: Tensor, fed: Tensor, labels: Tensor) -> Tensor:
        of_each_model = []
        for model in self._models:
            log_probs = ops.log_softmax(ops.cast(self._logits(model, source, fed), "float32"))
            of_each_model.append(ops.take_along_axis(log_probs, ops.expand_dims(labels, 2), axis=2)[:, :, 0])
        log_probs = ops.logsumexp(ops.stack(of_each_model), axis=0) - math.log(len(self._models))
        return ops.sum(ops.where(labels != PAD, log_probs, 0.0), axis=1)

    def _logits(self, model: Transformer, source: Tensor, fed: Tensor) -> Tensor:
        if not decodes_as_stock(model):
            return model((source, fed), training=False)
        forward_pass, bound = model.forward_pass, self._length_bound
        memory = forward_pass.encode(source, length_bound=bound, training=False)
        return forward_pass.project(forward_pass.decode(fed, memory, length_bound=bound, training=False))

    def _cross_attention(self, source: Tensor, fed: Tensor) -> Tensor:
        return _stacked(self._models[0].attention_weights(source, fed)["cross"])


def _stacked(layers: list[Tensor]) -> Tensor:
    return ops.cast(ops.stack(layers), "float32")
