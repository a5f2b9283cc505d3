"""Phrases that a translation must hold, by dynamic beam allocation (Post and Vilar 2018; Hu et al. 2019).

A hypothesis that has written a phrase scores worse than one that puts it off. So hypotheses compete only with
those that have come as far, and the beam is shared out between these banks. It is no wider for more phrases.
"""

from typing import NamedTuple, Self

import tensorflow as tf

from keras_transformer.decoding.step import IMPOSSIBLE
from keras_transformer.support.special_ids import PAD


class Phrases(NamedTuple):
    """How far each hypothesis has come with each phrase."""

    ids: tf.Tensor  # [sentences, 1, phrases, longest + 1], padded with 0
    twins: tf.Tensor  # [sentences, 1, phrases]: how many earlier phrases are the same
    written: tf.Tensor  # [sentences, hypotheses, phrases]: how many of its tokens

    @classmethod
    def none_written(cls, ids: tf.Tensor) -> Self:
        ids = tf.pad(tf.convert_to_tensor(ids, tf.int32), [[0, 0], [0, 1], [0, 1]])[:, None]
        twins = tf.reduce_sum(tf.cast(_same(ids) & _earlier(tf.shape(ids)[2]), tf.int32), axis=-1)
        return cls(ids, twins, tf.zeros_like(twins))

    @property
    def next_ids(self) -> tf.Tensor:
        """`[sentences, hypotheses, phrases]`, 0 for a phrase that is complete."""
        places = tf.range(tf.shape(self.ids)[3])
        return tf.reduce_sum(tf.where(self.written[..., None] == places, self.ids, 0), axis=-1)

    @property
    def all_met(self) -> tf.Tensor:
        return tf.reduce_all(self.next_ids == PAD, axis=2)

    def offer(self, logits: tf.Tensor, likeliest: tf.Tensor, end: int) -> tuple[tf.Tensor, tf.Tensor]:
        """The tokens that each beam may go on with, and their logits: the likeliest, and the next of each phrase."""
        rows = tf.shape(logits)[0]
        ids = tf.concat([likeliest, tf.reshape(self.next_ids, [rows, -1])], axis=1)
        repeated = tf.reduce_any((ids[:, :, None] == ids[:, None]) & _earlier(tf.shape(ids)[1]), axis=2)
        too_soon = (ids == end) & ~tf.reshape(self.all_met, [rows, 1])
        return tf.where(repeated | too_soon | (ids == PAD), IMPOSSIBLE, tf.gather(logits, ids, batch_dims=1)), ids

    def after(self, parents: tf.Tensor, tokens: tf.Tensor) -> Self:
        """Of each candidate `[sentences, candidates]`. A phrase that is broken off starts again."""
        before = self.pick(parents)
        next_ids, tokens = before.next_ids, tokens[:, :, None]
        met = next_ids == PAD
        twins_met = tf.reduce_sum(tf.cast(_same(self.ids) & met[:, :, None], tf.int32), axis=-1)
        restarted = tf.cast(tokens == self.ids[..., 0], tf.int32)
        written = tf.where(tokens == next_ids, before.written + 1, restarted)
        return self._replace(written=tf.where(met | (twins_met < self.twins), before.written, written))

    def allocate(self, scores: tf.Tensor, beam_size: int) -> tf.Tensor:
        """The candidates that go on: the best, each bank's best from the fullest down, each bank's second and so on.

        `scores` `[sentences, candidates]` must fall along each row.
        """
        met = self.next_ids == PAD
        banks = tf.reduce_sum(tf.where(met, self.written, 0), 2) + tf.reduce_max(tf.where(met, 0, self.written), 2)
        count, possible = tf.reduce_max(banks) + 1, scores > IMPOSSIBLE
        members = tf.one_hot(tf.where(possible, banks, -1), count, dtype=tf.int32)
        place_in_bank = tf.reduce_sum(tf.cumsum(members, axis=1) * members, axis=2)
        is_best = possible & (tf.cumsum(tf.cast(possible, tf.int32), axis=1) == 1)
        priority = tf.where(is_best, count, tf.where(possible, banks - place_in_bank * count, tf.int32.min))
        return tf.math.top_k(priority, tf.minimum(beam_size, tf.shape(scores)[1])).indices

    def pick(self, hypotheses: tf.Tensor) -> Self:
        return self._replace(written=tf.gather(self.written, hypotheses, batch_dims=1))


def _same(ids: tf.Tensor) -> tf.Tensor:
    return tf.reduce_all(ids[:, :, :, None] == ids[:, :, None], axis=-1)


def _earlier(count: tf.Tensor) -> tf.Tensor:
    return tf.range(count)[:, None] > tf.range(count)
