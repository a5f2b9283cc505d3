"""Plain text, whether it has a sentence or a paragraph on each line, or is wrapped at a margin."""

import re
from collections.abc import Iterator
from itertools import zip_longest

from keras_transformer.documents.inline import translated, written
from keras_transformer.documents.job import Job, has_letters
from keras_transformer.documents.pieces import Kind, Piece, phrases

STOP = re.compile(r"""[.!?:…。！？।؟][\s"'”’“»«)\]」』]*$""")
_BULLET = re.compile(r"\s*(?:(?:[-*+•–>#]+|\d{1,3}[.)])\s+)?")
_MARGINS = range(50, 121)  # where people wrap their lines


def translate_plain_text(text: str, job: Job) -> str:
    job.line = 1
    pieces = (piece for block in re.split(r"(\n\s*\n)", text) for piece in _pieces(block))
    return written(translated(pieces, job, flowing=True), str)


def _pieces(block: str) -> Iterator[Piece]:
    lines = block.split("\n")
    margin = max(map(len, lines))
    is_prose = bool(STOP.search(block[-20:]))  # a list of titles or terms is not
    gap, runs_on = "", False
    for line, following in zip_longest(lines, lines[1:], fillvalue=""):
        lead = line[: _lead(line)]
        body = line[len(lead) :].rstrip()
        yield Piece(Kind.TEXT, gap + lead, " ") if runs_on else Piece(Kind.WALL, gap + lead)
        for index, part in enumerate(re.split(r"( {3,}|\t+)", body)):
            yield from [Piece(Kind.WALL, part)] if index % 2 else phrases(part)
        gap, runs_on = line[len(lead + body) :] + "\n", is_prose and _runs_on(line, following, margin)
    yield Piece(Kind.WALL, gap[:-1])


def _lead(line: str) -> int:
    return found.end() if (found := _BULLET.match(line)) else 0


def _runs_on(line: str, following: str, margin: int) -> bool:
    """Whether a sentence goes on in the next line: that one starts in lower case, or its first word had no room."""
    if (
        STOP.search(line[-20:])
        or not (has_letters(line) and has_letters(following))
        or following[: _lead(following)].strip()
    ):
        return False
    word = following.split()[0]
    return word[0].islower() or (margin in _MARGINS and len(line) + 1 + len(word) > 0.9 * margin)
