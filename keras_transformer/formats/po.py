"""The entries of a gettext catalogue, and its pairs as a corpus."""

import gettext
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain

from keras_transformer.errors import InputError
from keras_transformer.files import PathLike
from keras_transformer.formats.bitext import Bitext, Choice, Notes, Pair, standard, two_sided
from keras_transformer.formats.charsets import encoding_of
from keras_transformer.formats.lines import read_lines

DECLARATION = re.compile(r'(?<=[\r\n])"Content-Type:[^"]*charset=([\w.:-]+)')
ESCAPES = dict(zip('ntrabfv"\\', '\n\t\r\a\b\f\v"\\', strict=True))
_STRING = r'"((?:[^"\\]|\\.)*+)"'
_LINE = re.compile(rf"\s*(msgctxt|msgid_plural|msgid|msgstr(?:\[\d+\])?)?((?:\s*{_STRING})*+)\s*(?:#.*)?")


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
            entry.comments = {} if line.startswith("#~") else entry.comments | {number: line}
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


def read_po(path: PathLike, source: Choice, target: Choice, encoding: str = "utf-8") -> Bitext:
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

    return two_sided(str(path), ("msgid", "msgstr"), (source_language, target_language), (source, target), read)
