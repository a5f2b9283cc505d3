"""The loss's terms and gradients straight from the decoder's output, without ever holding all the logits.

The logits, `hidden @ tableᵀ + bias`, are by far the largest tensor of a step. Their gradient is the softmax less the
smoothed target. The target's part is cheap: a share for every id, and the rest for the label. Only the softmax needs
each logit, and it is taken a chunk of tokens at a time.
"""

from typing import Any, NamedTuple

import tensorflow as tf

from keras_transformer.training.loss import TokenScores

CHUNK_TOKENS = 256  # few enough for their logits to stay in the processor's cache


class Factors(NamedTuple):
    """What the logits are made of, or something about each of these."""

    hidden: Any  # [tokens, d_model]
    table: Any  # [vocab, d_model]
    bias: Any = None  # [vocab]


class ChunkedLoss:
    """The `scores` of real tokens, and the gradients of their summed cross-entropy.

    Args:
        labels: `[tokens]`.
        wanted: For each factor, whether its gradient will be asked for.
    """

    def __init__(self, factors: Factors, labels: tf.Tensor, label_smoothing: float, wanted: Factors) -> None:
        self.factors = factors
        self.labels = labels
        self.label_smoothing = label_smoothing
        self.wanted = wanted
        vocab_size, d_model = factors.table.shape
        # A wide model's chunks are larger, as each reads the whole table and writes a gradient as large.
        self.chunk_size = max(CHUNK_TOKENS, 2 * d_model)
        self.mean_row = _sum_of_rows(factors.table) / vocab_size  # [d_model]

        last = tf.maximum(tf.size(labels) - 1, 0) // self.chunk_size
        arrays, self.sums_before_last = self._chunks_before(last)
        with tf.control_dependencies(tf.nest.flatten(self.sums_before_last)):  # one chunk's logits at a time
            terms, self.last_hidden, self.last_softmax = self._chunk(last)
        self.terms = {name: array.write(last, terms[name]).concat() for name, array in arrays.items()}

    def scores(self) -> TokenScores:
        mean_logit = tf.linalg.matvec(self.factors.hidden, self.mean_row)
        if self.factors.bias is not None:
            mean_logit += tf.reduce_mean(self.factors.bias)
        log_total = self.terms["log_total"]
        return TokenScores(self.terms["label_logit"] - log_total, mean_logit - log_total, self.terms["correct"])

    def hidden_gradient(self) -> tf.Tensor:
        label_rows = tf.gather(self.factors.table, self.labels)
        of_target = (1 - self.label_smoothing) * label_rows + self.label_smoothing * self.mean_row
        return self.terms["hidden"] - of_target

    def output_gradients(self) -> dict[str, list[tf.Tensor | tf.IndexedSlices]]:
        """Those of the "table" and the "bias", each as a dense part and a part for the labels' rows.

        The last chunk's share is only computed here, so that it can come late.
        """
        sums = self._add_chunk(self.sums_before_last, self.last_hidden, self.last_softmax)
        read_by_label = {"table": self.factors.hidden, "bias": tf.ones_like(self.labels, tf.float32)}
        gradients = {}
        for name, total in sums.items():
            factor = getattr(self.factors, name)
            values = -(1 - self.label_smoothing) * read_by_label[name]
            of_labels = tf.IndexedSlices(values, self.labels, tf.shape(factor))
            gradients[name] = [tf.ensure_shape(total, factor.shape), of_labels]
        return gradients

    def _chunks_before(self, last: tf.Tensor) -> tuple[dict[str, tf.TensorArray], dict[str, tf.Tensor]]:
        """The terms of each chunk's tokens, and the gradients of the table and the bias so far."""
        hidden, table, _ = self.factors
        shapes: dict[str, list[int | None]] = {"label_logit": [None], "log_total": [None], "correct": [None]}
        if self.wanted.hidden:
            shapes["hidden"] = [None, table.shape[1]]
        arrays = {
            name: tf.TensorArray(tf.float32, last + 1, infer_shape=False, element_shape=shape)
            for name, shape in shapes.items()
        }

        # The sums start from smoothing's part. That is one row, which the first chunk broadcasts to every id.
        share_of_each_id = self.label_smoothing / table.shape[0]
        sums = {}
        if self.wanted.table:
            sums["table"] = -share_of_each_id * _sum_of_rows(hidden)[None]  # [1, d_model]
        if self.wanted.bias:
            sums["bias"] = -share_of_each_id * tf.cast(tf.shape(self.labels), tf.float32)  # [1]

        def add_chunk(index: tf.Tensor, arrays: dict[str, tf.TensorArray], sums: dict[str, tf.Tensor]) -> Any:
            terms, chunk_hidden, softmax = self._chunk(index)
            arrays = {name: array.write(index, terms[name]) for name, array in arrays.items()}
            return index + 1, arrays, self._add_chunk(sums, chunk_hidden, softmax)

        any_rows = {name: tf.TensorShape([None, *total.shape[1:]]) for name, total in sums.items()}
        _, arrays, sums = tf.while_loop(
            lambda index, *_: index < last,
            add_chunk,
            (tf.constant(0), arrays, sums),
            shape_invariants=(tf.TensorShape([]), dict.fromkeys(arrays, tf.TensorShape(None)), any_rows),
            parallel_iterations=1,
        )
        return arrays, sums

    def _chunk(self, index: tf.Tensor) -> tuple[dict[str, tf.Tensor], tf.Tensor, tf.Tensor]:
        """All that needs each logit: the terms of the chunk's tokens, their rows of `hidden`, and their softmax."""
        tokens = slice(index * self.chunk_size, (index + 1) * self.chunk_size)
        hidden, labels = self.factors.hidden[tokens], self.labels[tokens]
        logits = tf.matmul(hidden, self.factors.table, transpose_b=True)  # [tokens, vocab]
        if self.factors.bias is not None:
            logits += self.factors.bias
        label_places = tf.stack([tf.range(tf.size(labels)), labels], axis=1)
        label_logit = tf.gather_nd(logits, label_places)
        highest = tf.reduce_max(logits, axis=1)
        with tf.control_dependencies([highest, label_logit]):  # the last reader of a tensor may overwrite it
            softmax = tf.nn.softmax(logits)
        # The one op is far faster than its parts, but does not return its total. The likeliest id, which cannot
        # underflow, gives it away.
        log_total = highest - tf.math.log(tf.reduce_max(softmax, axis=1))

        correct = tf.cast(label_logit >= highest, tf.float32)
        terms = {"label_logit": label_logit, "log_total": log_total, "correct": correct}
        if self.wanted.hidden:
            terms["hidden"] = softmax @ self.factors.table
        return terms, hidden, softmax

    def _add_chunk(self, sums: dict[str, tf.Tensor], hidden: tf.Tensor, softmax: tf.Tensor) -> dict[str, tf.Tensor]:
        added = {}
        if self.wanted.table:
            added["table"] = tf.matmul(softmax, hidden, transpose_a=True) + sums["table"]
        if self.wanted.bias:
            added["bias"] = _sum_of_rows(softmax) + sums["bias"]
        return added


def _sum_of_rows(matrix: tf.Tensor) -> tf.Tensor:
    return tf.raw_ops.BiasAddGrad(out_backprop=matrix)  # `reduce_sum` would walk down each column
