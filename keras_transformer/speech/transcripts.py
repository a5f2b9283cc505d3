"""Segments of a transcript, as one line of text or as subtitles."""

import html
import textwrap
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import accumulate, pairwise
from typing import NamedTuple

FORMATS = ("txt", "srt", "vtt")
LINE_WIDTH = 42  # characters, as broadcasters have it. A cue has two lines


class Segment(NamedTuple):
    """A stretch of speech.

    Attributes:
        start: In seconds from the start of the recording.
        end: The same.
        text: It is empty only where there is a voice and the model wrote nothing. The flag is then `omitted`.
        language: The code that was given or detected, or None if the model knows of none.
        flags: The [checks](speech.md#checks) that still object to it.
    """

    start: float
    end: float
    text: str
    language: str | None = None
    flags: tuple[str, ...] = ()


def written(segments: Iterable[Segment], format: str = "txt") -> str:
    segments = [segment for segment in segments if segment.text]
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
    """Pairs of lines, which share the segment's time by their lengths."""
    lines = _even_lines(segment.text)
    texts = ["\n".join(lines[at : at + 2]) for at in range(0, len(lines), 2)]
    seconds_a_character = (segment.end - segment.start) / sum(map(len, texts))
    times = accumulate((len(text) * seconds_a_character for text in texts), initial=segment.start)
    return (Segment(start, end, text) for (start, end), text in zip(pairwise(times), texts, strict=True))


def _even_lines(text: str) -> list[str]:
    """Wrapped as narrowly as can be, with no more cues than the full width needs."""
    wrap = partial(textwrap.wrap, text, break_on_hyphens=False)
    most_lines = len(wrap(LINE_WIDTH))
    if most_lines > 1:
        most_lines += most_lines % 2
    narrowest = min(max(map(len, text.split())), LINE_WIDTH)
    return next(lines for lines in map(wrap, range(narrowest, LINE_WIDTH + 1)) if len(lines) <= most_lines)
