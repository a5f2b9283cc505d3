"""Translating text that has markup in it. The markup travels as numbered tags, `<g1>words</g1>` and `<x2/>`."""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import count, groupby

from keras_transformer.documents.job import Job, has_letters
from keras_transformer.documents.pieces import Kind, Piece, paired, phrases
from keras_transformer.documents.rewrapping import rewrapped
from keras_transformer.documents.superscripts import may_have_scripts, with_scripts_attached

_TAG = re.compile(r"(</?[gx]\d+/?>)")


def translated(
    pieces: Iterable[Piece], job: Job, *, flowing: bool, translate: Callable[[str], str] | None = None
) -> Iterator[Piece]:
    """`pieces`, with `NEW` ones for the text that changed. `translate` takes the place of the job's own.

    Where text is `flowing`, a line break is only a space. It is one of the file's, too, so `job.line` follows it.
    """
    first_line = line = job.line
    for part, is_passage in _parts(pieces):
        job.line = line
        yield from _translated_passage(part, job, translate or job.translate, flowing) if is_passage else part
        line += "".join([piece.raw for piece in part]).count("\n") if flowing else 0
    job.line = first_line


def written(pieces: Iterable[Piece], escape: Callable[[str], str]) -> str:
    texts = (
        (is_new, "".join(piece.raw for piece in run)) for is_new, run in groupby(pieces, lambda p: p.kind is Kind.NEW)
    )
    return "".join(escape(text) if is_new else text for is_new, text in texts)


def _parts(pieces: Iterable[Piece]) -> Iterator[tuple[list[Piece], bool]]:
    """Each passage to translate, with True, and what lies between them."""
    for whole in _between_walls(pieces):
        has_words = has_letters("".join([piece.text for piece in whole]))
        if not has_words or len(whole) == 1:
            yield whole, has_words
            continue
        for run in _between_walls(with_scripts_attached(whole)) if may_have_scripts(whole) else [whole]:
            (run, partners), done = paired(run), 0
            for start, end in _passages(run, partners, 0, len(run)):
                yield from ((run[done:start], False), (run[start:end], True))
                done = end
            yield run[done:], False


def _between_walls(pieces: Iterable[Piece]) -> Iterator[list[Piece]]:
    """The walls come too, in runs of their own."""
    wall = Kind.WALL  # an enum's members are slow to look up
    return (list(run) for _, run in groupby(pieces, lambda piece: piece.kind is wall))


def _passages(run: list[Piece], partners: dict[int, int], start: int, end: int) -> Iterator[tuple[int, int]]:
    """What to translate as one, without the spaces and the markup around it, which the model need not see."""
    while start < end and (run[start].kind is Kind.MARK or run[start].is_space):
        start += 1
    while start < end and (run[end - 1].kind is Kind.MARK or run[end - 1].is_space):
        end -= 1
    worded, index = [], start
    while index < end:
        last = partners.get(index, index)
        if has_letters("".join([piece.text for piece in run[index : last + 1]])):
            worded.append(index)
        index = last + 1
    are_links = all(run[index].name == "a" for index in worded)  # as a menu's, which make no sentence
    if are_links or (len(worded) == 1 and worded[0] in partners):
        for index in worded:
            yield from _passages(run, partners, index + 1, partners[index])
    else:
        yield start, end


def _translated_passage(passage: list[Piece], job: Job, translate: Callable[[str], str], flowing: bool) -> list[Piece]:
    source, markup = _tagged(passage)
    source = _on_one_line(source) if flowing else source
    target = translate(source)
    if target == source:
        return passage
    if (pieces := _restored(_on_one_line(target) if flowing else target, markup)) is None:
        job.give_up("passages", "the model broke their markup")
        return passage
    return rewrapped(_spaces_outside_tags(pieces), passage) if flowing else pieces


def _on_one_line(text: str) -> str:
    return " ".join(filter(None, map(str.strip, re.split("[\n\r]", text))))


def _spaces_outside_tags(pieces: list[Piece]) -> list[Piece]:
    """Markdown's `* words *` is no emphasis, and a link should not underline a space."""
    result: list[Piece] = []
    for piece in pieces:
        at = len(result)
        while at and (
            result[at - 1].kind is Kind.OPEN if piece.is_space else piece.kind is Kind.CLOSE and result[at - 1].is_space
        ):
            at -= 1
        if not piece.is_space or (at and not result[at - 1].is_space):
            result.insert(at, piece)
    return result[:-1] if result[-1].is_space else result


def _tagged(passage: list[Piece]) -> tuple[str, dict[str, list[Piece]]]:
    """The text for the model, and what each of its tags stands for."""
    parts: list[str] = []
    markup: dict[str, list[Piece]] = {}
    numbers, opened = count(1), []

    def tag(pieces: list[Piece]) -> str:
        if pieces[0].kind is Kind.OPEN:
            opened.append(next(numbers))
            name = f"<g{opened[-1]}>"
        else:
            name = f"</g{opened.pop()}>" if pieces[0].kind is Kind.CLOSE else f"<x{next(numbers)}/>"
        markup[name] = pieces
        return name

    for kind, run in groupby(passage, lambda piece: Kind.ATOM if piece.kind is Kind.MARK else piece.kind):
        if kind is Kind.TEXT:  # text that looks like one of our tags travels as one
            text = "".join(piece.text for piece in run)
            parts.append(_TAG.sub(lambda found: tag([Piece(Kind.NEW, found[0], found[0])]), text))
        else:
            parts += [tag(list(run))] if kind is Kind.ATOM else [tag([piece]) for piece in run]
    return "".join(parts), markup


def _restored(target: str, markup: dict[str, list[Piece]]) -> list[Piece] | None:
    """None unless every tag came back, well nested. A tag that the model made up, or repeated, is text."""
    pieces: list[Piece] = []
    waiting, opened = dict(markup), []
    for part in _TAG.split(target):
        if part not in waiting:
            pieces += phrases(part, Kind.NEW)
            continue
        if part.startswith("<g"):
            opened.append(part[1:])
        elif part.startswith("</") and not (opened and opened.pop() == part[2:]):
            return None
        pieces += waiting.pop(part)
    return None if waiting else pieces
