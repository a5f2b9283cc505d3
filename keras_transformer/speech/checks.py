"""Checks of what the model wrote against what its window holds. Each that objects raises a flag."""

from typing import NamedTuple

import tensorflow as tf

from keras_transformer.data.tokenizer.tokenizer import Tokenizer
from keras_transformer.speech.pauses import TICKS_A_SECOND, TWO_SYLLABLES
from keras_transformer.speech.search import WindowResult
from keras_transformer.speech.timestamps import Runs
from keras_transformer.speech.windows import MeasuredWindows
from keras_transformer.support.special_ids import END, PAD

FLAGS = ("omitted", "invented", "repeated", "cut", "unsure")
SLACK = TICKS_A_SECOND // 2  # by which a timestamp may be off
VOICED_TICKS_A_BYTE = 4  # the most that a text may account for. One word may be drawn out, so four bytes are added
UNSURE_BELOW = -1.0  # in log-probability for each piece, as Whisper's makers have it
DOUBT, STRONG_DOUBT = 0.4, 0.6  # probabilities of no speech. Single words reach both, so they never decide alone
SPARSE = TICKS_A_SECOND // 2  # audible ticks for each byte of text, as when music gives "Thank you."


class Verdict(NamedTuple):
    texts: tf.Tensor  # [runs], less what was made up
    flags: tf.Tensor  # [windows, flags]
    worth_a_retry: tf.Tensor  # [windows]

    @classmethod
    def of_no_checks(cls, texts: tf.Tensor, rows: tf.Tensor) -> "Verdict":
        return cls(texts, tf.zeros([rows, len(FLAGS)], tf.bool), tf.zeros([rows], tf.bool))


def check_windows(tokenizer: Tokenizer, windows: MeasuredWindows, result: WindowResult, runs: Runs) -> Verdict:
    decoded = result.decoded

    def sum_by_window(values: tf.Tensor) -> tf.Tensor:
        return tf.math.unsorted_segment_sum(tf.cast(values, tf.int32), runs.rows, tf.size(decoded.scores))

    pieces = sum_by_window(runs.ids.row_lengths())
    ids = tf.RaggedTensor.from_row_lengths(runs.ids.values, pieces, validate=False).to_tensor()  # [windows, pieces]
    repeats = _repeats(ids)
    in_endless_loop = tf.gather_nd(repeats & ~decoded.finished[:, None], tf.where(ids > END))
    texts = tokenizer.detokenize(runs.ids.with_values(tf.where(in_endless_loop, PAD, runs.ids.values)))

    ticks = tf.range(windows.audible.shape[1])
    within = (ticks >= runs.starts[:, None]) & (ticks < runs.ends[:, None])  # [runs, ticks]
    near = (ticks >= runs.starts[:, None] - SLACK) & (ticks < runs.ends[:, None] + SLACK)
    over_silence = _count(near & tf.gather(windows.audible, runs.rows)) == 0
    texts = tf.where(over_silence, "", texts)

    voice_outside_runs = _count(windows.voiced & (sum_by_window(near) == 0))
    voice_in_runs = _count(within & tf.gather(windows.voiced, runs.rows))
    explained = VOICED_TICKS_A_BYTE * (tf.strings.length(texts) + 4)
    omitted = voice_outside_runs + sum_by_window(tf.maximum(voice_in_runs - explained, 0)) >= TWO_SYLLABLES
    invented = sum_by_window(over_silence) > 0
    repeated = _count(repeats) > tf.maximum(8, 2 * pieces // 3)
    cut = ~decoded.finished
    unsure = tf.reduce_sum(decoded.log_probs[:, 1:], axis=1) < UNSURE_BELOW * tf.cast(decoded.lengths - 1, tf.float32)

    text_bytes = sum_by_window(tf.strings.length(texts))
    no_speech = _holds_no_speech(windows, result.no_speech, text_bytes, unsure, loops=repeated | cut)
    keeps_text = (text_bytes > 0) & ~no_speech
    has_voice = _count(windows.voiced) >= TWO_SYLLABLES
    flags = tf.stack([omitted, invented, repeated, cut, unsure], axis=1)
    only_omitted = has_voice[:, None] & [name == "omitted" for name in FLAGS]
    return Verdict(
        texts=tf.where(tf.gather(no_speech, runs.rows), "", texts),
        flags=tf.where(keeps_text[:, None], flags, only_omitted),
        worth_a_retry=(omitted | invented | repeated | cut) & ~no_speech,
    )


def _holds_no_speech(
    windows: MeasuredWindows, no_speech: tf.Tensor, text_bytes: tf.Tensor, unsure: tf.Tensor, loops: tf.Tensor
) -> tf.Tensor:
    """Neither the sound nor the model decides alone, as people also whisper and sing."""
    audible = _count(windows.audible)
    no_voice = 100 * _count(windows.voiced) <= audible
    is_music = no_voice & (2 * _count(windows.music) > audible)
    is_long = audible > 2 * TICKS_A_SECOND
    poor_text = unsure | (audible > SPARSE * text_bytes)
    return (
        (no_voice & (no_speech > DOUBT))
        | (is_music & (poor_text | loops))
        | (is_long & poor_text & (no_speech > STRONG_DOUBT))
    )


def _repeats(ids: tf.Tensor) -> tf.Tensor:
    """Where, in rows of padded ids, three pieces in a row end that have stood earlier."""
    places = tf.range(tf.shape(ids)[1])
    same = ids[:, :, None] == ids[:, None, :]  # [rows, here, there]
    shifted = tf.pad(same, [[0, 0], [2, 0], [2, 0]])
    three_same = same & shifted[:, 1:-1, 1:-1] & shifted[:, :-2, :-2]
    is_earlier = places[None, :] < places[:, None]
    return tf.reduce_any(three_same & is_earlier, axis=2) & (ids > END)


def _count(truths: tf.Tensor) -> tf.Tensor:
    return tf.math.count_nonzero(truths, axis=1, dtype=tf.int32)
