import random

import numpy as np
import pytest
import tensorflow as tf
from sounds import RATE, encoded, noise, vowel

from keras_transformer.speech.audio import AudioError, Recording
from keras_transformer.speech.wav import read_wav

WAV = encoded(vowel())


def error_against(found, wanted):
    """The root mean square of the difference, as a share of the signal's, where they fit best."""
    lag = max(np.argmax(np.correlate(np.pad(found, (0, 2000)), wanted)), 0)  # a codec may start late
    found = np.pad(found, (0, 2000))[lag : lag + len(wanted)]
    return np.std(found - wanted) / np.std(wanted)


@pytest.mark.parametrize(
    ("container", "codec", "rate", "channels"),
    [
        ("wav", "pcm_s16le", 8000, 1),
        ("wav", "pcm_mulaw", 8000, 1),
        ("wav", "pcm_f32le", 48_000, 6),
        ("flac", "flac", 44_100, 2),
        ("mp3", "libmp3lame", 22_050, 2),
        ("ipod", "aac", 44_100, 2),
        ("ogg", "libopus", 48_000, 2),
        ("webm", "libopus", 48_000, 1),
    ],
)
def test_any_format_rate_and_channels_give_the_same_samples(container, codec, rate, channels, tmp_path):
    path = tmp_path / "http: the name says nothing.txt"
    path.write_bytes(encoded(vowel(rate=rate), rate, container, codec, channels))
    assert error_against(Recording(path).read(), vowel()) < 0.15


def test_arrays_may_be_integers_or_have_channels_on_either_axis():
    stereo = np.stack([vowel(rate=8000)] * 2)
    for array in (stereo, stereo.T, stereo[0].tolist(), np.int16(stereo.T * 2**15), np.uint8(stereo[0] * 128 + 128.5)):
        assert error_against(Recording(array, sample_rate=8000).read(), vowel()) < 0.03


@pytest.mark.parametrize("array", [vowel() * 2**15, np.int32(vowel() * 2**15), np.int16(vowel() * 2**15).tolist()])
def test_an_array_on_another_types_scale_is_refused(array):
    with pytest.raises(AudioError, match="Give floats from -1 to 1"):
        Recording(array).read()


def test_a_stream_may_change_its_rate():
    joined = b"".join(encoded(vowel(1, rate=rate), rate, "adts", "aac") for rate in (16_000, 32_000))
    assert len(Recording(joined).read()) / RATE == pytest.approx(2, abs=0.25)


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (None, "cannot be read"),
        (b"", "is empty"),
        (b"audio,text\n" * 50, "is no audio file"),
        (WAV[:30], "is cut off"),
        (WAV[: len(WAV) // 2], "is cut off"),
        (encoded(noise(3), container="flac", codec="flac")[:30_000], "is damaged after|is cut off"),
        (encoded(noise(3), container="mp3", codec="libmp3lame")[:3000], "is cut off"),
        (encoded(noise(3), container="ipod", codec="aac")[:5000], "is damaged"),
        (encoded(noise(1) * np.inf, codec="pcm_f32le"), "NaN or infinite"),
        (b"ffconcat version 1.0\nfile good.wav\n", "is no audio file"),
        (b"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\ngood.wav\n#EXT-X-ENDLIST\n", "is no audio file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_with_its_fault(content, problem, tmp_path):
    (tmp_path / "good.wav").write_bytes(WAV)
    if content is not None:
        (tmp_path / "bad.m3u8").write_bytes(content)
    with pytest.raises(AudioError, match=f"bad.m3u8 .*({problem})"):
        Recording(tmp_path / "bad.m3u8").read()


@pytest.fixture(scope="module")
def in_graph():
    read = tf.function(read_wav, [tf.TensorSpec([], tf.string)], autograph=False)
    return lambda content: [each.numpy() for each in read(content)]


def with_size(size):
    at = WAV.index(b"data") + 4
    return WAV[:at] + size.to_bytes(4, "little") + WAV[at + 4 :]


def test_the_graph_reads_a_wav_file_as_pyav_does(in_graph):
    kinds = [("u8", 11_025, 1), ("s16le", 16_000, 2), ("s24le", 44_100, 2), ("s32le", 8000, 1), ("f32le", 96_000, 6)]
    files = [encoded(vowel(rate=rate), rate, "wav", f"pcm_{kind}", channels) for kind, rate, channels in kinds]
    odd_chunk = WAV[:12] + b"note\x03\0\0\0abc\0" + WAV[12:]
    for content in [
        *files,
        encoded(vowel(), codec="pcm_f64le"),
        odd_chunk,
        with_size(2**32 - 1),
        with_size(0x7FFFF000),
    ]:
        samples, status = in_graph(content)
        assert status == b"ok"
        np.testing.assert_allclose(samples[50:7950], Recording(content).read()[50:7950], atol=0.01)


def test_the_graph_gives_a_bad_wav_file_a_status_and_never_fails(in_graph):
    header = WAV[: WAV.index(b"data") + 8]
    statuses = {
        b"": "empty",
        encoded(vowel(), container="flac", codec="flac"): "not_wav",
        WAV[:-100]: "damaged",
        encoded(noise(1) * np.inf, codec="pcm_f32le"): "damaged",
        encoded(vowel(), codec="adpcm_ms"): "unsupported",
        with_size(0)[: len(header)]: "no_samples",
        with_size(0) + bytes(2 * 600 * RATE): "too_long",
    }
    assert [in_graph(content)[1].decode() for content in statuses] == list(statuses.values())
    generator = random.Random(0)
    for _ in range(300):
        content = bytearray(WAV[: generator.choice([generator.randrange(100), len(WAV)])])
        for at in generator.sample(range(len(header)), 2):
            content[at : at + 1] = [generator.choice([0, 1, 255, generator.randrange(256)])]
        samples, status = in_graph(bytes(content))
        assert (len(samples) > 0) == (status == b"ok")
