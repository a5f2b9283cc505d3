"""Generated sound, as arrays and as files."""

import io

import av
import numpy as np

RATE = 16_000


def vowel(seconds=0.5, pitch=120, rate=RATE, glide=0):
    """It has a pitch and swells, as a spoken word does. The pitch goes up and down by `glide` hertz."""
    time = np.arange(round(seconds * rate)) / rate
    phase = 2 * np.pi * pitch * time + glide / 8 * np.sin(2 * np.pi * 8 * time)
    harmonics = sum(np.sin(number * phase) / number for number in range(1, 12))
    return (0.2 * harmonics * np.sin(np.pi * time / seconds) ** 0.5).astype(np.float32)


def tune(seconds):
    """Notes of half a second."""
    pitches = np.random.default_rng(0).choice([200, 220, 240], 2 * seconds)
    return np.concatenate([vowel(0.5, pitch) for pitch in pitches])


def silence(seconds):
    return np.zeros(round(seconds * RATE), np.float32)


def noise(seconds, size=0.05):
    return np.random.default_rng(0).normal(0, size, round(seconds * RATE)).astype(np.float32)


def encoded(samples, rate=RATE, container="wav", codec="pcm_s16le", channels=1):
    with av.open(content := io.BytesIO(), "w", container) as file:
        layout = {1: "mono", 2: "stereo", 6: "5.1"}[channels]
        stream = file.add_stream(codec, rate, layout=layout)
        frame = av.AudioFrame.from_ndarray(np.tile(samples, (channels, 1)), "fltp", layout)
        frame.sample_rate = rate
        file.mux([*stream.encode(frame), *stream.encode(None)])
    return content.getvalue()
