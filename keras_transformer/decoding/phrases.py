"""Phrases that a translation must hold, by dynamic beam allocation (Post and Vilar 2018; Hu et al. 2019).

A hypothesis that has written a phrase scores worse than one that puts it off. So hypotheses compete only with
those that have written as many tokens of their phrases. Such a group is a bank, and the beam is shared out between
the banks. It is no wider for more phrases.
"""

from typing import NamedTuple, Self

from keras import ops

from keras_transformer.decoding.backend import gather_each
from keras_transformer.decoding.step import IMPOSSIBLE, indexes
from keras_transformer.layers.tensors import Tensor
from keras_transformer.support.special_ids import PAD

LOWEST_PRIORITY = -(2**30)


class Phrases(NamedTuple):
    """How far each hypothesis has come with each phrase."""

    ids: Tensor  # [sentences, 1, phrases, longest + 1], padded with 0
    earlier_copies: Tensor  # [sentences, 1, phrases]: how many earlier phrases are the same
    written: Tensor  # [sentences, hypotheses, phrases]: how many of its tokens

    @classmethod
    def none_written(cls, ids: Tensor, hypotheses: int) -> Self:
        ids = ops.cast(ops.convert_to_tensor(ids), "int32")
        ids = ops.expand_dims(ops.pad(ids, [[0, 0], [0, 1], [0, 1]]), 1)
        earlier_copies = _count(_equal_phrases(ids) & _earlier(ops.shape(ids)[2]))
        return cls(ids, earlier_copies, ops.zeros_like(earlier_copies) + ops.zeros((hypotheses, 1), "int32"))

    @property
    def next_tokens(self) -> Tensor:
        """`[sentences, hypotheses, phrases]`, 0 for a phrase that is complete."""
        is_next = ops.equal(ops.expand_dims(self.written, 3), indexes(ops.shape(self.ids)[3]))
        return ops.sum(ops.where(is_next, self.ids, 0), axis=3)

    @property
    def all_written(self) -> Tensor:
        return ops.all(self.next_tokens == PAD, axis=2)

    def with_next_tokens(self, logits: Tensor, likeliest: Tensor, end: int) -> tuple[Tensor, Tensor]:
        """The logits and the tokens that each beam may go on with: the likeliest, and the next of each phrase."""
        rows = ops.shape(logits)[0]
        tokens = ops.concatenate([likeliest, ops.reshape(self.next_tokens, (rows, -1))], axis=1)
        same = ops.equal(ops.expand_dims(tokens, 2), ops.expand_dims(tokens, 1))
        repeated = ops.any(same & _earlier(ops.shape(tokens)[1]), axis=2)
        ends_too_soon = (tokens == end) & ~ops.reshape(self.all_written, (rows, 1))
        return ops.where(repeated | ends_too_soon | (tokens == PAD), IMPOSSIBLE, gather_each(logits, tokens)), tokens

    def after(self, parents: Tensor, tokens: Tensor) -> Self:
        """Of each candidate `[sentences, candidates]`. A phrase that is broken off starts again."""
        before = self.of_hypotheses(parents)
        tokens, expected = ops.expand_dims(tokens, 2), before.next_tokens
        restarted = ops.cast(ops.equal(tokens, self.ids[:, :, :, 0]), "int32")
        written = ops.where(ops.equal(tokens, expected), before.written + 1, restarted)

        # A phrase that is wanted twice must be written twice, so a copy waits for those before it.
        complete = expected == PAD
        waits = _count(_equal_phrases(self.ids) & ops.expand_dims(complete, 2)) < self.earlier_copies
        return self._replace(written=ops.where(complete | waits, before.written, written))

    def allocate(self, scores: Tensor, beam_size: int) -> Tensor:
        """The candidates that go on: the best, each bank's best from the fullest down, each bank's second and so on.

        `scores` `[sentences, candidates]` must fall along each row, but for those that are -inf.
        """
        complete = self.next_tokens == PAD
        in_complete_phrases = ops.sum(ops.where(complete, self.written, 0), axis=2)
        banks = in_complete_phrases + ops.max(ops.where(complete, 0, self.written), axis=2)
        bank_count = ops.shape(self.ids)[2] * ops.shape(self.ids)[3]

        possible = scores > IMPOSSIBLE
        members = ops.equal(ops.expand_dims(ops.where(possible, banks, -1), 2), indexes(bank_count))
        members = ops.cast(members, "int32")  # [sentences, candidates, banks]
        place_in_bank = ops.sum(ops.cumsum(members, axis=1) * members, axis=2)
        priority = ops.where(possible, banks - place_in_bank * bank_count, LOWEST_PRIORITY)
        is_best = possible & (ops.cumsum(ops.cast(possible, "int32"), axis=1) == 1)
        return ops.top_k(ops.where(is_best, bank_count, priority), beam_size)[1]

    def of_hypotheses(self, hypotheses: Tensor) -> Self:
        return self._replace(written=gather_each(self.written, hypotheses))


def _equal_phrases(ids: Tensor) -> Tensor:
    """`[sentences, 1, phrases, phrases]`."""
    return ops.all(ops.equal(ops.expand_dims(ids, 3), ops.expand_dims(ids, 2)), axis=4)


def _earlier(count: Tensor) -> Tensor:
    """`[count, count]`: true where the column comes before the row."""
    return ops.expand_dims(indexes(count), 1) > indexes(count)


def _count(flags: Tensor) -> Tensor:
    return ops.sum(ops.cast(flags, "int32"), axis=-1)
