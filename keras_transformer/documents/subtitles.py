"""SRT and WebVTT. Only the lines of text are rewritten, and a sentence that runs over several cues is one text."""

import html
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, pairwise

from keras_transformer.documents.inline import translated, written
from keras_transformer.documents.job import Job, has_letters, spliced
from keras_transformer.documents.pieces import Kind, Piece, paired, phrases
from keras_transformer.documents.plain_text import STOP
from keras_transformer.documents.rewrapping import line_sizes, shared
from keras_transformer.documents.word_times import WordTimes, without_word_times
from keras_transformer.support.errors import InputError

MAX_PAUSE_SECONDS = 2.0  # within a sentence
MAX_CUES = 6  # of one sentence, for captions that have no stops

_TIME = re.compile(r"(?<!\d)(?:(\d++):)?(\d++):(\d++)(?:[.,:;](\d++))?")
# However its times are mistyped, a line with the arrow is no speech. Nor is a pair of times with a mistyped arrow.
_TIMING = re.compile(r"\W*+\d[^>]*?-->|\W*+\d++:\d++(?::\d[\d.,:]*+\W++|[\d.,]*+\s*+-?>\s*+)\d++:\d")
_SPEAKER = r"(?:[-–—]|>>|&gt;&gt;|[A-Z][A-Z .]{1,20}:(?=\s))"
_NEW_SPEAKER = re.compile(rf"(?:\s|<[^<>]*>|\{{[^{{}}]*\}})*?(?:<v[\s.]|{_SPEAKER}|[♪♫\[])")
_FRAME = re.compile(r"(?:\s|\{\\(?![kK][fo]?\d)[^{}]*\}|<v[\s.][^<>]*>)*+")
_MARKUP = re.compile(
    r"<(?P<close>/)?(?P<name>[a-zA-Z]++)[^<>\n]*>|\{\\[^{}]*\}|[♪♫]+|(?P<entity>&#?\w+;)"
    rf"|(?:\A|(?<=>)(?<!\w\w>)){_SPEAKER}"
)
_UNSPACED = re.compile(
    r"(?<=[、。，！？\u3040-\u30ff\u4e00-\u9fff])(?=[\u4e00-\u9fff])|(?<=[、。，！？ぁ-ん])(?=[ァ-ヶ「])|(?<=[、。])"
)


@dataclass
class Turn:
    """What one speaker says in one cue."""

    span: tuple[int, int]
    line: int
    seconds: tuple[float, float]
    before: str  # its position on the screen, or its voice
    body: str
    after: str
    word_times: WordTimes

    @property
    def spoken(self) -> str:
        return re.sub(r"<[^<>]*>", "", self.body)


def translate_srt(text: str, job: Job) -> str:
    if text.strip() and not any(map(_TIMING.match, text.split("\n"))):
        raise InputError(f"{job.name} has no line such as 00:00:01,000 --> 00:00:02,000. Check that it is SRT.")
    return _translate(text, job, is_vtt=False)


def translate_vtt(text: str, job: Job) -> str:
    if not text.lstrip().startswith("WEBVTT"):
        raise InputError(
            f"{job.name} does not start with WEBVTT. Add that line, or end the name of an SRT file in .srt."
        )
    return _translate(text, job, is_vtt=True)


def _translate(text: str, job: Job, *, is_vtt: bool) -> str:
    escape = _escape_vtt if is_vtt else _escape_srt
    edits = {}
    for turns in _sentences(_turns(text, is_vtt)):
        job.line = turns[0].line
        sources = [paired(list(_pieces(turn.body, is_vtt)))[0] for turn in turns]
        target = list(translated(_joined(sources), job, flowing=True))
        if not any(piece.kind is Kind.NEW for piece in target):
            continue
        sizes = list(map(line_sizes, sources))
        parts = list(_self_contained(shared(list(_cuttable(target)), list(map(sum, sizes)))))
        parts += parts[-1:] * (len(turns) - len(parts))  # with too few words, the last stay on the screen
        for turn, part, lines in zip(turns, parts, sizes, strict=True):
            body = "\n".join(written(line, escape) for line in shared(part, lines))
            edits[turn.span] = turn.before + turn.word_times.put_into(body) + turn.after
    return spliced(text, edits)


def _turns(text: str, is_vtt: bool) -> Iterator[Turn]:
    spans: list[tuple[int, int, int, tuple[float, float]]] = []
    seconds, at, is_open = None, 0, False
    for number, (line, following) in enumerate(pairwise([*text.split("\n"), ""]), start=1):
        if _TIMING.match(line):
            seconds, is_open = _seconds(line), False
        elif not line.strip() or (line.strip().isdecimal() and _TIMING.match(following)):
            is_open = False
            seconds = None if is_vtt and not line else seconds  # what follows is a note, a style or a cue's name
        elif seconds:
            first, start = spans.pop()[:2] if is_open and not _NEW_SPEAKER.match(line) else (number, at)
            spans.append((first, start, at + len(line), seconds))
            is_open = not line.rstrip().endswith("]")  # a sound, such as [door slams]
        at += len(line) + 1
    for first, start, end, times in spans:
        middle = frame.end() if (frame := _FRAME.match(text, start, end)) else start
        body = text[middle:end].rstrip().removesuffix("</v>")
        words, word_times = without_word_times(body)
        yield Turn((start, end), first, times, text[start:middle], words, text[middle + len(body) : end], word_times)


def _seconds(timing: str) -> tuple[float, float]:
    """When a cue starts and ends. One whose times cannot be read is taken to be far from its neighbours."""
    times = [
        3600 * float(hours or 0) + 60 * float(minutes) + float(f"{seconds}.{fraction}")
        for hours, minutes, seconds, fraction in _TIME.findall(timing)
    ]
    return (times[0], times[1]) if len(times) > 1 else (math.inf, -math.inf)


def _sentences(turns: Iterator[Turn]) -> list[list[Turn]]:
    sentences: list[list[Turn]] = []
    for turn in turns:
        if sentences and len(sentences[-1]) < MAX_CUES and _runs_on(last := sentences[-1][-1], turn):
            # Dots that only say "continued" stay on the screen, and out of the sentence.
            body = re.sub(r"(\.\.\.|…)$", "", last.body)
            last.body, last.after = body, last.body[len(body) :] + last.after
            body = turn.body.lstrip(".… ")
            turn.before, turn.body = turn.before + turn.body.removesuffix(body), body
            sentences[-1].append(turn)
        else:
            sentences.append([turn])
    return sentences


def _runs_on(turn: Turn, following: Turn) -> bool:
    said, next_said = turn.spoken.rstrip(), following.spoken.lstrip(".… ")
    voices = [re.findall(r"<v[^>]*>", each.before) for each in (turn, following)]
    if (
        turn.seconds == following.seconds
        or following.seconds[0] - turn.seconds[1] > MAX_PAUSE_SECONDS
        or not (has_letters(said) and has_letters(next_said))
        or said.isupper() != next_said.isupper()  # a sign or a title, and then speech
        or _NEW_SPEAKER.match(following.body)
        or (voices[1] and voices[0] != voices[1])
        or (turn.word_times.places and next_said.startswith(said.split("\n")[-1]))  # live captions, which roll up
    ):
        return False
    if said.endswith(("...", "…")):
        return next_said[0].islower() or following.spoken.startswith(("...", "…"))
    return not (STOP.search(said) or said.endswith(("]", ")", "♪", "♫", "-", "—")))


def _pieces(body: str, is_vtt: bool) -> Iterator[Piece]:
    done = 0
    for found in _MARKUP.finditer(body):
        yield from phrases(body[done : found.start()])
        done = found.end()
        if found["name"]:
            yield Piece(Kind.CLOSE if found["close"] else Kind.OPEN, found[0], name=found["name"].lower())
        elif found["entity"]:
            yield Piece(Kind.TEXT, found[0], html.unescape(found[0])) if is_vtt else Piece(Kind.ATOM, found[0])
        else:
            yield Piece(Kind.MARK, found[0])
    yield from phrases(body[done:])


def _joined(sources: list[list[Piece]]) -> list[Piece]:
    """On one line. Italics that close at the end of a line and open again on the next are one stretch."""
    space = Piece(Kind.TEXT, " ", " ")
    joined: list[Piece] = []
    opened: list[Piece] = []
    just_closed: list[Piece] = []
    for piece in (piece for source in sources for piece in (space, *source)):
        if piece.is_space:
            joined.append(space if "\n" in piece.raw else piece)
        elif just_closed and piece == just_closed[-1] and joined[-1].is_space:
            del joined[next(back for back in count(-1, -1) if joined[back].kind is Kind.CLOSE)]
            opened.append(just_closed.pop())
        else:
            joined.append(piece)
            opened += [piece] if piece.kind is Kind.OPEN else []
            just_closed = [*just_closed, opened.pop()] if piece.kind is Kind.CLOSE else []
    return joined[1:]


def _cuttable(pieces: list[Piece]) -> Iterator[Piece]:
    """With an empty piece where a line of Chinese or Japanese may break."""
    for piece in pieces:
        if piece.kind is not Kind.NEW:
            yield piece
            continue
        for index, part in enumerate(filter(None, _UNSPACED.split(piece.text))):
            yield from (Piece(Kind.NEW, text, text) for text in ([""] if index else []) + [part])


def _self_contained(parts: list[list[Piece]]) -> Iterator[list[Piece]]:
    """A tag does not reach beyond its cue, so it is closed there and opened again in the next."""
    opened: list[Piece] = []
    for part in parts:
        reopened = opened.copy()
        for piece in part:
            if piece.kind is Kind.OPEN:
                opened.append(piece)
            elif piece.kind is Kind.CLOSE:
                opened.pop()
        yield reopened + part + [Piece(Kind.CLOSE, f"</{piece.name}>") for piece in reversed(opened)]


def _escape_vtt(text: str) -> str:
    return html.escape(text, quote=False)


def _escape_srt(text: str) -> str:
    """SRT has no escapes, so what a player would take for markup or a timing is written with signs that look alike."""
    text = re.sub(r"--?>", "→", text)
    text = re.sub(r"<(?! )([^<>]*)(>?)", lambda tag: "‹" + tag[1] + "›" * len(tag[2]), text)
    return re.sub(r"\{(?=\\|\w:)", "｛", text)
