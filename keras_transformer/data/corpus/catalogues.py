"""The pairs of a gettext or XLIFF catalogue."""

import re
from collections.abc import Iterator

from keras_transformer.data.corpus.bitext import two_sided
from keras_transformer.data.corpus.columns import Choice
from keras_transformer.data.corpus.direction import Opened, Pair
from keras_transformer.documents.po import DECLARATION, Entry, header_field, parse_entries, plural_numbers
from keras_transformer.documents.xliff import SEGMENTS, awaits_review, is_untranslated, languages_of
from keras_transformer.documents.xml_units import Element, read_units, segment_text
from keras_transformer.support.files import PathLike
from keras_transformer.support.languages import related, standard
from keras_transformer.support.lines import encoding_of, read_lines
from keras_transformer.support.notes import Notes


def open_po(path: PathLike, choice: Choice, encoding: str) -> Opened:
    """An entry with plurals gives two pairs: the forms for one thing and for several."""
    encoding = encoding_of(path, DECLARATION, encoding)

    def entries() -> Iterator[Entry]:
        return parse_entries(read_lines(path, encoding, allow_cr=True), str(path))

    first = next(entries(), None)
    header = first.texts.get("msgstr", "") if first and first.is_header else ""
    source_language, target_language = (
        standard(re.split("[@.]", header_field(header, name))[0]) for name in ("X-Source-Language", "Language")
    )
    numbers = plural_numbers(header_field(header, "Plural-Forms"))
    one, several = (next((i for i, taking in enumerate(numbers) if n in taking), int(n > 1)) for n in (1, 3))
    # A language with one form has no translation of the singular.
    forms = {"msgid": f"msgstr[{one}]"} if one != several else {}
    forms["msgid_plural"] = f"msgstr[{several}]"

    def read(notes: Notes) -> Iterator[Pair]:
        for entry in entries():
            if entry.is_header:
                continue
            keywords = forms if "msgid_plural" in entry.texts else {"msgid": "msgstr"}
            pairs = [(entry.texts[left], entry.texts.get(right, "")) for left, right in keywords.items()]
            if not (pairs := [pair for pair in pairs if all(map(str.strip, pair))]):
                notes["untranslated entries skipped"] += 1
            elif "fuzzy" in entry.flags:
                notes["fuzzy entries skipped"] += 1
            else:
                yield from pairs

    return two_sided(str(path), ("msgid", "msgstr"), (source_language, target_language), choice, read)


def open_xliff(path: PathLike, choice: Choice, encoding: str) -> Opened:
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
            elif awaits_review(segment):
                notes["segments skipped that await review"] += 1
            elif all(map(str.strip, pair := (segment_text(original, notes), segment_text(translation, notes)))):
                yield pair
            else:
                notes["segments with no text skipped"] += 1

    return two_sided(str(path), ("source", "target"), languages, choice, read)
