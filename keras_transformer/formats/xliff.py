"""XLIFF 1.2 and 2, as a corpus."""

from collections.abc import Iterator

from keras_transformer.files import PathLike
from keras_transformer.formats.bitext import Bitext, Choice, Notes, Pair, related, standard, two_sided
from keras_transformer.formats.direction import Languages
from keras_transformer.formats.xml_units import Element, read_units, segment_text

SEGMENTS = ("trans-unit", "segment")  # in versions 1 and 2
FOR_REVIEW = "mt:needs-review"  # version 2 has no such state, and leaves it to each tool's `subState`


def read_xliff(path: PathLike, source: Choice, target: Choice, encoding: str = "utf-8") -> Bitext:
    """The first translated segment gives the languages."""

    def segments() -> Iterator[Element]:
        return read_units(path, encoding, "xliff", SEGMENTS)

    languages = next((languages_of(each) for each in segments() if each.child("target")), (None, None))

    def read(notes: Notes) -> Iterator[Pair]:
        for segment in segments():
            original, translation = segment.child("source"), segment.child("target")
            if segment.inherited("translate") == "no":
                notes['segments skipped that are marked translate="no"'] += 1
            elif not original or not translation or is_untranslated(segment):
                notes["untranslated segments skipped"] += 1
            elif any(a and b and not related(a, b) for a, b in zip(languages, languages_of(segment), strict=True)):
                notes["segments in other languages skipped"] += 1
            elif _awaits_review(segment, translation):
                notes["segments skipped that await review"] += 1
            elif all(map(str.strip, pair := (segment_text(original, notes), segment_text(translation, notes)))):
                yield pair
            else:
                notes["segments with no text skipped"] += 1

    return two_sided(str(path), ("source", "target"), languages, (source, target), read)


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


def _awaits_review(segment: Element, target: Element) -> bool:
    """XLIFF's forms of gettext's "fuzzy"."""
    return target.attributes.get("state", "").startswith("needs-") or segment.attributes.get("subState") == FOR_REVIEW
