"""Which two of a table's columns are the source and the target, by their labels or by the user's choice."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from keras_transformer.corpus.direction import Direction
from keras_transformer.errors import InputError
from keras_transformer.languages import Languages, closest, language_of

Column: TypeAlias = str | int

# Words for a source and for its target. Two languages say less than the plain roles, and more than the weak ones.
PLAIN_ROLES = (("source|src", "target|tgt|trg"), ("input", "output"), ("text", "translation"))
WEAK_ROLES = (("original|term|word", "translation"), ("source|src", "translation|reference"), ("from", "to"))
_ROLES = "|".join(role for roles in PLAIN_ROLES + WEAK_ROLES for role in roles)
_KNOWN_WORDS = re.compile(rf"(?<![^\W_])(?:{_ROLES}|sentence|phrase|segment|string|language)+s?(?![^\W_])")
_KEY = re.compile(r"(.*[ _])?(id|no\.?|language)")  # "id" and "no" are also the codes of languages
# Only these make a row a header, since most other codes are also short words.
COMMON_CODES = (
    "ar bg bn ca cs da de el en es et fa fi fr he hi hr hu id it ja ko lt lv nl no pl pt ro ru sk sl sr sv sw th tr uk "
    "vi zh ara deu eng fra ita jpn kor nld pol por rus spa zho"
).split()

GIVEN, LABELS, ORDER, FIRST_TWO = "as given", "as labelled", "by their order", "as the first two that hold text"


@dataclass(frozen=True)
class Choice:
    """What the user says of a table."""

    source: Column | None = None
    target: Column | None = None
    header: bool | None = None
    sheet: Column | None = None
    glossary_for: Languages | None = None  # the translator's languages, if the table is a glossary

    @property
    def columns(self) -> tuple[Column, Column] | None:
        """Folded names, or numbers from 1."""
        if self.source is None and self.target is None:
            return None
        if self.source is None or self.target is None:
            raise InputError("Name both --source-column and --target-column, or neither.")
        return _parse_column(self.source), _parse_column(self.target)


class Sides(NamedTuple):
    indexes: list[int]  # the source's and the target's, from 0
    reason: str


class Label(NamedTuple):
    """What a label such as "source text (en)" says: its known words, and its language."""

    words: str = ""
    language: str | None = None
    is_telling: bool = False  # it is more than a rare code

    def has(self, role: str) -> bool:
        return bool(re.search(rf"\b({role})", self.words))


def fold(label: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", label).split()).casefold()


def _parse_column(column: Column) -> Column:
    if isinstance(column, str) and not column.isdecimal():
        return fold(column)
    if int(column) < 1:
        raise InputError(f"Columns are numbered from 1, so there is no column {column}.")
    return int(column)


def read_label(label: str, *, is_code: bool = False) -> Label:
    """A label says nothing if it has other words, except in a closing remark such as that of "english (us)"."""
    for text in (label, label.partition("(")[0]):
        words, rest = " ".join(_KNOWN_WORDS.findall(text)), _KNOWN_WORDS.sub("", text).strip(" _:.-()[]")
        if (language := language_of(rest, surely=is_code)) or not rest:
            return Label(words, language, bool(words) or len(rest) > 3 or rest in COMMON_CODES)
    return Label()


def named_sides(labels: Sequence[str], columns: Sequence[Column], name: str) -> Sides | None:
    """None if a name is not among the labels."""
    found = [[column - 1] if isinstance(column, int) else _matching(column, labels) for column in columns]
    if not all(found) or (found[0] == found[1] and columns[0] != columns[1] and int not in map(type, columns)):
        return None
    for column, indexes in zip(columns, found, strict=True):
        if len(indexes) > 1:
            raise InputError(f"{name} has two columns called {column!r}. Choose one by its number.")
    return Sides([indexes[0] for indexes in found], GIVEN)


def _matching(wanted: str, labels: Sequence[str]) -> list[int]:
    """The columns with that label, or else those that are closest to it in language."""
    if wanted in labels or not (code := language_of(wanted)):
        return [index for index, label in enumerate(labels) if label == wanted]
    codes = [read_label(label).language or "" for label in labels]
    nearest = closest(code, codes)
    return [index for index, each in enumerate(codes) if each in nearest]


def translators_sides(labels: Sequence[str], choice: Choice) -> Sides | None:
    """If the labels name both languages of a glossary's translator."""
    return _one_each([_matching(fold(code or "?"), labels) for code in choice.glossary_for or ()], GIVEN)


def labelled_sides(labels: Sequence[str], choice: Choice) -> Sides | None:
    """The columns that the labels single out. A key, such as "id", is one of them only if nothing else can be."""
    without_keys = ["" if _KEY.fullmatch(label) else label for label in labels]
    return translators_sides(labels, choice) or _singled_out(without_keys) or _singled_out(labels)


def _singled_out(texts: Sequence[str]) -> Sides | None:
    labels = list(map(read_label, texts))
    languages = [index for index, label in enumerate(labels) if label.language]
    by_language = in_order(texts, languages) if len(languages) == 2 else None
    return _with_roles(labels, PLAIN_ROLES) or by_language or _with_roles(labels, WEAK_ROLES)


def _with_roles(labels: Sequence[Label], choices: Sequence[tuple[str, str]]) -> Sides | None:
    for roles in choices:
        if sides := _one_each([[i for i, label in enumerate(labels) if label.has(role)] for role in roles], LABELS):
            return sides
    return None


def _one_each(found: list[list[int]], reason: str) -> Sides | None:
    is_settled = [len(indexes) for indexes in found] == [1, 1] and found[0] != found[1]
    return Sides([found[0][0], found[1][0]], reason) if is_settled else None


def in_order(labels: Sequence[str], indexes: list[int]) -> Sides:
    """Two columns from left to right, unless one has a role that says otherwise, as in "translation, english"."""
    chosen = [read_label(label_at(labels, index)) for index in indexes]
    left, right = (each.has("target|tgt|trg|translation|output") - each.has("source|src|original") for each in chosen)
    return Sides(indexes[::-1] if left > right else indexes, ORDER if left == right else LABELS)


def label_at(labels: Sequence[str], index: int) -> str:
    return labels[index] if index < len(labels) else ""


def direction_of(labels: Sequence[str], sides: Sides, *, are_keys: bool = False, are_codes: bool = False) -> Direction:
    """`labels` is empty without a header. Programs sort keys, and often languages, so their order says little."""
    chosen = [label_at(labels, index) for index in sides.indexes]
    noun = "key" if are_keys else "column"
    source, target = (f"{noun} {label or index + 1!r}" for label, index in zip(chosen, sides.indexes, strict=True))
    first, second = (read_label(label, is_code=are_codes).language for label in chosen)
    # One label alone may only look like a code.
    languages = (first, second) if first and second else (None, None)
    may_be_sorted = are_keys or (all(languages) and chosen[0] < chosen[1])
    guessed = sides.reason == FIRST_TWO or (sides.reason == ORDER and may_be_sorted)
    return Direction(source, target, sides.reason, languages, guessed)
