"""Text with markup, in the one form that every document format is cut into."""

import re
from collections import defaultdict
from enum import Enum, auto
from typing import NamedTuple

_PHRASE = re.compile(r"\s+|\S(?:.*\S)?")


class Kind(Enum):
    TEXT = auto()  # words or a space of the original
    NEW = auto()  # the same of the model, which has yet to be escaped
    OPEN = auto()
    CLOSE = auto()
    ATOM = auto()  # stands for words, as code or a placeholder does
    MARK = auto()  # stands for none, as a comment does
    WALL = auto()  # no sentence runs across it


_TAGS = (Kind.OPEN, Kind.CLOSE)


class Piece(NamedTuple):
    kind: Kind
    raw: str  # as it is in the file
    text: str = ""  # what a reader sees of `TEXT` and `NEW`
    name: str = ""  # shared by an `OPEN` and its `CLOSE`
    longhand: str = ""  # a spelling that works wherever the piece is put, if `raw` may not

    @property
    def is_space(self) -> bool:
        return self.text.isspace()


def phrases(text: str, kind: Kind = Kind.TEXT) -> list[Piece]:
    """The text of each line, and the spaces around it."""
    return [Piece(kind, part, part) for part in _PHRASE.findall(text)]


def paired(pieces: list[Piece]) -> tuple[list[Piece], dict[int, int]]:
    """`pieces` with a `MARK` for each tag that has no partner or holds nothing, and where each other one closes."""
    partners: dict[int, int] = {}
    opened: list[int] = []
    names: defaultdict[str, int] = defaultdict(int)  # how many of each are open
    tags = [index for index, piece in enumerate(pieces) if piece.kind in _TAGS]
    for index in tags:
        piece = pieces[index]
        if piece.kind is Kind.OPEN:
            opened.append(index)
            names[piece.name] += 1
        elif names[piece.name]:
            while (inner := pieces[opened[-1]].name) != piece.name:
                names[inner] -= 1
                opened.pop()
            names[piece.name] -= 1
            if (start := opened.pop()) < index - 1:
                partners[start] = index
    pieces = pieces.copy()
    for index in set(tags).difference(partners, partners.values()):
        pieces[index] = pieces[index]._replace(kind=Kind.MARK)
    return pieces, partners
