"""What a step function takes and gives, and what a search returns."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import keras
from keras import ops

from keras_transformer.decoding.backend import branch, gather, is_compiling, map_tensors
from keras_transformer.layers.tensors import Tensor

Step: TypeAlias = Callable[[Tensor, Tensor, Any], tuple[Any, Any]]
IMPOSSIBLE = float("-inf")
NO_SCORE = -1e9  # JSON has no infinity
TINY = 1e-30  # float32 takes much less for 0


class Shared(NamedTuple):
    """Marks a part of the state that has one row for each sentence, however many beams that has.

    A sentence's beams are adjacent rows. Nothing in here is copied from step to step.
    """

    value: Any


class StepOutput(NamedTuple):
    """What a step may return in place of logits: a token's log-probability is `logits - log_total`.

    A constraint removes logits and leaves `log_total` alone, so scores stay the model's own.
    """

    logits: Tensor  # [rows, vocab]
    log_total: Tensor  # [rows, 1]


class Decoded(NamedTuple):
    """Each sentence's hypotheses, best first. A slot that could not be filled has a score of -inf.

    Attributes:
        ids: `[batch, n, longest limit]`, with the end token, and padded with 0.
        log_probs: Of each of those tokens.
        scores: `[batch, n]`, the sums of the log-probabilities.
        lengths: `[batch, n]`, counting the end token.
        finished: `[batch, n]`, false where the limit cut the hypothesis.
    """

    ids: Tensor
    log_probs: Tensor
    scores: Tensor
    lengths: Tensor
    finished: Tensor


def as_decoded(ids: Tensor, log_probs: Tensor, lengths: Tensor, end: int) -> Decoded:
    """What lies past a hypothesis's length is cleared. A length of 0 marks an empty slot."""
    written = indexes(ops.shape(ids)[2]) < ops.expand_dims(lengths, 2)
    log_probs = ops.where(written, log_probs, 0.0)
    scores = ops.where(lengths > 0, ops.sum(log_probs, axis=2), IMPOSSIBLE)
    finished = ops.any(written & (ids == end), axis=2)
    return Decoded(ops.where(written, ids, 0), log_probs, scores, lengths, finished)


def run_step(step: Step, tokens: Tensor, position: Tensor, state: Any) -> tuple[StepOutput, Any]:
    output, state = step(tokens, position, state)
    if isinstance(output, StepOutput):
        return output, state
    logits = ops.cast(output, "float32")
    return StepOutput(logits, _log_total(logits)), state


def _log_total(logits: Tensor) -> Tensor:
    """Log-sum-exp. Subtracting the maximum costs two more passes, so it is done only if exp leaves float32's range."""

    def stable() -> Tensor:
        return ops.logsumexp(logits, axis=1, keepdims=True)

    if is_compiling():  # the compiler merges the passes
        return stable()
    direct = ops.log(ops.sum(ops.exp(logits), axis=1, keepdims=True))
    return branch(ops.max(ops.abs(direct)) < 60, lambda: direct, stable)


def take(state: Any, rows: Tensor, sentences: Tensor | None = None, sentences_changed: Tensor | None = None) -> Any:
    """The state of some `rows`. A scalar belongs to all rows.

    Args:
        sentences: The rows to take of each `Shared` part. None leaves those parts as they are.
        sentences_changed: If given and false, `sentences` names them all in order, and the copy is skipped.
    """

    def of_rows(nest: Any, wanted: Tensor) -> Any:
        return map_tensors(lambda x: gather(x, wanted) if ops.ndim(ops.convert_to_tensor(x)) else x, nest)

    def of_sentences(shared: Shared) -> Shared:
        if sentences is None:
            return shared
        if sentences_changed is None:
            return of_rows(shared, sentences)
        return branch(sentences_changed, lambda: of_rows(shared, sentences), lambda: shared)

    def visit(node: Any) -> Any:
        if isinstance(node, Shared):
            return of_sentences(node)
        return None if keras.tree.is_nested(node) else of_rows(node, rows)  # None goes on into the nest

    return keras.tree.traverse(visit, state)


def indexes(count: Tensor) -> Tensor:
    return ops.arange(count, dtype="int32")


def write_at(history: Tensor, position: Tensor, new: Tensor) -> Tensor:
    """`[..., length]` with `new` `[...]` at `position` of its last axis."""
    return ops.where(indexes(ops.shape(history)[-1]) == position, ops.expand_dims(new, -1), history)
