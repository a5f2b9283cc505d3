"""Greedy decoding in fewer passes: a cheap draft proposes tokens, and one pass checks them all (Stern et al. 2018)."""

from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from keras_transformer.decoding.step import IMPOSSIBLE, Decoded, Step, loop, pad_last, run_step
from keras_transformer.decoding.top_k import top_k
from keras_transformer.support.special_ids import END, START


class Progress(NamedTuple):
    """All that one pass hands to the next."""

    goes_on: tf.Tensor
    passes: tf.Tensor
    ids: tf.Tensor  # [1 + written], from the start token on
    log_probs: tf.Tensor  # [written]
    state: Any


def greedy_with_drafts(
    check: Step,
    propose: Callable[[tf.Tensor, tf.Tensor, Any], tf.Tensor],
    rewind: Callable[[Any, tf.Tensor, tf.Tensor], Any],
    state: Any,
    limit: tf.Tensor | int,
    *,
    min_length: int = 0,
    start: tf.Tensor | int = START,
    end: int = END,
) -> tuple[Decoded, tf.Tensor]:
    """What `greedy` gives for a batch of one sentence, whatever the drafts are, and how many passes that took.

    Args:
        check: A step function whose rows are successive tokens of the sentence, the first of them at `position`.
        propose: `(token [1], most, state)` to a guess at the tokens that follow, `[0 to most]`.
        rewind: `(state, position, kept)` to the state as if the check at `position` had had only `kept` tokens.
    """

    def advance(old: Progress) -> Progress:
        position, token = tf.size(old.log_probs), old.ids[-1:]
        draft = propose(token, limit - position - 1, old.state)
        fed = tf.concat([token, draft], axis=0)
        (logits, log_total), state = run_step(check, fed, position, old.state)
        if min_length:
            logits = _without_end(logits, tf.minimum(min_length - position, tf.size(fed)), end)
        best, chosen = (tf.reshape(column, [-1]) for column in top_k(logits, 1))
        log_probs = best - tf.reshape(log_total, [-1])

        # The first choice that departs from the draft is the last that was made after the right tokens.
        goes_on = (chosen != end) & (log_probs > IMPOSSIBLE)
        followed = goes_on & (chosen == tf.concat([draft, [-1]], axis=0))
        kept = tf.argmin(tf.cast(followed, tf.float32), output_type=tf.int32) + 1
        return Progress(
            goes_on[kept - 1] & (position + kept < limit),
            old.passes + 1,
            tf.concat([old.ids, chosen[:kept]], axis=0),
            tf.concat([old.log_probs, log_probs[:kept]], axis=0),
            rewind(state, position, kept),
        )

    first = Progress(True, 0, tf.reshape(start, [1]), tf.zeros([0]), state)
    last = loop(lambda each: each.goes_on, advance, first)
    ids, log_probs = pad_last(last.ids[1:], limit), pad_last(last.log_probs, limit)
    decoded = Decoded(ids, log_probs, tf.reduce_sum(log_probs), tf.size(last.log_probs), last.ids[-1] == end)
    return Decoded(*(part[None, None] for part in decoded)), last.passes


def _without_end(logits: tf.Tensor, count: tf.Tensor, end: int) -> tf.Tensor:
    """In the first `count` rows."""
    rows = tf.range(tf.maximum(count, 0))[:, None]
    places = tf.pad(rows, [[0, 0], [0, 1]], constant_values=end)
    return tf.tensor_scatter_nd_update(logits, places, tf.fill([tf.size(rows)], IMPOSSIBLE))
