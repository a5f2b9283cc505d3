"""Which two of a table's columns are the source and the target. `docs/data.md` states the rules."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from keras_transformer.corpus.direction import Direction
from keras_transformer.errors import InputError
from keras_transformer.languages import LANGUAGE_NAMES, Languages, language_of, same_language
from keras_transformer.lines import clean

Column: TypeAlias = str | int

ROLES = (("source", "target"), ("src", "tgt"), ("src", "trg"), ("input", "output"), ("text", "translation"))
LOOSE_ROLES = (*ROLES, *((role, "translation") for role in ("source", "original", "term", "word")), ("from", "to"))
# Only these make a row a header, since most other codes are also short words.
COMMON_CODES = (
    "ar bg bn ca cs da de el en es et fa fi fr he hi hr hu id it ja ko lt lv nl no pl pt ro ru sk sl sr sv sw th tr uk "
    "vi zh ara deu eng fra ita jpn kor nld pol por rus spa zho"
).split()
_NOUN = "(text|sentence|sentences|phrase|translation)"
_LANGUAGE = re.compile(rf"({'|'.join(LANGUAGE_NAMES)})([ _-]{_NOUN})?|({'|'.join(COMMON_CODES)})([-_][a-z]{{2,4}})?")
_KEY = re.compile(r"|#|no\.|(.*[ _])?(id|key|index|number|name|file|context|notes?|comments?|description)")
_AROUND_LANGUAGE = re.compile(
    rf"^((source|target|src|tgt|trg|term|{_NOUN})[ _:.(-]+)+|([ _-]({_NOUN}|term))?( ?\(.*\)|\))?$"
)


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
    loose: bool = False  # the labels only resemble those that settle the columns


GIVEN, LABELS, ORDER = "as given", "as labelled", "by their order"
FIRST_TWO, DESPITE_LABELS = "as the first two of several", "by their order, and against their labels"
PAST_KEYS, PAST_BLANKS = "passing over keys or notes", "passing over empty columns"


def fold(label: str) -> str:
    return " ".join(clean(label).split()).casefold()


def _parse_column(column: Column) -> Column:
    if isinstance(column, str) and not column.isdecimal():
        return fold(column)
    if int(column) < 1:
        raise InputError(f"Columns are numbered from 1, so there is no column {column}.")
    return int(column)


def language_in(label: str, *, surely: bool = False) -> str | None:
    """The code for a label such as "en_text", "english (us)" or "source: en"."""
    return language_of(_bare(label), surely=surely)


def _bare(label: str) -> str:
    return (
        _AROUND_LANGUAGE.sub("", label) if len(label) < 100 else label
    )  # a long cell is a sentence, and slow to search


def matching(wanted: str, labels: Sequence[str]) -> list[int]:
    """The columns with that label, or else with that language in that variety, or else in any."""
    if wanted in labels or not (code := language_of(wanted)):
        return [index for index, label in enumerate(labels) if label == wanted]
    codes = list(map(language_in, labels))
    return [index for index, each in enumerate(codes) if (each == code if code in codes else same_language(each, code))]


def named_sides(labels: Sequence[str], columns: Sequence[Column], name: str) -> Sides | None:
    """None if a name is not among the labels."""
    found = [[column - 1] if isinstance(column, int) else matching(column, labels) for column in columns]
    if not all(found) or (found[0] == found[1] and columns[0] != columns[1] and int not in map(type, columns)):
        return None
    for column, indexes in zip(columns, found, strict=True):
        if len(indexes) > 1:
            raise InputError(f"{name} has two columns called {column!r}. Choose one by its number.")
    return Sides([indexes[0] for indexes in found], GIVEN)


def labelled_sides(labels: Sequence[str], choice: Choice) -> Sides | None:
    """If the labels give the columns' roles, or name exactly two languages, or those of a glossary's translator."""
    found = [matching(fold(code), labels) for code in choice.glossary_for or () if code]
    if [len(indexes) for indexes in found] == [1, 1] and found[0] != found[1]:
        return Sides([found[0][0], found[1][0]], "as the translator does")
    if roles := _with_roles(labels, ROLES, f"([ _-]{_NOUN})?"):
        return Sides(roles, LABELS)
    languages = _language_columns(labels)
    is_entry = choice.glossary_for and not different_languages(labels)
    if len(languages) == 2 and labels[languages[0]] != labels[languages[1]] and not is_entry:
        return Sides(languages, ORDER)
    sides = _loosely_labelled_sides(labels, choice)
    return sides and sides._replace(loose=True)


def sides_in_a_row(labels: Sequence[str], sides: Sides, by_default: Sides) -> Sides:
    """Of "source, reference, translation" the first two may be meant. Loose labels choose others only after a key."""
    if not sides.loose or sides.indexes == [0, 1]:
        return sides
    if not _KEY.fullmatch(labels[by_default.indexes[0]]):
        return by_default
    return sides._replace(reason=PAST_KEYS) if sides.reason in (LABELS, ORDER) else sides


def _loosely_labelled_sides(labels: Sequence[str], choice: Choice) -> Sides | None:
    """Labels such as "source (en)", "term" or "text_de". Programs rely on such a corpus being read left to right."""
    roles_only = [re.sub("[ _:-].*", "", label) if language_in(label) else label for label in labels]
    if roles := _with_roles(roles_only, LOOSE_ROLES, rf"([ _-]({_NOUN}|term|segment|string|language))?( ?\(.*\))?"):
        turned = roles[0] > roles[1] and choice.glossary_for is None
        return Sides(sorted(roles), DESPITE_LABELS) if turned else Sides(roles, LABELS)
    if len(languages := different_languages(labels)) != 2:
        return None
    # A column before them may be in a language that is not known here.
    first_two = [index for index, label in enumerate(labels) if index in languages or not _KEY.fullmatch(label)][:2]
    return Sides(first_two, ORDER if first_two == languages else FIRST_TWO)


def _with_roles(labels: Sequence[str], choices: Sequence[tuple[str, str]], suffix: str) -> list[int] | None:
    for roles in choices:
        found = [[i for i, label in enumerate(labels) if re.fullmatch(role + suffix, label)] for role in roles]
        if all(len(indexes) == 1 for indexes in found):
            return [indexes[0] for indexes in found]
    return None


def _language_columns(labels: Sequence[str]) -> list[int]:
    found = [index for index, label in enumerate(labels) if _LANGUAGE.fullmatch(label)]
    return [index for index in found if len(found) == 2 or labels[index] != "id"]  # a key, and not Indonesian


def different_languages(labels: Sequence[str]) -> list[int]:
    """The columns whose labels hold a common language. None if one comes twice, as in the pair "English, Englisch"."""
    names = list(map(_bare, labels))
    found = _language_columns(names)
    return found if len({LANGUAGE_NAMES.get(names[index], names[index]) for index in found}) == len(found) else []


def direction_of(labels: Sequence[str], sides: Sides, *, are_keys: bool = False, are_codes: bool = False) -> Direction:
    """`labels` is empty without a header. Programs sort keys, and often languages, so their order says little."""
    chosen = [labels[index] if index < len(labels) else "" for index in sides.indexes]
    noun = "key" if are_keys else "column"
    source, target = (f"{noun} {label or index + 1!r}" for label, index in zip(chosen, sides.indexes, strict=True))
    codes = language_in(chosen[0], surely=are_codes), language_in(chosen[1], surely=are_codes)
    # One label alone, such as the "to" of "from" and "to", may only look like a code.
    languages = codes if all(codes) else (None, None)
    unchosen = are_keys or (all(codes) and chosen[0] < chosen[1])
    guessed = unchosen if sides.reason == ORDER else sides.reason in (FIRST_TWO, DESPITE_LABELS, PAST_KEYS, PAST_BLANKS)
    return Direction(source, target, sides.reason, languages, guessed)
