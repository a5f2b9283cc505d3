"""The loss's terms and gradients straight from the decoder's output, without ever holding all the logits.

The logits, `hidden @ tableᵀ + bias`, are by far the largest tensor of a step. Their gradient is the softmax less the
smoothed target. Smoothing's part is the same for every id, and cheap. The rest is taken a few tokens at a time, while
their logits are in the processor's cache.
"""

from typing import Any, NamedTuple

import tensorflow as tf

from keras_transformer.training.loss import TokenScores

CHUNK_TOKENS = 256


class Factors(NamedTuple):
    """What the logits are made of, or something about each of these."""

    hidden: Any  # [tokens, d_model]
    table: Any  # [vocab, d_model]
    bias: Any = None  # [vocab]


def score_in_chunks(
    factors: Factors, labels: tf.Tensor, label_smoothing: float, wanted: Factors
) -> tuple[TokenScores, Factors]:
    """The scores of real tokens `labels`, and the summed cross-entropy's gradient for each factor that is `wanted`."""
    hidden, table, bias = factors
    on_each, mean_row = label_smoothing / table.shape[0], _sum_of_rows(table) / table.shape[0]
    per_token, per_id = _over_chunks(factors, labels, 1 - label_smoothing, wanted)
    gradients = Factors(
        per_token["hidden"] - label_smoothing * mean_row if wanted.hidden else None,
        per_id["table"] - on_each * _sum_of_rows(hidden) if wanted.table else None,
        per_id["bias"] - on_each * tf.cast(tf.size(labels), tf.float32) if wanted.bias else None,
    )
    mean_logits = tf.linalg.matvec(hidden, mean_row) + (0.0 if bias is None else tf.reduce_mean(bias))
    log_totals = per_token["log_total"]
    return TokenScores(per_token["label_logit"] - log_totals, mean_logits - log_totals, per_token["correct"]), gradients


def _over_chunks(
    factors: Factors, labels: tf.Tensor, on_label: float, wanted: Factors
) -> tuple[dict[str, tf.Tensor], dict[str, tf.Tensor]]:
    """The terms of `_terms_of_chunk`: those for each token joined, and those for each id summed."""
    width = factors.table.shape[1]
    size = max(CHUNK_TOKENS, width)  # each chunk reads the table, and writes a gradient as large
    chunks = tf.maximum(1, -(-tf.size(labels) // size))
    shapes: dict[str, list[int | None]] = {"label_logit": [None], "log_total": [None], "correct": [None]}
    if wanted.hidden:
        shapes["hidden"] = [None, width]

    def terms_at(index: tf.Tensor, arrays: dict[str, tf.TensorArray]) -> tuple[Any, dict[str, tf.Tensor]]:
        tokens = slice(index * size, (index + 1) * size)
        terms = _terms_of_chunk(factors._replace(hidden=factors.hidden[tokens]), labels[tokens], on_label, wanted)
        return {name: array.write(index, terms.pop(name)) for name, array in arrays.items()}, terms

    def add_chunk(index: tf.Tensor, arrays: dict[str, tf.TensorArray], sums: dict[str, tf.Tensor]) -> Any:
        arrays, terms = terms_at(index, arrays)
        return index + 1, arrays, {name: total + terms[name] for name, total in sums.items()}

    empty = {name: tf.TensorArray(tf.float32, chunks, infer_shape=False, element_shape=s) for name, s in shapes.items()}
    first = (1, *terms_at(tf.constant(0), empty))  # so the sums need not start from zeros
    _, arrays, sums = tf.while_loop(lambda at, *_: at < chunks, add_chunk, first, parallel_iterations=1)
    return {name: array.concat() for name, array in arrays.items()}, sums


def _terms_of_chunk(chunk: Factors, labels: tf.Tensor, on_label: float, wanted: Factors) -> dict[str, tf.Tensor]:
    """All that needs each logit. Under a factor's name is its gradient, but for the part that smoothing adds."""
    logits = tf.matmul(chunk.hidden, chunk.table, transpose_b=True)  # [tokens, vocab]
    if chunk.bias is not None:
        logits += chunk.bias
    places = tf.stack([tf.range(tf.size(labels)), labels], axis=1)
    highest, label_logit = tf.reduce_max(logits, axis=1), tf.gather_nd(logits, places)
    with tf.control_dependencies([highest, label_logit]):  # the last reader of a tensor may overwrite it
        softmax = tf.nn.softmax(logits)
    # The one op is far faster than its parts, but keeps its total to itself. The likeliest id, which cannot
    # underflow, gives it away.
    log_total = highest - tf.math.log(tf.reduce_max(softmax, axis=1))
    with tf.control_dependencies([log_total]):
        errors = tf.tensor_scatter_nd_sub(softmax, places, tf.fill(tf.shape(labels), float(on_label)))
    terms = {"label_logit": label_logit, "log_total": log_total, "correct": tf.cast(label_logit >= highest, tf.float32)}
    if wanted.hidden:
        terms["hidden"] = errors @ chunk.table
    if wanted.table:
        terms["table"] = tf.matmul(errors, chunk.hidden, transpose_a=True)
    if wanted.bias:
        terms["bias"] = _sum_of_rows(errors)
    return terms


def _sum_of_rows(matrix: tf.Tensor) -> tf.Tensor:
    return tf.raw_ops.BiasAddGrad(out_backprop=matrix)  # `reduce_sum` would walk down each column
