import pytest
from fake_translation import Files, hostile


def srt(*cues, step=1):
    return "".join(
        f"{n + 1}\n00:00:{n * step:02},000 --> 00:00:{n * step:02},900\n{cue}\n\n" for n, cue in enumerate(cues)
    )


@pytest.fixture
def files(tmp_path):
    return Files(tmp_path, ".srt")


def test_speakers_styles_and_sounds_stay_where_they_are(files):
    cues = [
        "- Who\n- Me.",
        "{\\an8}<i>Far away,</i>\n<i>it rains.</i>",
        "[door slams]\nJOHN: Stop",
        "♪ la la ♪",
        "<i>-Yes.\n-No.</i>",
        "42",
    ]
    expected = [
        "- WHO\n- ME.",
        "{\\an8}<i>FAR AWAY,\nIT RAINS.</i>",
        "[DOOR SLAMS]\nJOHN: STOP",
        "♪ LA LA ♪",
        "<i>-YES.\n-NO.</i>",
        "42",
    ]
    assert files(srt(*cues)) == srt(*expected)
    assert set(files.seen) == {"Who", "Me.", "Far away, it rains.", "[door slams]", "Stop", "la la", "Yes.", "No."}
    assert files(srt(*cues), str) == srt(*cues)


@pytest.mark.parametrize(
    ("cues", "translation", "expected"),
    [
        (["I think that the", "dog is asleep."], "Ich glaube, der Hund schläft.", ["Ich glaube,", "der Hund schläft."]),
        (["<i>I think that the</i>", "<i>dog is asleep.</i>"], "Er schläft.", ["<i>Er</i>", "<i>schläft.</i>"]),
        (["I think that the...", "...dog is asleep."], "Er schläft.", ["Er...", "...schläft."]),
        (["I think that the", "dog is asleep."], "我想，狗睡着了。", ["我想，", "狗睡着了。"]),
        (["I think that the", "dog is asleep."], "Schläft.", ["Schläft.", "Schläft."]),
    ],
)
def test_a_sentence_over_two_cues_is_translated_whole_and_shared_out(files, cues, translation, expected):
    assert files(srt(*cues), {"I think that the dog is asleep.": translation}) == srt(*expected)


def test_a_tag_that_comes_to_span_two_cues_is_closed_in_each(files):
    result = files(srt('A <font color="red">big</font>', "old dog."), lambda _: "Ein <g1>sehr dicker</g1> Hund.")
    assert result == srt('Ein <font color="red">sehr</font>', '<font color="red">dicker</font> Hund.')


def test_a_long_pause_or_a_title_ends_a_sentence(files):
    for text in (srt("Chapter one", "It rained.", step=5), srt("CHAPTER ONE", "It rained.")):
        files(text)
        assert len(files.seen) == 2


def test_the_models_output_makes_no_cue_or_tag(files, tmp_path):
    lines = files(srt("One.", "Two."), hostile).split("\n")
    assert [lines[index] for index in (0, 1, 3, 4, 5, 7)] == [
        srt("", "").split("\n")[index] for index in (0, 1, 3, 4, 5, 7)
    ]
    assert not any(mark in lines[2] for mark in ("<", "-->", "{\\"))
    result = Files(tmp_path, ".vtt")("WEBVTT\n\n00:01.000 --> 00:02.000\nOne.", lambda _: "<b>a</b>\n\n--> &")
    assert result.endswith("\n&lt;b&gt;a&lt;/b&gt; --&gt; &amp;")


def test_only_the_text_of_webvtt_changes(tmp_path):
    text = """WEBVTT - kept

STYLE
::cue { color: red }

intro
00:01.000 --> 00:02.000 line:0 align:start
<v Ann Lee>«Salt» &amp; <c.loud>«pepper»</c></v>
<v Bob>«Yes»

NOTE kept
as well

outro
01:00:02.000 --> 01:00:03.000
«One» <01:00:02.500>«two»
"""
    parts, files = text.replace("»", "«").split("«"), Files(tmp_path, ".vtt")
    assert files("".join(parts)) == "".join(part.upper() if index % 2 else part for index, part in enumerate(parts))
    assert set(files.seen) == {"Salt & <g1>pepper</g1>", "Yes", "One two"}


@pytest.mark.parametrize(
    "timing",
    [
        "00:00:05;100 --> 00:00:06;000",
        "00:00:05, 100 --> 00:00:06, 000",
        "00.00.05,100-->00.00.06,000",
        "00:00:O5,100 --> 00:00:06,000",
        "-00:00:01,000 --> 00:00:06,000",
        "00:00:05,100 —> 00:00:06,000",
        "00:00:05,100 - 00:00:06,000",
        "\ufeff00:00:05,100 -> 00:00:06,000",
    ],
)
def test_a_mistyped_timing_is_not_taken_for_speech(files, timing):
    text = srt("Lunch is\n12:00 - 13:00.") + f"2\n{timing}\nTwo.\n"
    assert files(text) == text.upper()
    assert files.seen == ["Two.", "Lunch is 12:00 - 13:00."]


def test_the_times_of_words_stay_in_their_cues_and_out_of_the_sentence(tmp_path):
    def vtt(first, second):
        return f"WEBVTT\n\n00:01.000 --> 00:02.000\n{first}\n\n00:02.000 --> 00:03.000\n{second}\n"

    source = vtt("I <00:01.300>have <00:01.600>never", "seen <00:02.300>it <00:02.600>yet.")
    result = Files(tmp_path, ".vtt")(source, {"I have never seen it yet.": "Ich sah es noch niemals."})
    assert result == vtt("Ich <00:01.300>sah <00:01.600>es", "noch <00:02.300><00:02.600>niemals.")
