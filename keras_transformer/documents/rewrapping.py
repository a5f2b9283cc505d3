"""Sharing a translation out between the lines, or the subtitle cues, that its source ran over."""

import re
from bisect import bisect
from itertools import accumulate, pairwise

from keras_transformer.documents.pieces import Kind, Piece

# Not a dash, a bullet or "1.", to which a format may give a meaning at the start of a line.
_MAY_START_LINE = re.compile(r"""(?!\d+[.)]$)[^\W_]|["'(¿¡„“«「]""")
_PAUSES = tuple(",;:.!?、，。！？")
_PAUSE_PULL = 6  # how many characters a cut moves, to follow a pause


def shared(pieces: list[Piece], sizes: list[int]) -> list[list[Piece]]:
    """`pieces` cut at spaces, in proportion to `sizes`. There are fewer parts where there are too few words."""
    if len(sizes) == 1:
        return [pieces]
    pieces = [word for piece in pieces for word in _words(piece)]
    ends = list(accumulate(map(size_of, pieces)))
    places = [index for index in range(1, len(pieces) - 1) if _may_cut(pieces[index], pieces[index + 1])]
    offsets = [ends[index] for index in places]
    cuts, free, total = [-1], 0, sum(sizes) or 1
    wanted = list(accumulate(sizes[:-1]))[: len(places)]
    for number, share in enumerate(wanted):
        ideal, last = ends[-1] * share / total, len(places) - len(wanted) + number
        near = min(max(bisect(offsets, ideal), free), last)
        _, best = min(
            (abs(offsets[place] - ideal) - _PAUSE_PULL * pieces[places[place] - 1].text.endswith(_PAUSES), place)
            for place in range(max(near - _PAUSE_PULL, free), min(near + _PAUSE_PULL, last) + 1)
        )
        cuts.append(places[best])
        free = best + 1
    return [pieces[start + 1 : end] for start, end in pairwise([*cuts, len(pieces)])]


def rewrapped(new: list[Piece], old: list[Piece]) -> list[Piece]:
    """`new` with the line breaks of `old`."""
    breaks = [piece for piece in old if _is_break(piece)]
    first, *others = shared(new, line_sizes(old))
    return first + [piece for gap, line in zip(breaks, others, strict=False) for piece in (gap, *line)]


def line_sizes(pieces: list[Piece]) -> list[int]:
    sizes = [0]
    for piece in pieces:
        if _is_break(piece):
            sizes.append(0)
        else:
            sizes[-1] += size_of(piece)
    return sizes


def size_of(piece: Piece) -> int:
    return len(piece.raw if piece.kind is Kind.ATOM else piece.text)


def _words(piece: Piece) -> list[Piece]:
    if piece.kind is not Kind.NEW or not piece.text:
        return [piece]
    return [Piece(Kind.NEW, word, word) for word in re.findall(r"\s+|\S+", piece.text)]


def _is_break(piece: Piece) -> bool:
    return piece.is_space and "\n" in piece.raw


def _may_cut(gap: Piece, following: Piece) -> bool:
    """An empty piece of text is a place to cut in a script that has no spaces."""
    is_gap = gap.kind is Kind.NEW and not gap.text.strip(" ")
    return is_gap and (following.kind is Kind.OPEN or bool(_MAY_START_LINE.match(following.text)))
