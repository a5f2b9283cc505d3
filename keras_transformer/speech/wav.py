"""A WAV file's bytes to mono samples at 16 kHz, in TensorFlow ops that no input can make fail.

`tf.audio.decode_wav` raises on a bad file, which would fail a server's whole batch. It also reads only 16 bits.
"""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from keras_transformer.speech import RATE
from keras_transformer.speech.audio import INVERTED
from keras_transformer.speech.containers import UNKNOWN_SIZE

MAX_SECONDS = 600
MAX_CHUNKS = 64
RATES = 4_000, 192_000
INTEGERS, FLOATS, EXTENSIBLE = 1, 3, 0xFFFE


class Wav(NamedTuple):
    samples: tf.Tensor  # none, unless the status is "ok"
    status: tf.Tensor


def read_wav(content: tf.Tensor) -> Wav:
    length = tf.cast(tf.strings.length(content), tf.int64)
    header, header_size = _chunk(content, "fmt ")
    first, size = _chunk(content, "data")
    encoding, channels = _number(content, header, 2), _number(content, header + 2, 2)
    rate, bits = _number(content, header + 4, 4), _number(content, header + 14, 2)
    encoding = tf.where(encoding == EXTENSIBLE, _number(content, header + 24, 2), encoding)
    size = tf.where((size == 0) | (size >= UNKNOWN_SIZE), length - first, size)
    count = size // tf.maximum(channels * bits // 8, 1)
    is_wav = (_part(content, 0, 4) == "RIFF") & (_part(content, 8, 4) == "WAVE")
    known = tf.reduce_all(tf.stack([encoding, bits]) == np.array(list(_DECODERS)), axis=1)
    faults = {
        "empty": length == 0,
        "not_wav": ~is_wav,
        "damaged": (header_size < 16) | (size < 0) | (first + size > length) | (channels == 0),
        "unsupported": ~tf.reduce_any(known) | (rate < RATES[0]) | (rate > RATES[1]),
        "no_samples": count == 0,
        "too_long": count > MAX_SECONDS * rate,
        "ok": True,
    }
    status = tf.gather(list(faults), tf.where(tf.stack(list(faults.values())))[0, 0])

    def decode() -> Wav:
        data = _part(content, first, count * channels * bits // 8)
        branches = [lambda decoder=decoder: decoder(data) for decoder in _DECODERS.values()]
        values = tf.switch_case(tf.argmax(known, output_type=tf.int32), branches)
        return tf.cond(
            tf.reduce_all(tf.abs(values) < 1e6),  # NaN fails too
            lambda: Wav(resample(_mixed(tf.reshape(values, [count, channels]), rate), rate), status),
            lambda: _refused(tf.constant("damaged")),
        )

    return tf.cond(status == "ok", decode, lambda: _refused(status))


def _mixed(values: tf.Tensor, rate: tf.Tensor) -> tf.Tensor:
    """The mean of `[samples, channels]`. In each second, those that would cancel the first loud one are inverted."""
    seconds = tf.range(tf.shape(values, tf.int64)[0]) // rate  # of each sample
    norms = tf.sqrt(tf.math.segment_sum(values**2, seconds))  # [seconds, channels]
    is_loud = norms >= tf.reduce_max(norms, axis=1, keepdims=True) / 2
    loud = tf.argmax(is_loud, axis=1)[:, None]  # the first of them
    products = tf.math.segment_sum(values * tf.gather(values, tf.gather(loud, seconds), batch_dims=1), seconds)
    inverted = products < INVERTED * norms * tf.gather(norms, loud, batch_dims=1)
    return tf.reduce_mean(tf.where(tf.gather(inverted, seconds), -values, values), axis=1)


def resample(samples: tf.Tensor, rate: tf.Tensor) -> tf.Tensor:
    """By the Fourier transform of a whole number of seconds, which suits any rate."""

    def transformed() -> tf.Tensor:
        old = tf.cast(rate, tf.int32)
        seconds = (tf.size(samples) + old // 10) // old + 1  # the silence after it keeps the end from the start
        spectrum = tf.signal.rfft(samples, [seconds * old])[: seconds * tf.minimum(old, RATE) // 2 + 1]
        fading = tf.minimum(tf.linspace(20.0, 0.0, tf.size(spectrum)), 1.0)  # a sheer edge would ring
        gains = tf.complex(fading * RATE / tf.cast(old, tf.float32), 0.0)
        count = -(-tf.size(samples, tf.int64) * RATE // rate)
        return tf.signal.irfft(spectrum * gains, [seconds * RATE])[:count]

    return tf.ensure_shape(tf.cond(rate == RATE, lambda: samples, transformed), [None])


def _refused(status: tf.Tensor) -> Wav:
    return Wav(tf.zeros([0]), status)


def _chunk(content: tf.Tensor, name: str) -> tuple[tf.Tensor, tf.Tensor]:
    """Where its body starts, and its stated size, which is -1 if there is no such chunk."""

    def skip(at: tf.Tensor) -> list[tf.Tensor]:
        size = _number(content, at + 4, 4)
        return [at + 8 + size + size % 2]

    start = [tf.constant(12, tf.int64)]
    (at,) = tf.while_loop(lambda at: _part(content, at, 4) != name, skip, start, maximum_iterations=MAX_CHUNKS)
    return at + 8, tf.where(_part(content, at, 4) == name, _number(content, at + 4, 4), -1)


def _part(content: tf.Tensor, first: tf.Tensor | int, size: tf.Tensor | int) -> tf.Tensor:
    first = tf.minimum(tf.cast(first, tf.int64), tf.cast(tf.strings.length(content), tf.int64))
    return tf.strings.substr(content, first, tf.cast(size, tf.int64))


def _number(content: tf.Tensor, first: tf.Tensor, size: int) -> tf.Tensor:
    return tf.io.decode_raw(_part(content, first, size), tf.int64, fixed_length=8)[0]


def _as(data: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    return tf.cast(tf.io.decode_raw(data, dtype), tf.float32)


def _of_three_bytes(data: tf.Tensor) -> tf.Tensor:
    unsigned = tf.reduce_sum(tf.reshape(_as(data, tf.uint8), [-1, 3]) * [2.0**-23, 2.0**-15, 2.0**-7], axis=1)
    return tf.where(unsigned < 1, unsigned, unsigned - 2)


_DECODERS = {  # by encoding and bits
    (INTEGERS, 8): lambda data: _as(data, tf.uint8) / 2**7 - 1,
    (INTEGERS, 16): lambda data: _as(data, tf.int16) / 2**15,
    (INTEGERS, 24): _of_three_bytes,
    (INTEGERS, 32): lambda data: _as(data, tf.int32) / 2**31,
    (FLOATS, 32): lambda data: _as(data, tf.float32),
    (FLOATS, 64): lambda data: _as(data, tf.float64),
}
