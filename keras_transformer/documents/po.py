"""gettext catalogues: their entries, and filling in the untranslated ones. No other line is rewritten."""

import gettext
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import accumulate, chain, pairwise
from typing import TypeAlias

from keras_transformer.documents.job import SIGNATURE, Job, spliced
from keras_transformer.documents.po_formats import have_same_arguments, translate_format
from keras_transformer.support.errors import InputError
from keras_transformer.support.languages import same_language

DECLARATION = re.compile(r'(?<=[\r\n])"Content-Type:[^"]*charset=([\w.:-]+)')
ESCAPES = dict(zip('ntrabfv"\\', '\n\t\r\a\b\f\v"\\', strict=True))
_STRING = r'"((?:[^"\\]|\\.)*+)"'
_LINE = re.compile(rf"\s*(msgctxt|msgid_plural|msgid|msgstr(?:\[\d\d?\])?)?((?:\s*+{_STRING})*+)\s*+(?:#.*)?")
Edit: TypeAlias = tuple[tuple[int, int], list[str]]  # a span of lines, and those that take its place

WIDTH = 77  # within the quotation marks, as gettext wraps
_ESCAPED = str.maketrans({meaning: "\\" + letter for letter, meaning in ESCAPES.items()})
_TWO_FORMS = "nplurals=2; plural=(n != 1);"


@dataclass
class Entry:
    texts: dict[str, str] = field(default_factory=dict)  # under "msgid", "msgstr[0]" and so on
    lines: dict[str, range] = field(default_factory=dict)  # where each text is, from 0
    comments: dict[int, str] = field(default_factory=dict)  # under their lines

    @property
    def flags(self) -> list[str]:
        return [
            flag.strip() for line in self.comments.values() if line.startswith("#,") for flag in line[2:].split(",")
        ]

    @property
    def translations(self) -> dict[str, str]:
        return {keyword: text for keyword, text in self.texts.items() if keyword.startswith("msgstr")}

    @property
    def key(self) -> tuple[str | None, str]:
        return self.texts.get("msgctxt"), self.texts["msgid"]

    @property
    def sources(self) -> tuple[str, str | None]:
        return self.texts["msgid"], self.texts.get("msgid_plural")

    @property
    def span(self) -> range:
        """Its lines, but for its comments."""
        return range(min(each.start for each in self.lines.values()), max(each.stop for each in self.lines.values()))

    @property
    def is_header(self) -> bool:
        return not self.texts["msgid"] and "msgctxt" not in self.texts


def parse_entries(lines: Iterable[str], name: str) -> Iterator[Entry]:
    """Obsolete entries are comments, and are passed over."""
    entry, keyword = Entry(), ""
    for number, line in enumerate(chain(map(str.strip, lines), ["#"])):
        if not line:
            continue
        found = _LINE.fullmatch(line)
        if entry.translations and (line.startswith("#") or (found and found[1] in ("msgctxt", "msgid"))):
            yield entry
            entry, keyword = Entry(), ""
        if line.startswith("#") and not keyword:
            entry.comments[number] = line
            if line.startswith("#~"):
                entry.comments.clear()
            continue
        if not found or line.startswith("#") or not _may_follow(found[1], keyword, entry):
            raise InputError(
                f"{name}, line {number + 1}, breaks the PO format. Look for a missing quotation mark or keyword."
            )
        keyword = found[1] or keyword
        entry.texts[keyword] = entry.texts.get(keyword, "") + "".join(map(_unescaped, re.findall(_STRING, found[2])))
        entry.lines[keyword] = range(entry.lines[keyword].start if keyword in entry.lines else number, number + 1)


def _may_follow(keyword: str | None, before: str, entry: Entry) -> bool:
    if keyword is None:
        return bool(before)
    translation = f"msgstr[{len(entry.translations)}]" if "msgid_plural" in entry.texts else "msgstr"
    following = {"": ("msgctxt", "msgid"), "msgctxt": ("msgid",), "msgid": ("msgid_plural", "msgstr"), "msgstr": ()}
    return keyword in following.get(before, (translation,))


def _unescaped(string: str) -> str:
    def meaning(escape: re.Match[str]) -> str:
        if escape[1]:
            return ESCAPES.get(escape[1], escape[0])
        codes = (int(code[1:], 16) if code[0] == "x" else int(code, 8) for code in escape[0].split("\\")[1:])
        return bytes(code % 256 for code in codes).decode(errors="backslashreplace")

    return re.sub(r"(?:\\[0-7]{1,3}|\\x[0-9a-fA-F]{1,2})+|\\(.)", meaning, string)


def header_field(header: str, name: str) -> str:
    found = re.search(rf"(?mi)^{name}:(.*)$", header)
    return found[1].strip() if found else ""


def plural_numbers(plural_forms: str) -> list[list[int]]:
    """For each form, the numbers up to 200 that take it. Empty if the rule is not valid, as a template's is not."""
    if not (found := re.match(r"nplurals\s*=\s*(\d)\s*;\s*plural\s*=([^;]+)", plural_forms)):
        return []
    try:
        form_of = gettext.c2py(found[2].strip())
        return [[number for number in range(201) if form_of(number) == form] for form in range(int(found[1]))]
    except (ValueError, ZeroDivisionError):
        return []


def translate_po(text: str, job: Job) -> str:
    lines = text.split("\n")
    entries = originals = _checked_entries(lines, job.name, job)
    if job.existing:
        old_lines = job.existing.text.split("\n")
        lines = _with_new_entries(old_lines, _checked_entries(old_lines, job.existing.name, job), lines, originals)
        entries = list(parse_entries(lines, job.existing.name))
        kept = {entry.key: entry.sources for entry in entries}
        for entry in originals:
            if kept.get(entry.key, entry.sources) != entry.sources:
                job.note("entries kept as they were, although their source's plural has changed")
    obsolete = _obsolete_entries(lines)
    edits = dict(_retired_duplicates(lines, entries, obsolete, job))
    places = {entry.key: entry.lines["msgid"].start + 1 for entry in originals if not entry.is_header}
    waiting = [entry for entry in entries if entry.key in places and not all(entry.translations.values())]

    header = next((entry for entry in entries if entry.is_header), None)
    old = header.texts["msgstr"] if header else ""
    new = _completed_header(old, waiting, _is_template(entries), job) if waiting else old
    if new != old:
        span = (header.lines["msgstr"].start, header.lines["msgstr"].stop) if header else (0, 0)
        edits[span] = _lines("msgstr", new) if header else ['msgid ""', *_lines("msgstr", new), ""]

    numbers = plural_numbers(header_field(new, "Plural-Forms"))
    known = [*obsolete, *originals[::-1], *entries[::-1]]  # so that the output's first twin counts
    reviewed = {each.sources: each for each in known if all(each.translations.values()) and "fuzzy" not in each.flags}
    for entry in waiting:
        job.line = places[entry.key]
        for span, replacement in _filled(entry, reviewed.get(entry.sources, Entry()), numbers, job):
            edits[span] = edits.get(span, []) + replacement
    starts = [0, *accumulate(len(line) + 1 for line in lines)]
    texts = {(starts[start], starts[end]): "\n".join([*new_lines, ""]) for (start, end), new_lines in edits.items()}
    return spliced("\n".join([*lines, ""]), texts)[:-1]


def _checked_entries(lines: list[str], name: str, job: Job) -> list[Entry]:
    """Those of a catalogue for the target language. A template may name the language of its sources instead."""
    entries = list(parse_entries(lines, name))
    header = next((entry.texts["msgstr"] for entry in entries if entry.is_header), "")
    language, source = (re.split("[@.]", header_field(header, each))[0] for each in ("Language", "X-Source-Language"))
    if not (_is_template(entries) and same_language(language, source or "en")):
        job.refuse_if_foreign(name, language)
    return entries


def _is_template(entries: list[Entry]) -> bool:
    return not any(any(entry.translations.values()) for entry in entries if not entry.is_header)


def _with_new_entries(old_lines: list[str], old: list[Entry], lines: list[str], entries: list[Entry]) -> list[str]:
    """The existing file's lines, and after them each entry that it lacks, with its comments."""
    keys, added = {entry.key for entry in old}, []
    for entry in entries:
        if entry.key not in keys and not entry.is_header:
            added += [*entry.comments.values(), *lines[entry.span.start : entry.span.stop], ""]
    return old_lines + [""] * bool(added and old_lines[-1]) + added


def _completed_header(header: str, waiting: list[Entry], is_template: bool, job: Job) -> str:
    """With the language, its plural forms and a character set, which a template leaves open."""
    language = header_field(header, "Language")
    is_foreign = job.is_foreign(re.split("[@.]", language)[0])
    fields = {}
    if job.language and (not language or is_foreign):
        fields["Language"] = job.language.replace("-", "_")
    forms = header_field(header, "Plural-Forms")
    is_needed = forms or any("msgid_plural" in entry.texts for entry in waiting)
    if is_needed and (not plural_numbers(forms) or (is_template and "Language" in fields)):
        known = _plural_forms(fields.get("Language", language))
        if not known and not plural_numbers(forms):
            job.note("header given two plural forms, for want of a known --target-language")
        fields["Plural-Forms"] = known or (forms if plural_numbers(forms) else _TWO_FORMS)
    if not re.search(r"charset=(?!CHARSET)", header_field(header, "Content-Type")):
        fields["Content-Type"] = "text/plain; charset=UTF-8"
    for name, value in fields.items():
        header, found = re.subn(rf"(?mi)^{name}:.*$", f"{name}: {value}", header)
        header = header if found else (header.removesuffix("\n") + f"\n{name}: {value}\n").lstrip("\n")
    return header


def _plural_forms(language: str) -> str | None:
    from babel.messages.plurals import PLURALS  # slow to import

    known = PLURALS.get(language) or PLURALS.get(re.split("[-_@.]", language)[0])
    return f"nplurals={known[0]}; plural={known[1]};" if known else None


def _filled(entry: Entry, twin: Entry, numbers: list[list[int]], job: Job) -> Iterator[Edit]:
    """`twin` has the same source and a reviewed translation, or else is empty."""
    sources = {"msgstr": entry.texts["msgid"]}
    if "msgid_plural" in entry.texts:
        sources = {f"msgstr[{form}]": _source_for(entry, taking, len(numbers)) for form, taking in enumerate(numbers)}
    earlier_flags = len(job.flags)
    targets = {
        key: entry.texts.get(key) or twin.texts.get(key) or translate_format(source, entry.flags, job)
        for key, source in sources.items()
    }
    if None in targets.values():
        job.give_up("entries", "the model broke their placeholders")
        targets = {key: entry.texts.get(key, "") for key in sources}
    targets = {key: text for key, text in entry.translations.items() if text and key not in targets} | targets
    if targets == entry.translations or (not any(targets.values()) and len(targets) == len(entry.translations)):
        return
    places = [entry.lines[key] for key in entry.translations]
    yield (
        (places[0].start, places[-1].stop),
        [line for key in sorted(targets) for line in _lines(key, targets[key] or "")],
    )
    if any(targets.values()):
        yield from _marked_for_review(entry, job.flags_since(earlier_flags))


def _marked_for_review(entry: Entry, objections: str) -> Iterator[Edit]:
    def comments(opening: str) -> list[int]:
        return [number for number, line in entry.comments.items() if line.startswith(opening)]

    # A translator's comment outlives msgmerge. One of ours that is there already was about an earlier translation.
    first, stale = min([*entry.comments, entry.span.start]), comments(f"# {SIGNATURE}:")
    yield (stale[0], stale[0] + 1) if stale else (first, first), [f"# {SIGNATURE}: {objections}"] * bool(objections)
    if "fuzzy" in entry.flags:
        return
    if flags := comments("#,"):
        yield (flags[-1], flags[-1] + 1), ["#, fuzzy," + entry.comments[flags[-1]][2:]]
    else:
        at = min([*comments("#|"), entry.span.start])
        yield (at, at), ["#, fuzzy"]


def _source_for(entry: Entry, taking: list[int], forms: int) -> str:
    """The singular goes to the form for 1, unless that form must also show numbers such as 21, and it shows none."""
    one, several = entry.texts["msgid"], entry.texts["msgid_plural"]
    shows_number = have_same_arguments(one, several)
    return one if forms > 1 and 1 in taking and (shows_number or len(taking) < 3) else several


def _lines(keyword: str, text: str) -> list[str]:
    lines: list[str] = []
    for line in re.findall(r".*\n|.+", text):
        lines.append("")
        for word in re.findall(r"[^ ]* |[^ ]+", line.translate(_ESCAPED)):
            if lines[-1] and len(lines[-1] + word) > WIDTH:
                lines.append("")
            lines[-1] += word
    if len(lines) < 2 and len(keyword) + len("".join(lines)) < WIDTH:
        return [f'{keyword} "{"".join(lines)}"']
    return [f'{keyword} ""', *(f'"{line}"' for line in lines)]


def _obsolete_entries(lines: list[str]) -> list[Entry]:
    uncommented = [line[2:] if re.match(r"#~(?!\|)", line) else "" for line in lines]
    for number, (line, following) in enumerate(pairwise(lines)):
        if line.startswith("#,") and following.startswith("#~"):  # its flags, which say whether it was reviewed
            uncommented[number] = line
    entries = []
    with suppress(InputError):  # those that do not parse stay as they are
        for entry in parse_entries(uncommented, ""):
            entries.append(entry)
    return entries


def _retired_duplicates(lines: list[str], entries: list[Entry], obsolete: list[Entry], job: Job) -> Iterator[Edit]:
    """An obsolete entry that repeats a live one, which msgfmt refuses, becomes a plain comment."""
    seen = {entry.key for entry in entries}
    for entry in obsolete:
        if entry.key in seen:
            start = entry.span.start
            while start and lines[start - 1].startswith(("#,", "#|", "#~|")):
                start -= 1
            job.note("obsolete entries made plain comments, because they repeat others and msgfmt refuses that")
            yield (start, entry.span.stop), ["# " + line for line in lines[start : entry.span.stop]]
        seen.add(entry.key)
