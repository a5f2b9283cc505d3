"""What happens around the model, whose place a listener with known faults takes."""

import random
import re
from functools import partial

import numpy as np
import pytest
import tensorflow as tf
from sounds import RATE, noise, silence, tune, vowel
from tiny_whisper import FIXTURE

import keras_transformer as kt
from keras_transformer.decoding import Decoded, greedy
from keras_transformer.speech import graph, search
from keras_transformer.speech.search import with_timestamps
from keras_transformer.storage import translator_folder
from keras_transformer.support.special_ids import END

PITCHES = dict(zip("abcdefgh", range(100, 260, 20), strict=True))


def spoken(letters, pause=0.6):
    """A word is a second at its letter's pitch."""
    return np.concatenate([np.concatenate([vowel(1, PITCHES[letter], glide=8), silence(pause)]) for letter in letters])


def words_in(samples):
    """A part of a word is "?"."""
    loud = np.pad(np.abs(samples[: len(samples) // 320 * 320]).reshape(-1, 320).max(axis=1) > 0.05, 1)
    for start, end in np.flatnonzero(np.diff(loud)).reshape(-1, 2):
        pitch = np.argmax(np.abs(np.fft.rfft(samples[start * 320 : end * 320], RATE)))
        letter = min(PITCHES, key=lambda each: abs(PITCHES[each] - pitch))
        yield (
            start,
            end,
            letter + "".join(random.Random(int(start)).choices("ijklmnopq", k=12)) if end - start >= 48 else "?",
        )


class Listener:
    def __init__(self):
        stored = translator_folder.load(FIXTURE / "model")
        self.tokenizer, self.zero = stored.tokenizer, stored.speech["no_timestamps"] + 1
        self.transcriber = kt.Transcriber(stored._replace(speech={**stored.speech, "windows": [30]}))

    def write(self, samples):
        self.windows += 1
        words = self.fault(list(words_in(samples)))
        ids = [each for start, end, text in words for each in (self.zero + start, *self.ids(text), self.zero + end)]
        return np.int32([*ids, END, *[0] * 600][:600])

    def languages(self, samples):
        """The probabilities of English and German. High voices and tunes sound German."""
        first = next(words_in(samples), (0, 0, "?"))[2][0]
        return np.float32([0.9, 0] if first in "abc" else [0.4, 0.3] if first == "d" else [0, 0.9])

    def ids(self, text):
        return map(self.tokenizer.pieces(range(260)).index, text)

    def decode(self, model, setup, options, windows, *_):
        rows = tf.range(tf.size(windows.lengths))
        ids = tf.map_fn(lambda row: tf.numpy_function(self.write, [windows.samples(row)], tf.int32), rows)
        ids, zeros = tf.ensure_shape(ids, [None, 600]), tf.zeros_like(rows, tf.float32)
        lengths = tf.math.count_nonzero(ids, axis=1, dtype=tf.int32)
        decoded = Decoded(ids, tf.zeros_like(ids, tf.float32), zeros, lengths, tf.reduce_any(ids == END, axis=1))
        probabilities = tf.map_fn(
            lambda row: tf.numpy_function(self.languages, [windows.samples(row)], tf.float32),
            rows,
            fn_output_signature=tf.float32,
        )
        tokens = list(setup.languages.values())
        of_all_ids = tf.ensure_shape(probabilities, [None, 2]) @ tf.one_hot(tokens, self.zero)
        return search.WindowResult(decoded, zeros + 0.5, search._languages(of_all_ids, tokens, windows))

    def initials(self, *recordings, fault=lambda words: words):
        """The first letters of the words in each transcript."""
        self.fault, self.windows = fault, 0
        return ["".join(word[0] for word in text.split()) for text in self.transcriber.transcribe(recordings)]


@pytest.fixture(scope="module")
def listener():
    listener = Listener()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(graph, "WindowDecoder", lambda *arguments: partial(listener.decode, *arguments[:3]))
        yield listener


def test_no_word_of_a_long_recording_is_lost_doubled_or_cut(listener):
    letters = "abcdefghgfedcb" * 9
    recording = spoken(letters, 0.33)
    assert len(recording) > 160 * RATE
    assert listener.initials(spoken("ab"), recording, spoken("c")) == ["ab", letters, "c"]
    starts = [segment.start for segment in listener.transcriber.segments(recording)]
    np.testing.assert_allclose(starts, 1.33 * np.arange(len(letters)), atol=0.05)


def test_silence_and_steady_noise_never_reach_the_model(listener):
    assert (
        listener.initials(silence(60), noise(30.1), silence(0.01), vowel(20)[RATE:-RATE][8 * RATE : 10 * RATE])
        == [""] * 4
    )
    assert listener.windows == 0


def test_a_long_silence_gives_control_back_every_few_minutes(listener):
    assert list(listener.transcriber._segments_by_pass(silence(320), timed=True)) == [[], [], []]


def test_bursts_of_noise_give_no_text_where_the_model_doubts_them(listener):
    assert listener.initials(np.concatenate([noise(1), silence(1)] * 3)) == [""]
    assert listener.windows == 1


def test_a_window_with_a_word_left_out_is_transcribed_again_in_halves(listener):
    skips = lambda words: words[:2] + words[3:] if len(words) > 4 else words  # noqa: E731
    assert listener.initials(spoken("abcdefgh"), fault=skips) == ["abcdefgh"]


def test_text_over_silence_is_dropped(listener):
    assert listener.initials(spoken("ab", 4), fault=lambda words: [*words, (900, 950, "hhh")]) == ["ab"]


def test_an_endless_loop_is_shortened_and_flagged(listener, caplog):
    listener.fault = lambda words: [(0, 50, "a" * 700)]
    assert listener.transcriber.transcribe([spoken("a")]) == ["aaa"]
    assert "repeated+cut at 00:00:00" in caplog.text


def test_a_voice_for_which_the_model_writes_nothing_is_flagged(listener, caplog):
    assert listener.initials(spoken("a"), fault=lambda words: []) == [""]
    assert "omitted at 00:00:00" in caplog.text
    assert [(each.text, each.flags) for each in listener.transcriber.segments(spoken("a"))] == [("", ("omitted",))]
    assert listener.transcriber.transcribe([spoken("a")], format="vtt") == ["WEBVTT\n\n"]


def test_a_speaker_who_is_20_decibels_quieter_is_written(listener):
    recording = np.concatenate([spoken("ab"), spoken("cd") / 10, spoken("e")])
    assert list(words_in(recording))[2][2][0] == "e"  # as it is, the listener skips two words
    assert listener.initials(recording) == ["abcde"]
    assert listener.windows == 1


def test_no_segment_lasts_through_a_long_silence(listener):
    listener.fault = lambda words: [(0, 1500, "".join(text for _, _, text in words))] if words else []
    recording = np.concatenate([spoken("a"), silence(10), spoken("b"), silence(10)])
    for timed in (True, False):
        first, second = listener.transcriber.segments(recording + noise(len(recording) / RATE, 0.001), timed=timed)
        assert first.end < 2.1
        assert 11 < second.start < second.end < 13.7


def test_music_gives_no_text_and_no_language(listener):
    listener.fault = lambda words: words
    recording = np.concatenate([tune(34), silence(1), spoken("ab"), tune(6)])
    found = [(round(each.start), each.text[0], each.language) for each in listener.transcriber.segments(recording)]
    assert found == [(35, "a", "en"), (37, "b", "en")]


def test_each_window_has_its_own_language_and_an_unsure_one_keeps_the_one_before(listener):
    listener.fault = lambda words: words
    # The listener is unsure of "d", and takes it for English. The last one is in another pass of the graph.
    recording = np.concatenate([spoken("dahda", pause=6), spoken("h", pause=160), spoken("d")])
    assert [each.language for each in listener.transcriber.segments(recording)] == "en en de de en de de".split()
    assert {each.language for each in listener.transcriber.segments(spoken("ah", pause=6), language="de")} == {"de"}


def test_timed_text_lies_between_rising_times_whatever_the_model_prefers():
    def step(tokens, position, state):
        logits = 3 * tf.random.stateless_normal([tf.size(tokens), 120], [0, position])
        return logits - tf.where(tf.range(120) < END, 99.0, 0.0), state

    timed = tf.range(40) > 0
    ids = greedy(*with_timestamps(step, (), timed, 49, []), tf.fill([40], 12)).ids[:, 0].numpy()
    assert ids[0, 0] == 49
    assert ids[0, 1:].max() < 49
    for row in ids[1:]:
        kinds = "".join("T" if each >= 50 else "." if each == END else "w" if each else "" for each in row)
        assert re.fullmatch(r"(Tw+T)*(Tw*)?\.?", kinds)
        assert (np.diff(row[row >= 50]) >= 0).all()
