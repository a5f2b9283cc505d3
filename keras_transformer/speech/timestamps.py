"""Whisper's timestamps: <|0.00|> text <|2.40|><|2.40|> text <|5.00|>. Each counts ticks from the window's start."""

from typing import NamedTuple

import tensorflow as tf

from keras_transformer.speech.pauses import TICKS_A_SECOND
from keras_transformer.support.special_ids import END


class Runs(NamedTuple):
    """The runs of text in a batch of outputs."""

    rows: tf.Tensor
    ids: tf.RaggedTensor
    starts: tf.Tensor  # in ticks
    ends: tf.Tensor

    def within(self, audible: tf.Tensor) -> "Runs":
        """Whisper often gives a pause to the words beside it, so a subtitle would come early, or stay."""
        ticks = tf.range(audible.shape[1])
        in_run = (ticks >= self.starts[:, None]) & (ticks < self.ends[:, None])  # [runs, ticks]
        has_sound = in_run & tf.gather(audible, self.rows)
        first = tf.reduce_min(tf.where(has_sound, ticks, self.ends[:, None]), axis=1)
        last = tf.reduce_max(tf.where(has_sound, ticks, self.starts[:, None]), axis=1)
        starts = tf.where(first < self.ends, first, self.starts)
        return self._replace(starts=starts, ends=tf.minimum(self.ends, last + TICKS_A_SECOND))


def runs_of_text(ids: tf.Tensor, ticks: tf.Tensor, no_timestamps: int) -> Runs:
    """Text with no time before or after it reaches the edge of its window, which is `ticks` long."""
    ids = tf.pad(ids, [[0, 0], [1, 1]])
    is_text = (ids > END) & (ids < no_timestamps)
    times = ids - no_timestamps - 1  # negative for what is no time
    # Each is [runs, 2]: a row and a column.
    before_first = tf.cast(tf.where(~is_text[:, :-1] & is_text[:, 1:]), tf.int32)
    last = tf.cast(tf.where(is_text[:, :-1] & ~is_text[:, 1:]), tf.int32)
    rows, lengths = last[:, 0], last[:, 1] - before_first[:, 1]
    starts, ends = tf.gather_nd(times, before_first), tf.gather_nd(times[:, 1:], last)
    return Runs(
        rows=rows,
        ids=tf.RaggedTensor.from_row_lengths(tf.boolean_mask(ids, is_text), lengths, validate=False),
        starts=tf.maximum(starts, 0),
        ends=tf.where(ends < 0, tf.gather(ticks, rows), ends),
    )
