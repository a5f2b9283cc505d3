"""Wrappers of a step function. Those that keep something take the first state too, and return both."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from keras import ops

from keras_transformer.decoding.backend import add_to_rows, gather_each, is_compiling
from keras_transformer.decoding.step import IMPOSSIBLE, Step, StepOutput, indexes, run_step, write_at
from keras_transformer.layers.tensors import Tensor
from keras_transformer.support.special_ids import END, PAD


def forbid(step: Step, ids: Sequence[int], *, min_length: int = 0, end: int = END) -> Step:
    """Never write these tokens, nor the end token before `min_length` others."""

    def wrapped(tokens: Tensor, position: Tensor, state: Any) -> tuple[StepOutput, Any]:
        output, state = run_step(step, tokens, position, state)
        vocab = ops.shape(output.logits)[1]
        bias = _minus_infinity_at(ids, vocab)
        if min_length:
            bias = ops.where(position < min_length, _minus_infinity_at([*ids, end], vocab), bias)
        return output._replace(logits=add_to_rows(output.logits, bias, after=output.log_total)), state

    return wrapped if ids or min_length else step


def force_prefix(step: Step, state: Any, prefixes: Tensor, *, pad: int = PAD) -> tuple[Step, Any]:
    """Begin each sentence with its row of `prefixes`, `[batch, length]` padded with `pad`."""

    def wrapped(tokens: Tensor, position: Tensor, state: Any) -> tuple[StepOutput, Any]:
        prefixes, inner = state
        output, inner = run_step(step, tokens, position, inner)
        column = ops.minimum(position, ops.shape(prefixes)[1] - 1)
        forced = gather_each(prefixes, ops.zeros_like(prefixes[:, :1]) + column)  # [rows, 1]
        allowed = (forced == pad) | ops.equal(forced, indexes(ops.shape(output.logits)[1]))
        return output._replace(logits=ops.where(allowed, output.logits, IMPOSSIBLE)), (prefixes, inner)

    prefixes = ops.cast(ops.convert_to_tensor(prefixes), "int32")
    return wrapped, (ops.pad(prefixes, [[0, 0], [0, 1]], constant_values=pad), state)


class _Repeats(NamedTuple):
    """Both are `[rows, positions]`."""

    written: Tensor  # the output so far, and then -1
    overlaps: Tensor  # how many of the tokens before each position are the same as the last ones written


def block_ngrams(
    step: Step, state: Any, n: int, *, batch_size: Tensor | int, longest: Tensor | None = None
) -> tuple[Step, Any]:
    """Write no run of `n` tokens twice, unless nothing else is allowed, as inside a forced prefix.

    A compiled search needs `longest`, the highest limit.
    """
    if longest is None and is_compiling():
        raise ValueError("In a compiled search, block_ngrams must know the size of the outputs. Pass longest=.")

    def wrapped(tokens: Tensor, position: Tensor, state: Any) -> tuple[StepOutput, Any]:
        (written, overlaps), inner = state
        output, inner = run_step(step, tokens, position, inner)
        if longest is None:
            written = ops.pad(written, [[0, 0], [0, 1]], constant_values=-1)
            overlaps = ops.pad(overlaps, [[0, 0], [0, 1]])
        written = write_at(written, position - 1, tokens)  # at position 0, the start token goes nowhere
        # Where position j holds the new token too, the overlap before j + 1 is one longer than that before j.
        extended = ops.where(ops.equal(written, ops.expand_dims(tokens, 1)), overlaps + 1, 0)
        overlaps = ops.pad(extended, [[0, 0], [1, 0]])[:, :-1]  # from j to j + 1

        # A token would repeat an n-gram if it has already followed the last n - 1.
        logits = _without(output.logits, written, (written >= 0) & (overlaps >= n - 1))
        stuck = ops.max(logits, axis=1, keepdims=True) == IMPOSSIBLE
        return output._replace(logits=ops.where(stuck, output.logits, logits)), (_Repeats(written, overlaps), inner)

    zeros = ops.zeros((batch_size, 0 if longest is None else longest), "int32")
    return wrapped, (_Repeats(zeros - 1, zeros), state)


def ensemble(steps: Sequence[Step], states: Sequence[Any]) -> tuple[Step, Any]:
    """Predict with the mean of several step functions' probabilities."""

    def wrapped(tokens: Tensor, position: Tensor, states: Any) -> tuple[StepOutput, Any]:
        log_probs, new_states = [], []
        for step, state in zip(steps, states, strict=True):
            output, state = run_step(step, tokens, position, state)
            log_probs.append(output.logits - output.log_total)
            new_states.append(state)
        log_total = ops.zeros_like(output.log_total) + math.log(len(steps))
        return StepOutput(ops.logsumexp(ops.stack(log_probs), axis=0), log_total), new_states

    return wrapped, list(states)


def _minus_infinity_at(ids: Sequence[int], vocab: Tensor) -> Tensor:
    """`[vocab]`, and 0 at every other id."""
    if not ids:
        return ops.zeros((vocab,), "float32")
    places = ops.convert_to_tensor([[index] for index in ids], "int32")
    return ops.scatter(places, ops.convert_to_tensor([IMPOSSIBLE] * len(ids), "float32"), (vocab,))


def _without(logits: Tensor, tokens: Tensor, blocked: Tensor) -> Tensor:
    """`logits` with -inf for each row's `tokens` that are `blocked`."""
    rows = ops.zeros_like(tokens) + ops.expand_dims(indexes(ops.shape(tokens)[0]), 1)
    places = ops.reshape(ops.stack([rows, ops.maximum(tokens, 0)], axis=2), (-1, 2))
    penalties = ops.reshape(ops.where(blocked, IMPOSSIBLE, 0.0), (-1,))
    return logits + ops.scatter(places, penalties, ops.shape(logits))
