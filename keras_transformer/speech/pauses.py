"""Where a recording has sound, a voice and pauses, from its samples alone.

A tick is 20 ms, as in Whisper's timestamps.
"""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from keras_transformer.speech import RATE
from keras_transformer.speech.features import decibels, transform

TICK = 320  # samples
TICKS_A_SECOND = RATE // TICK
FRAME, TRANSFORM = 640, 1024  # samples: a frame holds two periods of a deep voice
FREQUENCIES = np.arange(4, 196)  # of the transform: from 60 Hz to 3 kHz, which a telephone carries too
BAND, PITCHED = 8, 96  # of those, how many make a band, and how many show a voice's harmonics
PERIODS = np.arange(RATE // 500, RATE // 60)  # of a voice, in samples
ABOVE_BACKGROUND = 2.0  # decibels. Steady noise varies by less
PERIODIC = 0.21  # noise seldom reaches it
SILENT = -100.0  # decibels


class Sound(NamedTuple):
    """Each is `[ticks]`."""

    level: tf.Tensor  # in decibels, as a mean over the bands
    audible: tf.Tensor  # above the background, which is the level of the quietest tenth
    voiced: tf.Tensor  # audible, and with a pitch


def measure(samples: tf.Tensor) -> Sound:
    level = levels(spectrum := spectrum_of(samples))
    ticks = tf.size(level)  # half a second may be all one word, with no background
    background = tf.where(ticks < TICKS_A_SECOND // 2, SILENT, tf.sort(level)[ticks // 10])
    audible = level > background + ABOVE_BACKGROUND
    return Sound(level, audible, audible & (_periodicity(spectrum[:, :PITCHED]) > PERIODIC))


def spectrum_of(samples: tf.Tensor) -> tf.Tensor:
    """`[ticks, frequencies]`."""
    samples = tf.pad(samples, [[0, tf.maximum(FRAME - tf.size(samples), 0)]])
    return tf.abs(transform(samples, FRAME, TICK, TRANSFORM)[:, FREQUENCIES[0] : FREQUENCIES[-1] + 1])


def levels(spectrum: tf.Tensor) -> tf.Tensor:
    bands = tf.reduce_mean(tf.reshape(spectrum**2, [1, -1, len(FREQUENCIES) // BAND, BAND]), axis=3)
    return tf.reduce_mean(decibels(tf.nn.avg_pool1d(bands, 3, 1, "SAME")[0]), axis=1)


def quietest(level: tf.Tensor, first: tf.Tensor, last: tf.Tensor) -> tf.Tensor:
    """The sample at which to cut, between two ticks: in a long pause, or failing that between two words."""
    level = tf.maximum(level, tf.reduce_max(level) - 60)
    later = tf.linspace(0.0, 1.0, tf.size(level))  # a decibel, to decide between pauses that are alike
    cost = _smoothed(level, 41) + _smoothed(level, 9) - later
    return (first + tf.argmin(cost[first:last], output_type=tf.int32) + 1) * TICK


def _periodicity(spectrum: tf.Tensor) -> tf.Tensor:
    """The autocorrelation's peak. The spectrum's slope is taken out, or a rumble would pass for a pitch."""
    envelope = tf.sqrt(_smoothed(spectrum, 31))
    evened = tf.math.divide_no_nan(spectrum, envelope)
    cosines = np.cos(2 * np.pi * np.outer(FREQUENCIES[:PITCHED], PERIODS) / TRANSFORM).astype(np.float32)
    peaks = tf.reduce_max(tf.matmul(evened - envelope, cosines), axis=1)
    return _smoothed(tf.math.divide_no_nan(peaks, tf.reduce_sum(evened, axis=1)), 3)


def _smoothed(values: tf.Tensor, width: int) -> tf.Tensor:
    """Along the last axis."""
    rows = tf.reshape(values, [-1, tf.shape(values)[-1], 1])
    return tf.reshape(tf.nn.avg_pool1d(rows, width, 1, "SAME"), tf.shape(values))
