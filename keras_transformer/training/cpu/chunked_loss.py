"""The loss's terms and gradients straight from the decoder's output, without ever holding all the logits.

The logits, `hidden @ tableᵀ + bias`, are by far the largest tensor of a step. Their gradient is the softmax less the
smoothed target. The target's part is linear, and cheap. The softmax's part is taken a few tokens at a time, while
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
    vocab, mean_row = table.shape[0], tf.reduce_mean(table, axis=0)
    on_label, on_each = 1 - label_smoothing, label_smoothing / vocab

    def from_target(values: tf.Tensor) -> tf.Tensor:
        return tf.math.unsorted_segment_sum(-on_label * values, labels, vocab) - on_each * tf.reduce_sum(values, axis=0)

    per_id = {"table": from_target(hidden)} if wanted.table else {}
    if wanted.bias:
        per_id["bias"] = from_target(tf.ones_like(labels, tf.float32))
    per_token, per_id = _over_chunks(factors, labels, wanted, per_id)

    mean_logits = tf.linalg.matvec(hidden, mean_row)
    if bias is not None:
        mean_logits += tf.reduce_mean(bias)
    log_totals, d_hidden = per_token["log_total"], None
    if wanted.hidden:
        d_hidden = per_token["hidden"] - on_label * tf.gather(table, labels) - label_smoothing * mean_row
    scores = TokenScores(per_token["label_logit"] - log_totals, mean_logits - log_totals, per_token["correct"])
    return scores, Factors(d_hidden, per_id.get("table"), per_id.get("bias"))


def _over_chunks(
    factors: Factors, labels: tf.Tensor, wanted: Factors, per_id: dict[str, tf.Tensor]
) -> tuple[dict[str, tf.Tensor], dict[str, tf.Tensor]]:
    """The terms of `_softmax_terms`: those for each token joined, and those for each id added to `per_id`."""
    columns = tf.transpose(factors.hidden)  # with the tokens as columns, only one product transposes a large side
    chunks = tf.maximum(1, -(-tf.size(labels) // CHUNK_TOKENS))
    shapes: dict[str, list[int | None]] = {"label_logit": [None], "log_total": [None], "correct": [None]}
    if wanted.hidden:
        shapes["hidden"] = [None, factors.table.shape[1]]

    def add_chunk(index: tf.Tensor, arrays: dict[str, tf.TensorArray], sums: dict[str, tf.Tensor]) -> Any:
        tokens = slice(index * CHUNK_TOKENS, (index + 1) * CHUNK_TOKENS)
        chunk = factors._replace(hidden=factors.hidden[tokens])
        terms = _softmax_terms(chunk, columns[:, tokens], labels[tokens], wanted)
        arrays = {name: array.write(index, terms[name]) for name, array in arrays.items()}
        return index + 1, arrays, {name: total + terms[name] for name, total in sums.items()}

    empty = {name: tf.TensorArray(tf.float32, chunks, infer_shape=False, element_shape=s) for name, s in shapes.items()}
    _, arrays, sums = tf.while_loop(lambda at, *_: at < chunks, add_chunk, (0, empty, per_id), parallel_iterations=1)
    return {name: array.concat() for name, array in arrays.items()}, sums


def _softmax_terms(chunk: Factors, columns: tf.Tensor, labels: tf.Tensor, wanted: Factors) -> dict[str, tf.Tensor]:
    """All that needs each logit of a chunk. Under a factor's name is the softmax's part of its gradient."""
    logits = chunk.table @ columns  # [vocab, tokens]
    if chunk.bias is not None:
        logits += chunk.bias[:, None]
    highest = tf.reduce_max(logits, axis=0)
    label_logit = tf.gather_nd(logits, tf.stack([labels, tf.range(tf.size(highest))], axis=1))
    with tf.control_dependencies([label_logit]):  # the last reader of the logits may overwrite them
        exps = tf.exp(logits - highest)
    totals = tf.reduce_sum(exps, axis=0)
    correct = tf.cast(label_logit >= highest, tf.float32)
    terms = {"label_logit": label_logit, "log_total": highest + tf.math.log(totals), "correct": correct}
    # The softmax is exps / totals, and dividing is cheaper on the narrow side.
    if wanted.hidden:
        terms["hidden"] = tf.matmul(exps, chunk.table, transpose_a=True) / totals[:, None]
    if wanted.table:
        terms["table"] = exps @ (chunk.hidden / totals[:, None])
    if wanted.bias:
        terms["bias"] = tf.linalg.matvec(exps, 1 / totals)
    return terms
