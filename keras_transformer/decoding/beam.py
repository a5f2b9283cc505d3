"""Beam search with a length penalty (section 6.1)."""

from typing import Any, NamedTuple

from keras import ops

from keras_transformer.decoding.backend import gather_each, is_compiling, map_tensors, only_if
from keras_transformer.decoding.lengths import length_discount
from keras_transformer.decoding.phrases import Phrases
from keras_transformer.decoding.search_loop import Advanced, limits_and_longest, run_search
from keras_transformer.decoding.step import (
    IMPOSSIBLE,
    TINY,
    Decoded,
    Step,
    as_decoded,
    indexes,
    run_step,
    write_at,
)
from keras_transformer.decoding.top_k import top_k
from keras_transformer.layers.tensors import Tensor
from keras_transformer.support.special_ids import END, START


class Beams(NamedTuple):
    """Unfinished hypotheses."""

    last_tokens: Tensor  # [sentences, beams]
    scores: Tensor  # [sentences, beams]
    ids: Tensor  # [sentences, beams, longest]
    log_probs: Tensor  # [sentences, beams, longest]


class Candidates(NamedTuple):
    """Beams with one more token, best first. Each is `[sentences, candidates]`."""

    parents: Tensor  # the beam that each extends
    tokens: Tensor
    log_probs: Tensor  # of that token
    scores: Tensor  # of the whole hypothesis


class Pool(NamedTuple):
    """The best complete hypotheses so far."""

    penalized_scores: Tensor  # [sentences, n_best]: score / length penalty
    lengths: Tensor  # [sentences, n_best]
    ids: Tensor  # [sentences, n_best, longest]
    log_probs: Tensor  # [sentences, n_best, longest]


class BeamProgress(NamedTuple):
    limits: Tensor  # [sentences]
    live: Beams
    result: Pool
    phrases: Phrases | None


def beam_search(
    step: Step,
    state: Any,
    limits: Tensor,
    *,
    beam_size: int = 4,
    n_best: int = 1,
    length_penalty: float = 0.6,
    start: Tensor | int = START,
    end: int = END,
    phrases: Tensor | None = None,
    longest: int | None = None,
) -> Decoded:
    """The `n_best` hypotheses by log p / ((5 + length) / 6) ** length_penalty (Wu et al. 2016).

    A sentence is done when no live beam can beat what it will return. A hypothesis that reaches its limit
    competes as it is.

    Args:
        state: The first state, with one row for each sentence.
        limits: `[batch]`, the most tokens that each sentence may take, the end token included.
        start: The first token fed to `step`: one id, or one for each sentence.
        phrases: `[batch, phrases, length]`, padded with 0: runs of tokens that every hypothesis must hold.
        longest: The length of the outputs. By default the highest limit. XLA needs it if `limits` is a tensor.
    """
    if phrases is not None and beam_size < 2:
        raise ValueError("A search with phrases needs a beam_size of 2 or more: one beam is kept for writing them.")
    if length_penalty < 0 or not 1 <= n_best <= beam_size:
        raise ValueError(f"Beam search needs {length_penalty=} >= 0, and 1 <= {n_best=} <= {beam_size=}.")
    limits, longest = limits_and_longest(limits, longest)

    def penalized(scores: Tensor, length: Tensor) -> Tensor:
        discount = length_discount(ops.cast(length, "float32"), length_penalty)
        return scores * ops.maximum(discount, TINY)  # never 0, as -inf * 0 is NaN

    def advance(position: Tensor, progress: BeamProgress, state: Any) -> Advanced:
        limits, live, pool, phrases = progress
        length = position + 1

        # Of 2K candidates at most K end here, one for each beam. So K can always go on.
        output, state = run_step(step, ops.reshape(live.last_tokens, (-1,)), position, state)
        logits, tokens = top_k(output.logits, 2 * beam_size)  # [sentences * beams, 2K]
        if phrases is None:
            candidates = _best_extensions(live, tokens, logits - output.log_total, 2 * beam_size)
        else:
            logits, tokens = phrases.with_next_tokens(output.logits, tokens, end)
            candidates = _best_extensions(live, tokens, logits - output.log_total, count=None)
            phrases = phrases.after(candidates.parents, candidates.tokens)

        # The candidates that end, or reach the limit, compete for the pool.
        ended = candidates.tokens == end
        at_limit = length >= limits
        complete = ended | ops.expand_dims(at_limit, 1)
        if phrases is not None:
            complete = complete & phrases.all_written

        def with_complete() -> Pool:
            penalized_scores = ops.where(complete, penalized(candidates.scores, length), IMPOSSIBLE)
            extended = _extended(live, candidates, position)
            newcomers = Pool(
                penalized_scores, ops.zeros_like(candidates.tokens) + length, extended.ids, extended.log_probs
            )
            return _best_of(pool, newcomers, n_best)

        new_pool = only_if(ops.any(complete), with_complete, pool)

        # The best of the others go on.
        unended = candidates._replace(scores=ops.where(ended, IMPOSSIBLE, candidates.scores))
        if phrases is None:
            _, chosen = ops.top_k(unended.scores, beam_size)
        else:
            chosen = phrases.allocate(unended.scores, beam_size)
            phrases = phrases.of_hypotheses(chosen)
        survivors = map_tensors(lambda x: gather_each(x, chosen), unended)

        # A score only falls, so a beam can reach at most today's score under the largest penalty.
        can_win = penalized(survivors.scores[:, 0], limits) > new_pool.penalized_scores[:, -1]
        done = at_limit | ~can_win
        survivors = survivors._replace(scores=ops.where(ops.expand_dims(done, 1), IMPOSSIBLE, survivors.scores))

        sentences, beams = ops.shape(live.scores)
        parent_rows = survivors.parents + ops.expand_dims(indexes(sentences) * beams, 1)
        next_progress = BeamProgress(limits, _extended(live, survivors, position), new_pool, phrases)
        return Advanced(next_progress, state, done, parent_rows)

    # All beams start alike, so one is enough for the first step, unless shapes are fixed.
    batch = ops.shape(limits)[0]
    first_beams = beam_size if is_compiling() else 1
    first = BeamProgress(
        limits,
        _first_beams(start, batch, first_beams, longest),
        _empty_pool(batch, n_best, longest),
        None if phrases is None else Phrases.none_written(phrases, first_beams),
    )
    pool = run_search(advance, first, state, beams=beam_size)
    return as_decoded(pool.ids, pool.log_probs, ops.where(pool.penalized_scores > IMPOSSIBLE, pool.lengths, 0), end)


def _best_extensions(live: Beams, tokens: Tensor, log_probs: Tensor, count: int | None) -> Candidates:
    """Each sentence's `count` best, or all, of the `tokens` `[sentences * beams, k]` that its beams may take."""
    by_sentence = (ops.shape(live.scores)[0], -1)  # [sentences, beams * k]
    scores = ops.reshape(ops.reshape(live.scores, (-1, 1)) + log_probs, by_sentence)
    scores, best = ops.top_k(scores, count or ops.shape(scores)[1])
    best = ops.cast(best, "int32")
    return Candidates(
        parents=best // ops.shape(tokens)[1],
        tokens=gather_each(ops.reshape(tokens, by_sentence), best),
        log_probs=gather_each(ops.reshape(log_probs, by_sentence), best),
        scores=scores,
    )


def _extended(live: Beams, candidates: Candidates, position: Tensor) -> Beams:
    ids = write_at(gather_each(live.ids, candidates.parents), position, candidates.tokens)
    log_probs = write_at(gather_each(live.log_probs, candidates.parents), position, candidates.log_probs)
    return Beams(candidates.tokens, candidates.scores, ids, log_probs)


def _best_of(pool: Pool, newcomers: Pool, n_best: int) -> Pool:
    both = map_tensors(lambda old, new: ops.concatenate([old, new], axis=1), pool, newcomers)
    _, best = ops.top_k(both.penalized_scores, n_best)
    return map_tensors(lambda x: gather_each(x, best), both)


def _first_beams(start: Tensor | int, batch: Tensor, beams: int, longest: Tensor) -> Beams:
    """Only the first of each sentence is possible, or the first step would find each candidate in every beam."""
    tokens = ops.zeros((batch, beams), "int32") + ops.reshape(ops.cast(ops.convert_to_tensor(start), "int32"), (-1, 1))
    scores = ops.zeros((batch, beams), "float32") + ops.where(indexes(beams) == 0, 0.0, IMPOSSIBLE)
    history = (batch, beams, longest)
    return Beams(tokens, scores, ops.zeros(history, "int32"), ops.zeros(history, "float32"))


def _empty_pool(batch: Tensor, n_best: int, longest: Tensor) -> Pool:
    slots, history = (batch, n_best), (batch, n_best, longest)
    penalized_scores = ops.zeros(slots, "float32") + IMPOSSIBLE
    return Pool(penalized_scores, ops.zeros(slots, "int32"), ops.zeros(history, "int32"), ops.zeros(history, "float32"))
