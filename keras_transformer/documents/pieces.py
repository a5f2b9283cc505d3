"""Text with markup, in the one form that every document format is cut into."""

import re
from collections import Counter
from enum import Enum, auto
from typing import NamedTuple


class Kind(Enum):
    TEXT = auto()  # a word or a space of the original
    NEW = auto()  # the same of the model, which has yet to be escaped
    OPEN = auto()
    CLOSE = auto()
    ATOM = auto()  # stands for words, as code or a placeholder does
    MARK = auto()  # stands for none, as a comment does
    WALL = auto()  # no sentence runs across it


class Piece(NamedTuple):
    kind: Kind
    raw: str  # as it is in the file
    text: str = ""  # what a reader sees of `TEXT` and `NEW`
    name: str = ""  # shared by an `OPEN` and its `CLOSE`
    longhand: str = ""  # a spelling that works wherever the piece is put, if `raw` may not

    @property
    def is_space(self) -> bool:
        return self.text.isspace()


def words(text: str, kind: Kind = Kind.TEXT) -> list[Piece]:
    return [Piece(kind, word, word) for word in re.findall(r"\s+|\S+", text)]


def paired(pieces: list[Piece]) -> tuple[list[Piece], dict[int, int]]:
    """`pieces` with a `MARK` for each tag that has no partner or holds nothing, and where each other one closes."""
    partners: dict[int, int] = {}
    opened: list[int] = []
    names: Counter[str] = Counter()
    for index, piece in enumerate(pieces):
        if piece.kind is Kind.OPEN:
            opened.append(index)
            names[piece.name] += 1
        elif piece.kind is Kind.CLOSE and names[piece.name]:
            while (inner := pieces[opened[-1]].name) != piece.name:
                names[inner] -= 1
                opened.pop()
            names[piece.name] -= 1
            if (start := opened.pop()) < index - 1:
                partners[start] = index
    kept = {*partners, *partners.values()}
    return [
        piece._replace(kind=Kind.MARK) if piece.kind in (Kind.OPEN, Kind.CLOSE) and index not in kept else piece
        for index, piece in enumerate(pieces)
    ], partners
