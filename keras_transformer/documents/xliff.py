"""XLIFF 1.2 and 2: filling in the untranslated segments. New targets are spliced in, and nothing else moves."""

import html
import re
from collections.abc import Iterator
from dataclasses import replace

from keras_transformer.documents.attributes import with_attributes
from keras_transformer.documents.icu import translate_message
from keras_transformer.documents.inline import translated, written
from keras_transformer.documents.job import Job, spliced
from keras_transformer.documents.pieces import Kind, Piece, words
from keras_transformer.documents.xml_units import AROUND_TEXT, Element, parse_units, segment_text
from keras_transformer.languages import Languages, standard
from keras_transformer.notes import Notes

SEGMENTS = ("trans-unit", "segment")  # in versions 1 and 2
FOR_REVIEW = "mt:needs-review"  # version 2 has no such state, and leaves it to each tool's `subState`
_TAG = re.compile(rb"""<(?:[^>"']|"[^"]*"|'[^']*')*+>""")
_HALVES = dict.fromkeys(("bpt", "bx", "sc", "sm"), Kind.OPEN) | dict.fromkeys(("ept", "ex", "ec", "em"), Kind.CLOSE)


def languages_of(segment: Element) -> Languages:
    target = segment.child("target")
    own = target.attributes.get("xml:lang") if target else None
    return (
        standard(segment.inherited("source-language", "srcLang")),
        standard(segment.inherited("target-language", "trgLang") or own),
    )


def is_untranslated(segment: Element) -> bool:
    """Whether the target is missing or empty, or is the copy of the source that tools put in a new segment."""
    source, target = segment.child("source"), segment.child("target")
    if not source or not target or not _has_content(target):
        return True
    state = target.attributes.get("state") or segment.attributes.get("state")
    is_new = state in ("new", "needs-translation", "initial")
    return is_new and segment_text(source, Notes()).split() == segment_text(target, Notes()).split()


def _has_content(element: Element) -> bool:
    return any(
        part.strip() if isinstance(part, str) else part.name != "mrk" or _has_content(part) for part in element.content
    )


class _File:
    """The text of the elements that the parser found, and the changes to make to it."""

    def __init__(self, text: str) -> None:
        self.content = text.encode()
        self.edits: dict[tuple[int, int], bytes] = {}

    def tag_at(self, start: int) -> str:
        found = _TAG.match(self.content, start)
        assert found, "the parser saw a tag here"
        return found[0].decode()

    def end_of(self, element: Element) -> int:
        start = element.start if self.tag_at(element.start).endswith("/>") else element.closing
        return start + len(self.tag_at(start).encode())

    def set_attributes(self, element: Element, values: dict[str, str]) -> None:
        tag = self.tag_at(element.start)
        self.edits[element.start, element.start + len(tag.encode())] = with_attributes(tag, values).encode()

    def space_before(self, element: Element) -> str:
        before = self.content[max(element.start - 200, 0) : element.start]
        return before[len(before.rstrip()) :].decode()


def translate_xliff(text: str, job: Job) -> str:
    file = _File(text)
    for segment in parse_units([text], job.name, "xliff", SEGMENTS):
        source = segment.child("seg-source") or segment.child("source")
        if not source or segment.inherited("translate") == "no":
            continue
        language = languages_of(segment)[1]
        if not is_untranslated(segment):
            job.refuse_to_mix(language)
        elif source.content:
            _fill(file, segment, source, job)
            if job.language and (not language or job.is_foreign(language)):
                holder, name = ("xliff", "trgLang") if segment.name == "segment" else ("file", "target-language")
                for element in segment.lineage():
                    if element.name == holder:
                        file.set_attributes(element, {name: job.language})
            elif not language:
                job.notes[
                    "targets written in a language that the file does not name, for want of --target-language"
                ] += 1
    return spliced(file.content, file.edits).decode()


def _fill(file: _File, segment: Element, source: Element, job: Job) -> None:
    pieces = list(_pieces(file, source))
    is_indented = any("\n " in piece.raw or "\n\t" in piece.raw for piece in pieces if piece.is_space)
    spacing = source.attributes.get("xml:space") or segment.inherited("xml:space")
    with_messages = replace(job, translate=lambda message: translate_message(message, job))
    content = written(translated(pieces, with_messages, flowing=is_indented and spacing != "preserve"), _escape)

    name = file.tag_at(source.start)[1:].partition(source.name)[0] + "target"  # with the source's prefix
    if target := segment.child("target"):
        span, space, tag = (target.start, file.end_of(target)), "", re.sub(r"\s*/>$", ">", file.tag_at(target.start))
        if job.language and job.is_foreign(target.attributes.get("xml:lang")):
            tag = with_attributes(tag, {"xml:lang": job.language})
    else:
        span, space, tag = (file.end_of(source), file.end_of(source)), file.space_before(source), f"<{name}>"
        if "xml:space" in source.attributes:
            tag = with_attributes(tag, {"xml:space": source.attributes["xml:space"]})
    if segment.name == "segment":
        file.set_attributes(segment, {"state": "translated", "subState": FOR_REVIEW})
    else:
        tag = with_attributes(tag, {"state": "needs-review-translation", "state-qualifier": "mt-suggestion"})
    file.edits[span] = f"{space}{tag}{content}</{name}>".encode()


def _pieces(file: _File, element: Element) -> Iterator[Piece]:
    for part in element.content:
        if isinstance(part, str):
            yield from (word._replace(raw=_escape(word.text)) for word in words(part))
            continue
        attributes, raw = part.attributes, file.content[part.start : file.end_of(part)].decode()
        is_kept = attributes.get("translate") == "no" or attributes.get("mtype") == "protected"
        if part.name in AROUND_TEXT and part.content and not is_kept:
            kinds = (Kind.WALL, Kind.WALL) if attributes.get("mtype") == "seg" else (Kind.OPEN, Kind.CLOSE)
            yield Piece(kinds[0], file.tag_at(part.start), name=part.name)
            yield from _pieces(file, part)
            yield Piece(kinds[1], file.tag_at(part.closing), name=part.name)
        elif half := re.match(r"(START|CLOSE)_(.+?)(_\d+)?$", attributes.get("id", "")):  # Angular's pairs
            yield Piece(Kind.OPEN if half[1] == "START" else Kind.CLOSE, raw, name=half[2])
        else:
            pair = attributes.get("startRef") or attributes.get("rid") or attributes.get("id")
            yield Piece(_HALVES.get(part.name, Kind.ATOM), raw, name=f"#{pair}")


def _escape(text: str) -> str:
    return html.escape(text, quote=False).replace("\r", "&#13;")
