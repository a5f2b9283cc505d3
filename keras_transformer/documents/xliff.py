"""XLIFF 1.2 and 2: filling in the untranslated segments. New targets are spliced in, and nothing else moves."""

import html
import re
from collections.abc import Iterator
from typing import TypeAlias

from keras_transformer.documents.attributes import with_attributes
from keras_transformer.documents.inline import translated, written
from keras_transformer.documents.job import SIGNATURE, Job
from keras_transformer.documents.messages import translate_message
from keras_transformer.documents.pieces import Kind, Piece, phrases
from keras_transformer.documents.xliff_file import XliffFile, with_new_units
from keras_transformer.documents.xml_units import AROUND_TEXT, Element, segment_text
from keras_transformer.support.languages import Languages, same_language, standard
from keras_transformer.support.notes import Notes

SEGMENTS = ("trans-unit", "segment")  # in versions 1 and 2
FOR_REVIEW = "mt:needs-review"  # version 2 has no such state, and leaves it to each tool's `subState`
_HALVES = dict.fromkeys(("bpt", "bx", "sc", "sm"), Kind.OPEN) | dict.fromkeys(("ept", "ex", "ec", "em"), Kind.CLOSE)
Pair: TypeAlias = tuple[Element, Element | None]  # a source and its target, or a marked sentence of each


def languages_of(segment: Element) -> Languages:
    target = segment.child("target")
    own = target.attributes.get("xml:lang") if target else None
    return (
        standard(segment.inherited("source-language", "srcLang")),
        standard(segment.inherited("target-language", "trgLang") or own),
    )


def is_untranslated(segment: Element) -> bool:
    """Whether any of the target is missing."""
    return not segment.child("source") or bool(_waiting(segment))


def awaits_review(segment: Element) -> bool:
    """XLIFF's forms of gettext's "fuzzy"."""
    return _state(segment).startswith("needs-") or segment.attributes.get("subState") == FOR_REVIEW


def translate_xliff(text: str, job: Job) -> str:
    file = source = _checked(XliffFile(text, job.name), job)
    if job.existing:
        file = with_new_units(_checked(XliffFile(job.existing.text, job.existing.name), job), source)
    reviewed = dict(_reviewed(source)) | dict(_reviewed(file))
    for key, original in source.units.items():
        unit, earlier_flags = file.units[key], len(job.flags)
        job.line = original.line
        if job.existing and _wording(unit) != _wording(original):
            job.note("units kept as they were, although their source has changed")
        lines = iter([each.line for segment in _segments(original) for each in segment.children("source")])
        for segment in _segments(unit):
            job.line = next(lines, original.line)
            if pairs := [pair for pair in _waiting(segment) if _has_content(pair[0])]:
                _fill(file, segment, pairs, reviewed, job)
                _name_language(file, segment, job)
        if objections := job.flags_since(earlier_flags):
            _add_note(file, unit, objections)
    return file.edited()


def _checked(file: XliffFile, job: Job) -> XliffFile:
    """It must be for the target language. A template may name the language of its sources instead."""
    segments = (segment for unit in file.units.values() for segment in _segments(unit))
    for (source, target), is_waiting in {(languages_of(each), is_untranslated(each)) for each in segments}:
        if not (is_waiting and same_language(source, target)):
            job.refuse_if_foreign(file.name, target)
    return file


def _segments(unit: Element) -> Iterator[Element]:
    for segment in unit.children("segment") if unit.name == "unit" else [unit]:
        segment.parent = segment.parent if segment is unit else unit
        if segment.child("source") and segment.inherited("translate") != "no":
            yield segment


def _wording(unit: Element) -> str:
    sources = (source for segment in [unit, *unit.children("segment")] for source in segment.children("source"))
    return "".join(word for source in sources for word in segment_text(source, Notes()).split())


def _state(segment: Element) -> str:
    target = segment.child("target")
    return (target.attributes.get("state") if target else None) or segment.attributes.get("state", "")


def _pairs(segment: Element) -> list[Pair]:
    """Tools such as Trados mark each sentence of a unit, and translate them one at a time."""
    source, target = segment.child("seg-source") or segment.child("source"), segment.child("target")
    if not source:
        return []
    ours, theirs = dict(_sentences(source)), dict(_sentences(target)) if target else {}
    if (
        target
        and None not in ours
        and ours.keys() & theirs.keys()
        and (len(ours) == len(theirs) or _has_content(target))
    ):
        return [(mark, theirs.get(number)) for number, mark in ours.items()]
    return [(source, target)]


def _sentences(element: Element) -> Iterator[tuple[str | None, Element]]:
    for part in element.content:
        if isinstance(part, Element):
            is_sentence = part.attributes.get("mtype") == "seg"
            yield from [(part.attributes.get("mid"), part)] if is_sentence else _sentences(part)


def _waiting(segment: Element) -> list[Pair]:
    """Those whose target is missing or empty, or is the copy of the source that tools put in a new segment."""
    is_new = _state(segment) in ("new", "needs-translation", "initial")
    return [
        (source, target)
        for source, target in _pairs(segment)
        if not (target and _has_content(target))
        or (is_new and segment_text(source, Notes()).split() == segment_text(target, Notes()).split())
    ]


def _has_content(element: Element) -> bool:
    return any(
        part.strip() if isinstance(part, str) else part.name not in AROUND_TEXT or _has_content(part)
        for part in element.content
    )


def _reviewed(file: XliffFile) -> Iterator[tuple[str, str]]:
    """Each source that has a finished translation, and that translation, with their tags. The first comes last."""
    for unit in reversed(file.units.values()):
        for segment in _segments(unit):
            if not awaits_review(segment) and _state(segment) not in ("new", "initial"):
                pairs = ((source, target) for source, target in _pairs(segment) if target and _has_content(target))
                yield from ((file.inside(source), file.inside(target)) for source, target in pairs)


def _fill(file: XliffFile, segment: Element, pairs: list[Pair], reviewed: dict[str, str], job: Job) -> None:
    review = {}
    if segment.name == "segment":
        file.set_attributes(segment, {"state": "translated", "subState": FOR_REVIEW})
    else:
        origin = "exact-match" if all(file.inside(source) in reviewed for source, _ in pairs) else "mt-suggestion"
        review = {"state": "needs-review-translation", "state-qualifier": origin}
    whole = segment.child("target")
    if whole and job.language and job.is_foreign(whole.attributes.get("xml:lang")):
        review["xml:lang"] = job.language
    for source, target in pairs:
        content = reviewed.get(file.inside(source)) or _translation(file, segment, source, job)
        if target:
            file.set_content(target, content, review if target is whole else None)
        elif whole:  # it lacks this sentence's mark. Tools find a sentence by its number, wherever it stands
            closing = file.tag_at(source.closing)
            file.append(whole, file.space_before(source.start) + file.tag_at(source.start) + content + closing)
        else:
            name = file.prefix_of(source) + "target"
            spacing = {key: value for key, value in source.attributes.items() if key == "xml:space"}
            tag = with_attributes(f"<{name}>", spacing | review)
            file.insert(file.end_of(source), f"{file.space_before(source.start)}{tag}{content}</{name}>")
    if whole and pairs[0][1] is not whole:
        file.set_attributes(whole, review)


def _translation(file: XliffFile, segment: Element, source: Element, job: Job) -> str:
    pieces = list(_pieces(file, source))
    is_indented = any("\n " in piece.raw or "\n\t" in piece.raw for piece in pieces if piece.is_space)
    flowing = is_indented and (source.attributes.get("xml:space") or segment.inherited("xml:space")) != "preserve"
    return written(
        translated(pieces, job, flowing=flowing, translate=lambda text: translate_message(text, job)), _escape
    )


def _name_language(file: XliffFile, segment: Element, job: Job) -> None:
    language = languages_of(segment)[1]
    holder, name = ("xliff", "trgLang") if segment.name == "segment" else ("file", "target-language")
    if job.language and (not language or job.is_foreign(language)):
        for element in segment.lineage():
            if element.name == holder:
                file.set_attributes(element, {name: job.language})
    elif not language:
        job.note("targets written in a language that the file does not name, for want of --target-language")


def _add_note(file: XliffFile, unit: Element, text: str) -> None:
    """Where each version's schema wants it: after the target in 1, and before the data and the segments in 2."""
    prefix = file.prefix_of(unit)
    note = f'<{prefix}note {"category" if unit.name == "unit" else "from"}="{SIGNATURE}">{text}</{prefix}note>'
    if unit.name != "unit":
        last = unit.child("target") or unit.child("seg-source") or unit.children("source")[0]
        file.insert(file.end_of(last), file.space_before(last.start) + note)
    elif notes := unit.child("notes"):
        file.append(notes, note)
    else:
        at = min(each.start for name in ("originalData", "segment", "ignorable") for each in unit.children(name))
        file.insert(at, f"<{prefix}notes>{note}</{prefix}notes>{file.space_before(at)}")


def _pieces(file: XliffFile, element: Element) -> Iterator[Piece]:
    for part in element.content:
        if isinstance(part, str):
            yield from (phrase._replace(raw=_escape(phrase.text)) for phrase in phrases(part))
            continue
        attributes, raw = part.attributes, file.raw(part)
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
