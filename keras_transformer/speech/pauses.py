"""Where a recording has sound, a voice, music and pauses, from its samples alone.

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
PERIODIC = 0.21  # noise seldom reaches it
STEADY = 0.65  # how alike spectra are that lie 60 ms apart. A voice's pitch glides, and a note's is held

# In decibels.
SILENT = -100.0
ABOVE_BACKGROUND = 2.0  # steady noise varies by less
QUIET = 12.0  # below the window's loudest voice
MOST_GAIN = 30.0

# In ticks. The widths of filters are odd, so that they have a middle.
MARGIN = 15  # of silence, which a window keeps around its sound
TWO_SYLLABLES = 15  # that are voiced
LONGEST_WORD = 75
LONG_PAUSE = 4 * TICKS_A_SECOND + 1


class Sound(NamedTuple):
    """Each is `[ticks]`."""

    level: tf.Tensor  # in decibels, as a mean over the bands
    audible: tf.Tensor  # above the background, which is the level of the quietest tenth
    voiced: tf.Tensor  # it has a pitch, swells and fades as a word does, and is no music
    music: tf.Tensor  # among notes that are held, for as long as a long pause


def measure(samples: tf.Tensor) -> Sound:
    spectrum = _spectrum(samples)
    level = _level(spectrum)
    ticks = tf.size(level)
    # Half a second may be all one word, with no background.
    background = tf.where(ticks < TICKS_A_SECOND // 2, SILENT, tf.sort(level)[ticks // 10])
    audible = level > background + ABOVE_BACKGROUND
    swells = level > _without_peaks(level, LONGEST_WORD, outside=SILENT) + 2 * ABOVE_BACKGROUND
    has_pitch = _periodicity(spectrum[:, :PITCHED]) > PERIODIC
    music = _in_long_runs(_steadiness(spectrum) > STEADY)
    return Sound(level, audible, audible & swells & has_pitch & ~music, music)


def quietest(level: tf.Tensor, first: tf.Tensor, last: tf.Tensor) -> tf.Tensor:
    """The sample at which to cut, between two ticks: in a pause, or failing that between two words."""
    level = tf.maximum(level, tf.reduce_max(level) - 60)
    later = tf.linspace(0.0, 1.0, tf.size(level))  # a decibel, to decide between pauses that are alike
    cost = _smoothed(level, 41) + _smoothed(level, 9) - later
    return (first + tf.argmin(cost[first:last], output_type=tf.int32) + 1) * TICK


def edge_of_long_pause(voiced: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Whether there is a long stretch with no voice, and the ticks between which to cut at its first edge."""
    in_pause = _in_long_runs(~voiced)
    start, end = _first(in_pause), _first(~in_pause)
    after_voice = [start + MARGIN, start + TICKS_A_SECOND]
    before_voice = [end - TICKS_A_SECOND, end - MARGIN]
    # If no voice is in sight, leave so much that the rest is known for a pause too.
    before_the_rest = [end - LONG_PAUSE - TICKS_A_SECOND, end - LONG_PAUSE]
    ticks = tf.where(start > 0, after_voice, tf.where(end < tf.size(voiced), before_voice, before_the_rest))
    return tf.reduce_any(in_pause), ticks[0], ticks[1]


def gains(sound: Sound) -> tf.Tensor:
    """`[ticks]`: factors that bring a quiet speaker up to the others. Whisper takes such a voice for background.

    They are all exactly 1 if there is no such speaker.
    """
    voice = tf.pad(tf.where(sound.voiced, sound.level, SILENT), [[0, TWO_SYLLABLES]], constant_values=SILENT)
    loudest = tf.math.top_k(voice, TWO_SYLLABLES).values[-1]  # one shout does not count
    # How far each phrase lies below that. The dips between its words do not count.
    below = _without_peaks(loudest - sound.level, LONGEST_WORD, outside=-SILENT)
    quiet_voice = tf.cast(sound.voiced & (below > QUIET), tf.float32)
    in_quiet_phrase = _smoothed(quiet_voice, LONGEST_WORD) * LONGEST_WORD >= TWO_SYLLABLES
    near_quiet_phrase = _running_max(tf.cast(in_quiet_phrase, tf.float32), LONGEST_WORD) > 0
    gain = tf.where(near_quiet_phrase, tf.clip_by_value(below - QUIET / 2, 0, MOST_GAIN), 0.0)
    return 10 ** (_smoothed(gain, 5) / 20)


def _spectrum(samples: tf.Tensor) -> tf.Tensor:
    """`[ticks, frequencies]`."""
    samples = tf.pad(samples, [[0, tf.maximum(FRAME - tf.size(samples), 0)]])
    return tf.abs(transform(samples, FRAME, TICK, TRANSFORM)[:, FREQUENCIES[0] : FREQUENCIES[-1] + 1])


def _level(spectrum: tf.Tensor) -> tf.Tensor:
    bands = tf.reduce_mean(tf.reshape(spectrum**2, [1, -1, len(FREQUENCIES) // BAND, BAND]), axis=3)
    return tf.reduce_mean(decibels(tf.nn.avg_pool1d(bands, 3, 1, "SAME")[0]), axis=1)


def _periodicity(spectrum: tf.Tensor) -> tf.Tensor:
    """The autocorrelation's peak. The spectrum's slope is taken out, or a rumble would pass for a pitch."""
    envelope = tf.sqrt(_smoothed(spectrum, 31))
    evened = tf.math.divide_no_nan(spectrum, envelope)
    cosines = np.cos(2 * np.pi * np.outer(FREQUENCIES[:PITCHED], PERIODS) / TRANSFORM).astype(np.float32)
    peaks = tf.reduce_max(tf.matmul(evened - envelope, cosines), axis=1)
    return _smoothed(tf.math.divide_no_nan(peaks, tf.reduce_sum(evened, axis=1)), 3)


def _steadiness(spectrum: tf.Tensor) -> tf.Tensor:
    """The correlation of each tick's harmonics with those of three ticks before, over two seconds."""
    compressed = tf.sqrt(spectrum)
    harmonics = compressed - _smoothed(compressed, 15)
    earlier = tf.roll(harmonics, 3, axis=0)
    products = tf.reduce_sum(harmonics * earlier, axis=1)
    norms = tf.norm(harmonics, axis=1) * tf.norm(earlier, axis=1)
    width = 2 * TICKS_A_SECOND + 1
    return tf.math.divide_no_nan(_smoothed(products, width), _smoothed(norms, width))


def _in_long_runs(marks: tf.Tensor) -> tf.Tensor:
    """The marks that follow each other for at least `LONG_PAUSE` ticks."""
    return _without_peaks(tf.cast(marks, tf.float32), LONG_PAUSE, outside=0.0) > 0


def _without_peaks(values: tf.Tensor, width: int, outside: float) -> tf.Tensor:
    """A morphological opening: it levels the peaks that are narrower than `width`. `outside` lies past both ends."""
    running_min = -_running_max(-tf.pad(values, [[1, 1]], constant_values=outside), width)
    return _running_max(running_min, width)[1:-1]


def _running_max(values: tf.Tensor, width: int) -> tf.Tensor:
    return tf.nn.max_pool1d(values[None, :, None], width, 1, "SAME")[0, :, 0]


def _smoothed(values: tf.Tensor, width: int) -> tf.Tensor:
    """Along the last axis."""
    rows = tf.reshape(values, [-1, tf.shape(values)[-1], 1])
    return tf.reshape(tf.nn.avg_pool1d(rows, width, 1, "SAME"), tf.shape(values))


def _first(marks: tf.Tensor) -> tf.Tensor:
    """The index of the first that is true, or else their number."""
    return tf.reduce_min(tf.where(marks, tf.range(tf.size(marks)), tf.size(marks)))
