"""Checks of what the model wrote against what its window holds. Each that objects raises a flag."""

from typing import NamedTuple

import tensorflow as tf

from keras_transformer.decoding import Decoded
from keras_transformer.special_ids import END
from keras_transformer.speech.pauses import TICKS_A_SECOND, Sound
from keras_transformer.speech.timestamps import Runs

FLAGS = ("omitted", "invented", "repeated", "cut", "unsure")  # a window with any but the last is heard again
SLACK = TICKS_A_SECOND // 2  # by which a timestamp may be off
VOICED_TICKS_A_BYTE = 4  # slow speech has about 2
UNEXPLAINED_TICKS = 15  # voiced ones: about two syllables
UNSURE_BELOW = -1.0  # in log-probability for each piece, as Whisper's makers have it
DOUBT = 0.4  # the probability of no speech. Single words reach it too, so it never decides alone


class Verdict(NamedTuple):
    flags: tf.Tensor  # [rows, flags]
    kept: tf.Tensor  # [runs]


def judge(sound: Sound, no_speech: tf.Tensor, decoded: Decoded, runs: Runs, texts: tf.Tensor) -> Verdict:
    """`sound` is `[rows, ticks]`, and `texts` are those of the `runs`."""
    rows, ticks = tf.size(no_speech), tf.range(tf.shape(sound.level)[1])

    def by_row(values: tf.Tensor) -> tf.Tensor:
        return tf.math.unsorted_segment_sum(tf.cast(values, tf.int32), runs.rows, rows)

    near = (ticks >= runs.starts[:, None] - SLACK) & (ticks < runs.ends[:, None] + SLACK)  # [runs, ticks]
    over_silence = _count(near & tf.gather(sound.audible, runs.rows)) == 0
    within = (ticks >= runs.starts[:, None]) & (ticks < runs.ends[:, None]) & tf.gather(sound.voiced, runs.rows)
    too_sparse = tf.maximum(_count(within) - VOICED_TICKS_A_BYTE * tf.strings.length(texts), 0)
    omitted = _count(sound.voiced & (by_row(near) == 0)) + by_row(too_sparse) >= UNEXPLAINED_TICKS

    ids = tf.RaggedTensor.from_row_lengths(runs.ids.values, by_row(runs.ids.row_lengths()), validate=False).to_tensor()
    is_piece = tf.cast(decoded.ids != 0, tf.float32)
    unsure = tf.reduce_sum(decoded.log_probs[:, 1:], axis=1) < UNSURE_BELOW * tf.reduce_sum(is_piece[:, 1:], axis=1)
    repeated = _count(repeats(ids)) > tf.maximum(8, 2 * _count(ids > END) // 3)
    flags = tf.stack([omitted, by_row(over_silence) > 0, repeated, ~decoded.finished, unsure], axis=1)

    voiced, audible = _count(sound.voiced), _count(sound.audible)
    no_words = (100 * voiced <= audible) | ((audible > 2 * TICKS_A_SECOND) & (omitted | unsure))
    is_noise = no_words & (no_speech > DOUBT)
    return Verdict(flags & ~is_noise[:, None], ~over_silence & ~tf.gather(is_noise, runs.rows))


def repeats(ids: tf.Tensor) -> tf.Tensor:
    """Where, in rows of padded ids, a run of three pieces ends that has stood earlier."""
    same, places = ids[:, :, None] == ids[:, None, :], tf.range(tf.shape(ids)[1])
    wider = tf.pad(same, [[0, 0], [2, 0], [2, 0]])
    again = same & wider[:, 1:-1, 1:-1] & wider[:, :-2, :-2] & (places[None, :] < places[:, None])
    return tf.reduce_any(again, axis=2) & (ids > END)


def _count(truths: tf.Tensor) -> tf.Tensor:
    return tf.math.count_nonzero(truths, axis=1, dtype=tf.int32)
