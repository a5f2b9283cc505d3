import gc
import io
import random

import av
import numpy as np
import pytest
import tensorflow as tf
from sounds import RATE, encoded, noise, timed, vowel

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
        ("wav", "pcm_s16le", 48_000, 8),
        ("flac", "flac", 44_100, 2),
        ("flv", "aac", 44_100, 2),
        ("mpeg", "mp2", 44_100, 2),
        ("ac3", "ac3", 48_000, 2),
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


class Pipe(io.BytesIO):
    """What is written to it cannot state its length afterwards."""

    def seekable(self):
        return False


STATE_A_LENGTH = [
    *((name, "pcm_s16le", None) for name in ("wav", "w64", "caf", "avi", "matroska")),
    *((name, "pcm_s16be", None) for name in ("aiff", "au")),
    *((name, "libopus", None) for name in ("webm", "ogg")),
    ("wav", "pcm_s16le", {"rf64": "always"}),
    ("asf", "wmav2", None),
    ("flv", "aac", None),
    ("wv", "wavpack", None),
    ("tta", "tta", None),
    ("rm", "ac3", None),
]


@pytest.mark.parametrize(("container", "codec", "options"), STATE_A_LENGTH)
def test_a_file_that_ends_before_it_says_is_refused(container, codec, options):
    whole = encoded(noise(9), 48_000, container, codec, options=options)
    assert len(Recording(whole).read()) / RATE == pytest.approx(3, abs=0.1)
    for share in (0.5, 0.8):
        with pytest.raises(AudioError, match=r"is cut off|is damaged"):
            Recording(whole[: int(share * len(whole))]).read()


@pytest.mark.parametrize("container", ["wav", "caf", "avi", "au", "webm", "ogg", "asf", "flv"])
def test_a_file_that_was_written_to_a_pipe_is_whole(container):
    codec = next(codec for name, codec, _ in STATE_A_LENGTH if name == container)
    piped = encoded(noise(3), 48_000, container, codec, file=Pipe())
    assert len(Recording(piped).read()) / RATE == pytest.approx(1, abs=0.1)


def starts_of_sound(content):
    samples = Recording(content).read()
    loud = np.flatnonzero(np.abs(samples) > 0.05) / RATE
    return loud[np.diff(loud, prepend=-9) > 0.3].tolist()


WORD = np.pad(vowel(rate=48_000), (0, 24_000))


@pytest.mark.parametrize(
    ("container", "codec", "first"),
    [("matroska", "aac", 5), ("mp4", "aac", 5), ("webm", "libopus", 5), ("mpegts", "mp2", 0), ("flv", "aac", 0)],
)
def test_sound_keeps_its_time_after_a_late_start_and_a_gap(container, codec, first):
    """A broadcast's clock starts anywhere."""
    content = timed([(5, WORD), (25, WORD)], container, codec)
    assert starts_of_sound(content) == pytest.approx([first, first + 20], abs=0.1)


def test_timestamps_may_start_again_but_not_skip_days():
    once = timed([(5, WORD), (8, WORD)], "mpegts", "mp2")
    assert starts_of_sound(once + once) == pytest.approx([0, 3, 4, 7], abs=0.1)
    with pytest.raises(AudioError, match="skip over 6 hours"):
        Recording(timed([(0, WORD), (200_000, WORD)], "matroska", "aac")).read()


def test_channels_that_are_each_others_inverse_do_not_cancel(in_graph):
    word, other = vowel(1), noise(1)
    pairs = {
        "inverse": ([word, -word], word),
        "weaker": ([word, -0.8 * word], 0.9 * word),
        "unrelated": ([word, other], (word + other) / 2),
        "only for a second": ([np.tile(word, 2), np.append(word, -word)], np.tile(word, 2)),
        "after a silent one": ([0 * word, word, -word, *[0 * word] * 3], word / 3),
    }
    for channels, wanted in pairs.values():
        content = encoded(np.stack(channels), channels=len(channels))
        for found in (Recording(content).read(), Recording(np.stack(channels)).read(), in_graph(content)[0]):
            assert error_against(found, wanted) < 0.1


def test_a_resampler_is_freed_without_the_garbage_collector():
    """Each holds memory that Python does not count, and by default threads too."""

    def young_graphs():
        return [each for each in gc.get_objects(generation=0) if type(each) is av.filter.Graph]

    content = encoded(vowel(3, rate=8000), 8000)
    gc.disable()
    try:
        gc.collect(generation=0)
        blocks = iter(Recording(content))
        next(blocks)
        assert [graph.threads for graph in young_graphs()] == [1]
        del blocks
        Recording(content).read()
        assert young_graphs() == []
    finally:
        gc.enable()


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
