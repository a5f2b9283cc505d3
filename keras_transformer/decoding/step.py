"""What a step function takes and gives, and what a search returns."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import keras
import tensorflow as tf

Step: TypeAlias = Callable[[tf.Tensor, tf.Tensor, Any], tuple[Any, Any]]
IMPOSSIBLE = float("-inf")
NO_SCORE = -1e9  # JSON has no infinity
TINY = 1e-30  # float32 takes much less for 0


class Shared(NamedTuple):
    """Marks a part of the state that has one row for each sentence, however many beams that has.

    A sentence's beams are adjacent rows. Nothing in here is copied from step to step.
    """

    value: Any


class Scores(NamedTuple):
    """What a step may return in place of logits: a token's log-probability is `logits - log_total`.

    A constraint removes logits and leaves `log_total` alone, so scores stay the model's own.
    """

    logits: tf.Tensor  # [rows, vocab]
    log_total: tf.Tensor  # [rows, 1]


class Decoded(NamedTuple):
    """Each sentence's hypotheses, best first. A slot that could not be filled has a score of -inf.

    Attributes:
        ids: `[batch, n, longest limit]`, with the end token, and padded with 0.
        log_probs: Of each of those tokens.
        scores: `[batch, n]`, the sums of the log-probabilities.
        lengths: `[batch, n]`, counting the end token.
        finished: `[batch, n]`, false where the limit cut the hypothesis.
    """

    ids: tf.Tensor
    log_probs: tf.Tensor
    scores: tf.Tensor
    lengths: tf.Tensor
    finished: tf.Tensor


class Written(NamedTuple):
    """How every hypothesis of a sentence begins, where a search is to go on from there. Each is `[batch, length]`."""

    ids: tf.Tensor
    log_probs: tf.Tensor

    @classmethod
    def nothing(cls, batch: tf.Tensor) -> "Written":
        return cls(tf.zeros([batch, 0], tf.int32), tf.zeros([batch, 0]))


def run_step(step: Step, tokens: tf.Tensor, position: tf.Tensor, state: Any) -> tuple[Scores, Any]:
    output, state = step(tokens, position, state)
    if isinstance(output, Scores):
        return output, state
    logits = tf.cast(output, tf.float32)
    return Scores(logits, _log_total(logits)), state


def _log_total(logits: tf.Tensor) -> tf.Tensor:
    """Log-sum-exp. Subtracting the maximum costs two more passes, so it is done only if exp leaves float32's range."""
    direct = tf.math.log(tf.reduce_sum(tf.exp(logits), axis=1, keepdims=True))
    in_range = tf.reduce_all(tf.abs(direct) < 60)
    return tf.cond(in_range, lambda: direct, lambda: tf.reduce_logsumexp(logits, axis=1, keepdims=True))


def take(state: Any, rows: tf.Tensor, sentences: tf.Tensor, sentences_changed: tf.Tensor | bool = True) -> Any:
    """The state of some rows, which belong to `sentences`."""

    def gather(nest: Any, indexes: tf.Tensor) -> Any:
        return tf.nest.map_structure(lambda leaf: None if leaf is None else tf.gather(leaf, indexes), nest)

    def visit(node: Any) -> Any:
        if isinstance(node, Shared):
            return tf.cond(tf.convert_to_tensor(sentences_changed), lambda: gather(node, sentences), lambda: node)
        return None if tf.nest.is_nested(node) else gather(node, rows)

    return keras.tree.traverse(visit, state)


def loop(condition: Callable[[Any], tf.Tensor], body: Callable[[Any], Any], variables: Any) -> Any:
    """`tf.while_loop`, where every axis may change but a last one that starts longer than 1, such as a width."""

    def invariant(leaf: tf.Tensor) -> tf.TensorShape:
        if not leaf.shape.rank:
            return leaf.shape
        fixed = leaf.shape.rank > 1 and (leaf.shape[-1] or 0) > 1
        return tf.TensorShape([None] * (leaf.shape.rank - 1) + [leaf.shape[-1] if fixed else None])

    def tensors(nest: Any) -> list[tf.Tensor]:  # the loop cannot carry a None
        return [tf.convert_to_tensor(leaf) for leaf in tf.nest.flatten(nest) if leaf is not None]

    def nested(leaves: Any) -> Any:
        rest = iter(leaves)
        return tf.nest.map_structure(lambda old: None if old is None else next(rest), variables)

    first = tensors(variables)
    last = tf.while_loop(
        lambda *leaves: condition(nested(leaves)),
        lambda *leaves: tensors(body(nested(leaves))),
        first,
        shape_invariants=[invariant(leaf) for leaf in first],
    )
    return nested(last)


def with_rows(tensor: tf.Tensor, rows: tf.Tensor, new: tf.Tensor) -> tf.Tensor:
    """`tensor` with those rows replaced. Booleans go as floats, for TensorFlow cannot scatter them on a GPU."""
    if tensor.dtype == tf.bool:
        return with_rows(tf.cast(tensor, tf.float32), rows, tf.cast(new, tf.float32)) > 0
    return tf.tensor_scatter_nd_update(tensor, rows[:, None], new)


def pad_last(tensor: tf.Tensor, width: tf.Tensor) -> tf.Tensor:
    return tf.pad(tensor, [[0, 0]] * (tensor.shape.rank - 1) + [[0, width - tf.shape(tensor)[-1]]])
