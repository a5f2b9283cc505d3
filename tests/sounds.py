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


def encoded(samples, rate=RATE, container="wav", codec="pcm_s16le", channels=1, options=None, file=None):
    """`samples` are those of every channel, or `[channels, samples]`."""
    rows = np.ascontiguousarray(np.broadcast_to(samples, (channels, np.shape(samples)[-1])))
    layout = {1: "mono", 2: "stereo", 6: "5.1", 8: "7.1"}[channels]
    with av.open(content := file or io.BytesIO(), "w", container, options=options) as output:
        stream = output.add_stream(codec, rate, layout=layout)
        if codec == "wmav2":  # it has no default
            stream.bit_rate = 64_000
        for at in range(0, rows.shape[1], 4096):
            frame = av.AudioFrame.from_ndarray(rows[:, at : at + 4096].copy(), "fltp", layout)
            frame.sample_rate, frame.pts = rate, at
            output.mux(stream.encode(frame))
        output.mux(stream.encode(None))
    return content.getvalue()


def timed(sounds, container, codec, rate=48_000):
    """A file that has each of `sounds` at its start, in seconds, and nothing between them."""
    with av.open(content := io.BytesIO(), "w", container) as output:
        stream = output.add_stream(codec, rate, layout="mono")
        done = 0
        for start, samples in sounds:
            frame = av.AudioFrame.from_ndarray(samples[None], "fltp", "mono")
            frame.sample_rate, frame.pts = rate, done
            for packet in stream.encode(frame):
                packet.pts = packet.dts = packet.pts + round((start - done / rate) / packet.time_base)
                output.mux(packet)
            done += len(samples)
    return content.getvalue()
