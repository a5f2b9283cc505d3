"""Decoding along one path: the likeliest token at each step, or a random one."""

from collections.abc import Callable
from typing import Any, NamedTuple

from keras import ops

from keras_transformer.decoding.backend import gather, gather_each
from keras_transformer.decoding.randomness import stream_keys, uniform
from keras_transformer.decoding.search_loop import Advanced, limits_and_longest, run_search
from keras_transformer.decoding.step import (
    IMPOSSIBLE,
    TINY,
    Decoded,
    Step,
    as_decoded,
    indexes,
    run_step,
    take,
    write_at,
)
from keras_transformer.decoding.top_k import top_k as highest
from keras_transformer.layers.tensors import Tensor
from keras_transformer.support.special_ids import END, START

Choose = Callable[[Tensor, Tensor, Tensor], Tensor]  # from logits, random keys and the position to tokens [rows, 1]


class Paths(NamedTuple):
    ids: Tensor  # [rows, longest]
    log_probs: Tensor  # [rows, longest]
    lengths: Tensor  # [rows]


class PathProgress(NamedTuple):
    limits: Tensor  # [rows]. A row that has ended has its length here
    last_tokens: Tensor  # [rows]
    random_keys: Tensor | None  # [rows]
    result: Paths


def greedy(
    step: Step,
    state: Any,
    limits: Tensor,
    *,
    start: Tensor | int = START,
    end: int = END,
    longest: int | None = None,
) -> Decoded:
    """One hypothesis for each sentence. The arguments are those of `beam_search`."""
    limits, longest = limits_and_longest(limits, longest)

    def likeliest(logits: Tensor, _keys: None, _position: Tensor) -> Tensor:
        return highest(logits, 1)[1]

    paths = _follow(step, state, limits, longest, likeliest, None, _for_each_row(start, limits), end)
    ids, log_probs, lengths = (ops.expand_dims(part, 1) for part in paths)
    return as_decoded(ids, log_probs, lengths, end)


def sample(
    step: Step,
    state: Any,
    limits: Tensor,
    *,
    seed: Tensor | int,
    samples: int = 1,
    temperature: float = 1.0,
    top_k: int | None = None,
    top_p: float | None = None,
    streams: Tensor | None = None,
    start: Tensor | int = START,
    end: int = END,
    longest: int | None = None,
) -> Decoded:
    """`samples` random hypotheses for each sentence, in the order drawn. StepOutput are the model's own.

    Args:
        temperature: Divides the logits.
        top_k: Draw from the k likeliest tokens.
        top_p: Of those, draw from the fewest likeliest that together have this probability.
        streams: `[batch]`, a number that picks each sentence's random stream. By default its row.
    """
    if temperature <= 0:
        raise ValueError(f"temperature must be above 0, but is {temperature}. For the likeliest token, use greedy.")
    limits, longest = limits_and_longest(limits, longest)
    batch = ops.shape(limits)[0]

    def draw(logits: Tensor, keys: Tensor, position: Tensor) -> Tensor:
        if top_k is None and top_p is None:
            return _draw_column(_softmax(logits, temperature), uniform(keys, position))
        logits, tokens = _sorted(logits, top_k)
        probabilities = _softmax(logits, temperature)
        if top_p is not None:
            likelier = ops.pad(ops.cumsum(probabilities, axis=1), [[0, 0], [1, 0]])[:, :-1]
            probabilities = ops.where(likelier < max(top_p, TINY), probabilities, 0.0)
        return gather_each(tokens, _draw_column(probabilities, uniform(keys, position)))

    # Each sample is searched as a sentence of its own.
    copies = indexes(batch * samples) // samples
    keys = stream_keys(seed, indexes(batch) if streams is None else streams, samples)
    starts = gather(_for_each_row(start, limits), copies)
    paths = _follow(
        step, take(state, rows=copies, sentences=copies), gather(limits, copies), longest, draw, keys, starts, end
    )
    history = (batch, samples, longest)
    lengths = ops.reshape(paths.lengths, (batch, samples))
    return as_decoded(ops.reshape(paths.ids, history), ops.reshape(paths.log_probs, history), lengths, end)


def _follow(
    step: Step,
    state: Any,
    limits: Tensor,
    longest: Tensor,
    choose: Choose,
    random_keys: Tensor | None,
    starts: Tensor,
    end: int,
) -> Paths:
    def advance(position: Tensor, progress: PathProgress, state: Any) -> Advanced:
        output, state = run_step(step, progress.last_tokens, position, state)
        chosen = choose(output.logits, progress.random_keys, position)
        tokens = ops.squeeze(chosen, 1)
        log_probs = ops.squeeze(gather_each(output.logits, chosen) - output.log_total, 1)

        length = position + 1
        goes_on = (tokens != end) & (log_probs > IMPOSSIBLE)
        limits = ops.where(goes_on, progress.limits, ops.minimum(progress.limits, length))
        paths = Paths(
            write_at(progress.result.ids, position, tokens),
            write_at(progress.result.log_probs, position, log_probs),
            ops.minimum(limits, length),
        )
        return Advanced(PathProgress(limits, tokens, progress.random_keys, paths), state, length >= limits)

    history = (ops.shape(limits)[0], longest)
    nothing = Paths(ops.zeros(history, "int32"), ops.zeros(history, "float32"), ops.zeros_like(limits))
    return run_search(advance, PathProgress(limits, starts, random_keys, nothing), state)


def _for_each_row(start: Tensor | int, limits: Tensor) -> Tensor:
    return ops.zeros_like(limits) + ops.cast(ops.convert_to_tensor(start), "int32")


def _sorted(logits: Tensor, count: int | None) -> tuple[Tensor, Tensor]:
    """The `count` highest logits, or all, from the highest down, and their tokens."""
    vocab = ops.shape(logits)[1]
    if count is not None and (not isinstance(vocab, int) or count < vocab):
        return highest(logits, count)
    logits, tokens = ops.top_k(logits, vocab)
    return logits, ops.cast(tokens, "int32")


def _softmax(logits: Tensor, temperature: float) -> Tensor:
    logits = logits - ops.max(logits, axis=1, keepdims=True)  # or a low temperature would make them overflow
    weights = ops.exp(logits / min(max(temperature, TINY), 1 / TINY))
    return weights / ops.sum(weights, axis=1, keepdims=True)


def _draw_column(probabilities: Tensor, uniforms: Tensor) -> Tensor:
    """`[rows, 1]`: the first column whose running sum reaches that share of the total. Its probability is never 0."""
    sums = ops.where(probabilities > 0, ops.cumsum(probabilities, axis=1), -1.0)
    points = ops.expand_dims(uniforms, 1) * ops.max(sums, axis=1, keepdims=True)
    columns = ops.shape(sums)[1]
    first = ops.min(ops.where(sums >= points, indexes(columns), columns - 1), axis=1, keepdims=True)
    return ops.cast(first, "int32")
