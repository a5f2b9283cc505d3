"""Samples to a log-mel spectrogram, as Whisper reads it (Radford et al. 2022, section 2.2), in TensorFlow ops."""

from functools import cache

import numpy as np
import tensorflow as tf

from keras_transformer.speech import BINS, RATE

FRAME, HOP = 400, 160  # samples: 25 ms, every 10 ms
FRAMES_A_SECOND = RATE // HOP


def log_mel(samples: tf.Tensor, seconds: tf.Tensor | int = 30, bins: int = BINS) -> tf.Tensor:
    """`[100 * seconds, bins]`, from mono samples at 16 kHz that silence fills up to `seconds`."""
    frames = seconds * FRAMES_A_SECOND
    # Only the frames that touch a sample need a transform.
    samples = tf.pad(samples, [[0, tf.minimum(3 * FRAME, seconds * RATE - tf.size(samples))]])
    spectrum = transform(tf.pad(samples, [[FRAME // 2, FRAME // 2]], "REFLECT"), FRAME, HOP, FRAME)[:frames]
    power = tf.matmul(tf.math.real(spectrum) ** 2 + tf.math.imag(spectrum) ** 2, _filters(bins))
    bels = decibels(tf.pad(power, [[0, frames - tf.shape(power)[0]], [0, 0]])) / 10
    return tf.ensure_shape((tf.maximum(bels, tf.reduce_max(bels) - 8) + 4) / 4, [None, bins])


def transform(samples: tf.Tensor, frame: int, hop: int, size: int) -> tf.Tensor:
    """`tf.signal.stft` under a Hann window, in fewer ops to trace."""
    firsts = tf.range(0, tf.size(samples) - frame + 1, hop)
    frames = tf.gather(samples, firsts[:, None] + tf.range(frame)) * np.hanning(frame + 1)[:-1].astype(np.float32)
    return tf.signal.rfft(frames, [size])


def decibels(power: tf.Tensor) -> tf.Tensor:
    return tf.math.log(tf.maximum(power, 1e-10)) * (10 / np.log(10))


@cache
def _filters(bins: int) -> np.ndarray:
    """`[frequencies, bins]`: triangles of equal area on Slaney's scale, which is linear up to 1 kHz, or 15 mels.

    TensorFlow's own matrix has HTK's scale.
    """
    step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(RATE / 2 / 1000) / step, bins + 2)
    edges = np.where(mels < 15, mels * 1000 / 15, 1000 * np.exp((mels - 15) * step))
    hertz, low, middle, high = np.fft.rfftfreq(FRAME, 1 / RATE)[:, None], edges[:-2], edges[1:-1], edges[2:]
    triangles = np.maximum(0, np.minimum((hertz - low) / (middle - low), (high - hertz) / (high - middle)))
    return (triangles * 2 / (high - low)).astype(np.float32)
