import pytest

import keras_transformer as kt
from keras_transformer.speech.error_rates import error_rates
from keras_transformer.speech.transcripts import written

LONG = "He hoped there would be stew for dinner, turnips and carrots and bruised potatoes and fat mutton pieces."


def test_subtitles_have_their_formats_times_and_escapes():
    segments = [kt.Segment(0.5, 1.25, "<b> --> R&D"), kt.Segment(3599.9996, 3661.5, "Bye.")]
    assert written(segments) == "<b> --> R&D Bye."
    assert written(segments, "srt") == (
        "1\n00:00:00,500 --> 00:00:01,250\n<b> -> R&D\n\n2\n01:00:00,000 --> 01:01:01,500\nBye.\n\n"
    )
    assert written(segments[:1], "vtt") == "WEBVTT\n\n00:00:00.500 --> 00:00:01.250\n&lt;b&gt; --&gt; R&amp;D\n\n"
    assert [written([], format) for format in ("txt", "srt", "vtt")] == ["", "", "WEBVTT\n\n"]


@pytest.mark.parametrize("text", [LONG, "字" * 100])
def test_a_long_segment_becomes_cues_of_two_short_lines_that_fill_its_time(text):
    cues = [cue.splitlines() for cue in written([kt.Segment(2, 9, text)], "srt").split("\n\n")[:-1]]
    lines = [line for cue in cues for line in cue[2:]]
    assert "".join(lines).replace(" ", "") == text.replace(" ", "")
    assert (len(cues), max(map(len, cues))) == (2, 4)
    assert max(map(len, lines)) <= 42
    start, middle, again, end = (time for cue in cues for time in cue[1].split(" --> "))
    assert (start, middle, end) == ("00:00:02,000", again, "00:00:09,000")


def test_error_rates_are_over_the_whole_set_and_ignore_case_and_punctuation():
    rates = error_rates(["It's flour-fattened!", "a c", "", "कि"], ["ITS FLOUR FATTENED", "a b c", "", "का"])
    assert (rates.wer, rates.cer, rates.exact_match) == pytest.approx((100 * 2 / 7, 100 * 3 / 25, 50))
    with pytest.raises(kt.InputError, match="hold no words"):
        error_rates(["a"], ["..."])
