"""Beam search with a length penalty (section 6.1)."""

from typing import Any, NamedTuple

import tensorflow as tf

from keras_transformer.decoding.lengths import length_discount
from keras_transformer.decoding.phrases import Phrases
from keras_transformer.decoding.step import (
    IMPOSSIBLE,
    TINY,
    Decoded,
    Step,
    Written,
    loop,
    pad_last,
    run_step,
    take,
    with_rows,
)
from keras_transformer.decoding.top_k import top_k
from keras_transformer.support.special_ids import END, START

EVERY = 2**30


class Beams(NamedTuple):
    """Unfinished hypotheses of the sentences that are still being searched."""

    ids: tf.Tensor  # [sentences, beams, position]
    log_probs: tf.Tensor  # [sentences, beams, position]
    scores: tf.Tensor  # [sentences, beams]


class Pool(NamedTuple):
    """The best complete hypotheses of every sentence so far."""

    ranks: tf.Tensor  # [batch, n_best]: score / length penalty
    hypotheses: Decoded


class Search(NamedTuple):
    """All that one step hands to the next."""

    position: tf.Tensor
    active: tf.Tensor  # [sentences]: the rows of the batch that are still being searched
    tokens: tf.Tensor  # [sentences * beams]: the last token of each beam
    live: Beams
    pool: Pool
    phrases: Phrases | None
    state: Any  # the step function's own


def beam_search(
    step: Step,
    state: Any,
    limits: tf.Tensor,
    *,
    beam_size: int = 4,
    n_best: int = 1,
    length_penalty: float = 0.6,
    start: tf.Tensor | int = START,
    end: int = END,
    phrases: tf.Tensor | None = None,
    written: Written | None = None,
) -> Decoded:
    """The `n_best` hypotheses by log p / ((5 + length) / 6) ** length_penalty (Wu et al. 2016).

    A sentence leaves the batch when no live beam can beat what it will return. A hypothesis that
    reaches its limit competes as it is.

    Args:
        state: The first state, with one row for each sentence.
        limits: `[batch]`, the most tokens that each sentence may take, the end token included.
        start: The first token fed to `step`: one id, or one for each sentence.
        phrases: `[batch, phrases, length]`, padded with 0: runs of tokens that every hypothesis must hold.
        written: Tokens to go on from, fewer than any limit. `start` is the last of them, and `state` has had the rest.
    """
    if phrases is not None and beam_size < 2:
        raise ValueError("A search with phrases needs a beam_size of 2 or more: one beam is kept for writing them.")
    if length_penalty < 0 or not 1 <= n_best <= beam_size:
        raise ValueError(f"Beam search needs {length_penalty=} >= 0, and 1 <= {n_best=} <= {beam_size=}.")
    limits = tf.convert_to_tensor(limits, tf.int32)
    batch, longest = tf.size(limits), tf.maximum(tf.reduce_max(limits), 0)

    def rank(scores: tf.Tensor, length: tf.Tensor) -> tf.Tensor:
        discount = length_discount(tf.cast(length, tf.float32), length_penalty)
        return scores * tf.maximum(discount, TINY)  # never 0, as -inf * 0 is NaN

    def advance(search: Search) -> Search:
        active, live, progress = search.active, search.live, search.phrases
        sentences, width = tf.unstack(tf.shape(live.scores))
        length, limit = search.position + 1, tf.gather(limits, active)

        # Of 2K candidates at most K end here, one for each beam. So K can always go on.
        scores, state = run_step(step, search.tokens, search.position, search.state)
        logits, next_ids = top_k(scores.logits, 2 * beam_size)  # [sentences * width, k]
        if progress:
            logits, next_ids = progress.offer(scores.logits, next_ids, end)
        candidates, parents = _extend(live, next_ids, logits - scores.log_total, EVERY if progress else 2 * beam_size)
        progress = progress and progress.after(parents, candidates.ids[:, :, -1])

        ended = candidates.ids[:, :, -1] == end
        stops = ended | (length >= limit)[:, None]
        done = stops & progress.all_met if progress else stops

        def admitted() -> Pool:
            ids, log_probs = pad_last(candidates.ids, longest), pad_last(candidates.log_probs, longest)
            complete = Decoded(ids, log_probs, candidates.scores, tf.fill(tf.shape(ended), length), ended)
            ranks = tf.where(done, rank(candidates.scores, length), IMPOSSIBLE)
            return _admit(search.pool, active, Pool(ranks, complete), n_best)

        pool = tf.cond(tf.reduce_any(done), admitted, lambda: search.pool)  # in most steps, none is

        open_scores = tf.where(ended, IMPOSSIBLE, candidates.scores)
        picks = progress.allocate(open_scores, beam_size) if progress else _best(open_scores, beam_size)[1]
        live_scores = _pick(open_scores, picks)
        # A score only falls, so a beam's rank is at most today's score under the largest penalty.
        can_win = rank(live_scores[:, 0], limit) > tf.gather(pool.ranks[:, -1], active)
        staying = tf.cast(tf.where(can_win & (length < limit))[:, 0], tf.int32)
        live = _pick(candidates, picks)._replace(scores=live_scores)
        live = Beams(*(tf.gather(part, staying) for part in live))
        rows = tf.reshape(tf.gather(_pick(parents, picks), staying) + staying[:, None] * width, [-1])
        state = take(state, rows, staying, sentences_changed=tf.size(staying) < sentences)
        progress = progress and Phrases(*(tf.gather(part, staying) for part in progress.pick(picks)))
        tokens = tf.reshape(live.ids[:, :, -1], [-1])
        return Search(length, tf.gather(active, staying), tokens, live, pool, progress, state)

    # The search starts with one beam for each sentence, and widens at the first step.
    ids, log_probs = (part[:, None] for part in written or Written.nothing(batch))
    live = Beams(ids, log_probs, tf.reduce_sum(log_probs, axis=2))
    pool, progress = _empty_pool(batch, n_best, longest), None if phrases is None else Phrases.none_written(phrases)
    first = Search(tf.shape(ids)[2], tf.range(batch), tf.broadcast_to(start, [batch]), live, pool, progress, state)
    return loop(lambda search: tf.size(search.active) > 0, advance, first).pool.hypotheses


def _extend(live: Beams, next_ids: tf.Tensor, log_probs: tf.Tensor, count: int) -> tuple[Beams, tf.Tensor]:
    """Each sentence's `count` best extensions by one token, and the beam that each extends."""
    flat = [tf.shape(live.scores)[0], -1]  # [sentences, beams * k]
    scores, picks = _best(tf.reshape(tf.reshape(live.scores, [-1, 1]) + log_probs, flat), count)
    parents = picks // tf.shape(next_ids)[1]
    ids, log_probs = (
        tf.concat([_pick(history, parents), _pick(tf.reshape(new, flat), picks)[:, :, None]], axis=2)
        for history, new in ((live.ids, next_ids), (live.log_probs, log_probs))
    )
    return Beams(ids, log_probs, scores), parents


def _admit(pool: Pool, active: tf.Tensor, newcomers: Pool, n_best: int) -> Pool:
    """The pool with the best of the old and the new. The old come first, so an empty slot wins a tie at -inf."""
    both = tf.nest.map_structure(lambda old, new: tf.concat([tf.gather(old, active), new], axis=1), pool, newcomers)
    best = _pick(both, tf.math.top_k(both.ranks, n_best).indices)
    return tf.nest.map_structure(lambda old, new: with_rows(old, active, new), pool, best)


def _empty_pool(batch: tf.Tensor, n_best: int, longest: tf.Tensor) -> Pool:
    slots, tokens = [batch, n_best], [batch, n_best, longest]
    nothing = tf.fill(slots, IMPOSSIBLE)
    ids, lengths = tf.zeros(tokens, tf.int32), tf.zeros(slots, tf.int32)
    return Pool(nothing, Decoded(ids, tf.zeros(tokens), nothing, lengths, tf.zeros(slots, tf.bool)))


def _best(scores: tf.Tensor, count: int) -> tuple[tf.Tensor, tf.Tensor]:
    return tf.math.top_k(scores, tf.minimum(count, tf.shape(scores)[1]))


def _pick(nest: Any, indexes: tf.Tensor) -> Any:
    """From each `[sentences, n, ...]`, each sentence's own `indexes`."""
    return tf.nest.map_structure(lambda tensor: tf.gather(tensor, indexes, batch_dims=1), nest)
