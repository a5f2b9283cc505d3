"""Checks of what the model wrote against what its window holds. Each that objects raises a flag."""

import tensorflow as tf

from keras_transformer.data.tokenizer.tokenizer import Tokenizer
from keras_transformer.speech.decoding import Heard
from keras_transformer.speech.pauses import TICKS_A_SECOND
from keras_transformer.speech.timestamps import Runs
from keras_transformer.support.special_ids import END, PAD

FLAGS = ("omitted", "invented", "repeated", "cut", "unsure")  # a window with any but the last is heard again
SLACK = TICKS_A_SECOND // 2  # by which a timestamp may be off
VOICED_TICKS_A_BYTE = 4  # the most that a text may account for. One word may be drawn out, so four bytes are added
UNEXPLAINED_TICKS = 15  # voiced ones: about two syllables
UNSURE_BELOW = -1.0  # in log-probability for each piece, as Whisper's makers have it
DOUBT, STRONG_DOUBT = 0.4, 0.6  # probabilities of no speech. Single words reach both, so they never decide alone
SPARSE = TICKS_A_SECOND // 2  # audible ticks for each byte of text, as when music gives "Thank you."


def judged(
    tokenizer: Tokenizer, audible: tf.Tensor, voiced: tf.Tensor, heard: Heard, runs: Runs
) -> tuple[tf.Tensor, tf.Tensor]:
    """The runs' texts, less what was made up, and `[rows, flags]`. `audible` and `voiced` are `[rows, ticks]`."""
    decoded, ticks = heard.decoded, tf.range(audible.shape[1])

    def by_row(values: tf.Tensor) -> tf.Tensor:
        return tf.math.unsorted_segment_sum(tf.cast(values, tf.int32), runs.rows, tf.size(decoded.scores))

    pieces = by_row(runs.ids.row_lengths())
    ids = tf.RaggedTensor.from_row_lengths(runs.ids.values, pieces, validate=False).to_tensor()
    repeats = _repeats(ids)
    in_endless_loop = tf.gather_nd(repeats & ~decoded.finished[:, None], tf.where(ids > END))
    texts = tokenizer.detokenize(runs.ids.with_values(tf.where(in_endless_loop, PAD, runs.ids.values)))

    near = (ticks >= runs.starts[:, None] - SLACK) & (ticks < runs.ends[:, None] + SLACK)  # [runs, ticks]
    within = (ticks >= runs.starts[:, None]) & (ticks < runs.ends[:, None])
    over_silence = _count(near & tf.gather(audible, runs.rows)) == 0
    too_many = _count(within & tf.gather(voiced, runs.rows)) - VOICED_TICKS_A_BYTE * (tf.strings.length(texts) + 4)
    omitted = _count(voiced & (by_row(near) == 0)) + by_row(tf.maximum(too_many, 0)) >= UNEXPLAINED_TICKS
    repeated = _count(repeats) > tf.maximum(8, 2 * pieces // 3)
    unsure = tf.reduce_sum(decoded.log_probs[:, 1:], axis=1) < UNSURE_BELOW * tf.cast(decoded.lengths - 1, tf.float32)
    flags = tf.stack([omitted, by_row(over_silence) > 0, repeated, ~decoded.finished, unsure], axis=1)

    no_voice, is_long = 100 * _count(voiced) <= _count(audible), _count(audible) > 2 * TICKS_A_SECOND
    no_words = is_long & (unsure | (_count(audible) > SPARSE * by_row(tf.strings.length(texts))))
    is_noise = (no_voice & (heard.no_speech > DOUBT)) | (no_words & (heard.no_speech > STRONG_DOUBT))
    return tf.where(over_silence | tf.gather(is_noise, runs.rows), "", texts), flags & ~is_noise[:, None]


def _repeats(ids: tf.Tensor) -> tf.Tensor:
    """Where, in rows of padded ids, a run of three pieces ends that has stood earlier."""
    same, places = ids[:, :, None] == ids[:, None, :], tf.range(tf.shape(ids)[1])
    wider = tf.pad(same, [[0, 0], [2, 0], [2, 0]])
    again = same & wider[:, 1:-1, 1:-1] & wider[:, :-2, :-2] & (places[None, :] < places[:, None])
    return tf.reduce_any(again, axis=2) & (ids > END)


def _count(truths: tf.Tensor) -> tf.Tensor:
    return tf.math.count_nonzero(truths, axis=1, dtype=tf.int32)
