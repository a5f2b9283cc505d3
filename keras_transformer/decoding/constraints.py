"""Wrappers of a step function. Those that keep something take the first state too, and return both."""

import math
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from keras_transformer.decoding.step import IMPOSSIBLE, Scores, Step, run_step
from keras_transformer.support.special_ids import END, PAD


def forbid(step: Step, ids: Sequence[int], *, min_length: int = 0, end: int = END) -> Step:
    """Never write these tokens, nor the end token before `min_length` others."""
    places = [[index] for index in (*ids, end)]

    def wrapped(tokens: tf.Tensor, position: tf.Tensor, state: Any) -> tuple[Scores, Any]:
        scores, state = run_step(step, tokens, position, state)
        penalties = tf.where(position < min_length, [IMPOSSIBLE] * len(places), [*[IMPOSSIBLE] * len(ids), 0.0])
        bias = tf.scatter_nd(places, penalties, [scores.logits.shape[1] or tf.shape(scores.logits)[1]])
        with tf.control_dependencies([scores.log_total]):  # as the last reader of the logits, it can work in place
            return scores._replace(logits=tf.nn.bias_add(scores.logits, bias)), state

    return wrapped


def force_prefix(step: Step, state: Any, prefixes: tf.Tensor) -> tuple[Step, Any]:
    """Begin each sentence with its row of `prefixes`, `[batch, length]` padded with 0."""

    def wrapped(tokens: tf.Tensor, position: tf.Tensor, state: Any) -> tuple[Scores, Any]:
        prefixes, inner = state
        scores, inner = run_step(step, tokens, position, inner)
        forced = prefixes[:, tf.minimum(position, tf.shape(prefixes)[1] - 1)][:, None]
        allowed = (forced == PAD) | (forced == tf.range(tf.shape(scores.logits)[1]))
        return scores._replace(logits=tf.where(allowed, scores.logits, IMPOSSIBLE)), (prefixes, inner)

    return wrapped, (tf.pad(tf.convert_to_tensor(prefixes, tf.int32), [[0, 0], [0, 1]]), state)


def block_ngrams(
    step: Step, state: Any, n: int, *, batch_size: tf.Tensor | int, fed: tf.Tensor | None = None
) -> tuple[Step, Any]:
    """Write no run of `n` tokens twice, unless nothing else is allowed, as inside a forced prefix.

    `fed`, `[batch, length]`, holds the tokens that `state` has had already, from the start token on.
    """

    def wrapped(tokens: tf.Tensor, position: tf.Tensor, state: Any) -> tuple[Scores, Any]:
        fed, inner = state
        scores, inner = run_step(step, tokens, position, inner)
        fed = tf.concat([fed, tokens[:, None]], axis=1)
        written = fed[:, 1:]  # [rows, position], without the start token
        starts = tf.range(tf.maximum(position - n + 1, 0))
        ngrams = tf.gather(written, starts[:, None] + tf.range(n), axis=1)  # [rows, n-grams so far, n]
        context = tf.gather(fed, tf.maximum(tf.range(position - n + 2, position + 1), 0), axis=1)  # [rows, n - 1]
        repeats = tf.cast(tf.where(tf.reduce_all(ngrams[:, :, :-1] == context[:, None], axis=2)), tf.int32)
        places = tf.stack([repeats[:, 0], tf.gather_nd(ngrams[:, :, -1], repeats)], axis=1)
        logits = tf.tensor_scatter_nd_update(scores.logits, places, tf.fill(tf.shape(places)[:1], IMPOSSIBLE))
        stuck = tf.reduce_max(logits, axis=1, keepdims=True) == IMPOSSIBLE
        return scores._replace(logits=tf.where(stuck, scores.logits, logits)), (fed, inner)

    return wrapped, (tf.zeros([batch_size, 0], tf.int32) if fed is None else fed, state)


def ensemble(steps: Sequence[Step], states: Sequence[Any]) -> tuple[Step, Any]:
    """Predict with the mean of several step functions' probabilities."""

    def wrapped(tokens: tf.Tensor, position: tf.Tensor, states: Any) -> tuple[Scores, Any]:
        results = [run_step(step, tokens, position, state) for step, state in zip(steps, states, strict=True)]
        log_sums = tf.reduce_logsumexp([scores.logits - scores.log_total for scores, _ in results], axis=0)
        return Scores(log_sums, tf.fill([tf.size(tokens), 1], math.log(len(steps)))), [state for _, state in results]

    return wrapped, list(states)
