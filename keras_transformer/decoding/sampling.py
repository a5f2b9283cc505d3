"""Decoding along one path: the likeliest token at each step, or a random one."""

from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from keras_transformer.decoding.step import IMPOSSIBLE, TINY, Decoded, Step, Written, loop, pad_last, run_step, take
from keras_transformer.decoding.top_k import top_k as highest
from keras_transformer.support.special_ids import END, START


class Path(NamedTuple):
    """All that one step hands to the next."""

    position: tf.Tensor
    active: tf.Tensor  # [rows]: those of the batch that have not ended
    tokens: tf.Tensor  # [rows]: the last token of each
    written: tuple[tf.Tensor, ...]  # [batch, longest] each: ids, their log-probabilities, and 1 where there is one
    state: Any  # the step function's own


def greedy(
    step: Step,
    state: Any,
    limits: tf.Tensor,
    *,
    start: tf.Tensor | int = START,
    end: int = END,
    written: Written | None = None,
) -> Decoded:
    """One hypothesis for each sentence. The arguments are those of `beam_search`."""
    decoded = _follow(step, state, limits, lambda logits, *_: highest(logits, 1)[1][:, 0], start, end, written)
    return Decoded(*(part[:, None] for part in decoded))


def sample(
    step: Step,
    state: Any,
    limits: tf.Tensor,
    *,
    seed: tf.Tensor | int,
    samples: int = 1,
    temperature: float = 1.0,
    top_k: int | None = None,
    top_p: float | None = None,
    streams: tf.Tensor | None = None,
    start: tf.Tensor | int = START,
    end: int = END,
    written: Written | None = None,
) -> Decoded:
    """`samples` random hypotheses for each sentence, in the order drawn. Scores are the model's own.

    Args:
        temperature: Divides the logits.
        top_k: Draw from the k likeliest tokens.
        top_p: Of those, draw from the fewest likeliest that together have this probability.
        streams: `[batch]`, a number that picks each sentence's random stream. By default its row.
    """
    if temperature <= 0:
        raise ValueError(f"temperature must be above 0, but is {temperature}. For the likeliest token, use greedy.")
    limits = tf.convert_to_tensor(limits, tf.int32)
    batch, longest = tf.size(limits), tf.maximum(tf.reduce_max(limits), 0)
    seed = tf.cast(seed, tf.int64) if tf.is_tensor(seed) else tf.constant(seed, tf.int64)
    uniforms = tf.map_fn(
        lambda stream: tf.random.stateless_uniform([longest, samples], tf.stack([seed, stream])),
        tf.cast(tf.range(batch) if streams is None else streams, tf.int64),
        fn_output_signature=tf.float32,
    )
    uniforms = tf.reshape(tf.transpose(uniforms, [0, 2, 1]), [batch * samples, longest])

    def draw(logits: tf.Tensor, rows: tf.Tensor, position: tf.Tensor) -> tf.Tensor:
        ids = None
        if top_k is not None or top_p is not None:
            logits, ids = highest(logits, top_k or 2**30)
        if temperature < 1e-3:  # or the logits themselves could overflow
            logits -= tf.reduce_max(logits, axis=1, keepdims=True)
        probabilities = tf.nn.softmax(logits / min(max(temperature, TINY), 1 / TINY))
        if top_p is not None:
            probabilities *= tf.cast(tf.cumsum(probabilities, axis=1, exclusive=True) < max(top_p, TINY), tf.float32)
        # The first token whose running sum reaches a point in (0, total], so never one of probability 0.
        sums = tf.cumsum(probabilities, axis=1)
        points = (1 - tf.gather(uniforms[:, position], rows))[:, None] * sums[:, -1:]
        picks = tf.searchsorted(sums, points)[:, 0]
        return picks if ids is None else tf.gather(ids, picks, batch_dims=1)

    copies = tf.repeat(tf.range(batch), samples)
    start = tf.gather(tf.broadcast_to(start, [batch]), copies)
    state, written = take((state, written), copies, copies)
    decoded = _follow(step, state, tf.gather(limits, copies), draw, start, end, written)
    return Decoded(*(tf.reshape(part, [batch, samples, longest][: part.shape.rank + 1]) for part in decoded))


def _follow(
    step: Step,
    state: Any,
    limits: tf.Tensor,
    choose: Callable[..., tf.Tensor],
    start: tf.Tensor | int,
    end: int,
    written: Written | None,
) -> Decoded:
    limits = tf.convert_to_tensor(limits, tf.int32)
    batch, longest = tf.size(limits), tf.maximum(tf.reduce_max(limits), 0)

    def advance(path: Path) -> Path:
        position, active = path.position, path.active
        scores, state = run_step(step, path.tokens, position, path.state)
        tokens = choose(scores.logits, active, position)
        log_probs = tf.gather(scores.logits, tokens, batch_dims=1) - scores.log_total[:, 0]
        places = tf.stack([active, tf.fill(tf.shape(active), position)], axis=1)
        news = zip(path.written, (tokens, log_probs, tf.ones_like(tokens)), strict=True)
        written = tuple(tf.tensor_scatter_nd_update(old, places, new) for old, new in news)

        goes_on = (tokens != end) & (position + 1 < tf.gather(limits, active)) & (log_probs > IMPOSSIBLE)
        staying = tf.where(goes_on)[:, 0]
        state = tf.cond(tf.reduce_all(goes_on), lambda: state, lambda: take(state, staying, staying))
        return Path(position + 1, tf.gather(active, staying), tf.gather(tokens, staying), written, state)

    ids, log_probs = written or Written.nothing(batch)
    begun = tuple(pad_last(part, longest) for part in (ids, log_probs, tf.ones_like(ids)))
    first = Path(tf.shape(ids)[1], tf.range(batch), tf.broadcast_to(start, [batch]), begun, state)
    ids, log_probs, used = loop(lambda path: tf.size(path.active) > 0, advance, first).written
    finished = tf.reduce_any((ids == end) & (used == 1), axis=1)
    return Decoded(ids, log_probs, tf.reduce_sum(log_probs, axis=1), tf.reduce_sum(used, axis=1), finished)
