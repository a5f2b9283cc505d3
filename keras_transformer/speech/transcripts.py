"""Segments of a transcript, as one line of text or as subtitles."""

import html
import textwrap
from collections.abc import Iterable, Iterator
from itertools import accumulate, pairwise
from typing import NamedTuple

FORMATS = ("txt", "srt", "vtt")
LINE_WIDTH = 42  # characters, as broadcasters have it. A cue has two lines


class Segment(NamedTuple):
    """A stretch of speech.

    Attributes:
        start: In seconds from the start of the recording.
        end: The same.
        language: The code that was given or detected, or None if the model knows of none.
        flags: The [checks](speech.md#checks) that still object to it.
    """

    start: float
    end: float
    text: str
    language: str | None = None
    flags: tuple[str, ...] = ()


def written(segments: Iterable[Segment], format: str = "txt") -> str:
    if format == "txt":
        return " ".join(segment.text for segment in segments)
    cues = [cue for segment in segments for cue in _cues(segment)]
    if format == "srt":  # it has no escapes
        return "".join(
            f"{number}\n{clock(cue.start, ',')} --> {clock(cue.end, ',')}\n{cue.text.replace('-->', '->')}\n\n"
            for number, cue in enumerate(cues, start=1)
        )
    return "WEBVTT\n\n" + "".join(
        f"{clock(cue.start)} --> {clock(cue.end)}\n{html.escape(cue.text, quote=False)}\n\n" for cue in cues
    )


def clock(seconds: float, point: str = ".") -> str:
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds // 1000:02}{point}{milliseconds % 1000:03}"


def _cues(segment: Segment) -> Iterator[Segment]:
    """Lines of about equal length, which share the segment's time by their lengths."""
    count = len(textwrap.wrap(segment.text, LINE_WIDTH, break_on_hyphens=False))
    widths = range(min(max(map(len, segment.text.split())), LINE_WIDTH), LINE_WIDTH + 1)
    wrapped = (textwrap.wrap(segment.text, width, break_on_hyphens=False) for width in widths)
    lines = next(each for each in wrapped if len(each) <= count + (count > 1 and count % 2))
    texts = ["\n".join(lines[at : at + 2]) for at in range(0, len(lines), 2)]
    rate = (segment.end - segment.start) / sum(map(len, texts))
    times = accumulate((len(text) * rate for text in texts), initial=segment.start)
    return (Segment(start, end, text) for (start, end), text in zip(pairwise(times), texts, strict=True))
