"""Which two columns are the source and the target. One rule serves cells, keys and the files of an archive."""

import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from keras_transformer.data.corpus.direction import Direction
from keras_transformer.support.errors import InputError, listed
from keras_transformer.support.languages import Languages, closest, language_of, standard

# Words for a source and for its target. Two languages say less than the plain roles, and more than the weak ones.
PLAIN_ROLES = (("source|src", "target|tgt|trg"), ("input", "output"), ("text", "translation"))
WEAK_ROLES = (("original|term|word", "translation"), ("source|src", "translation|reference"), ("from", "to"))
_ROLES = "|".join(role for roles in PLAIN_ROLES + WEAK_ROLES for role in roles)
_KNOWN_WORDS = re.compile(rf"(?<![^\W_])(?:{_ROLES}|sentence|phrase|segment|string|language)+s?(?![^\W_])")
_KEY = re.compile(r"(?!translation\.)(.*[ _.])?(id|no\.?|language)")  # "id" and "no" are also the codes of languages
# Only these make a row a header, since most other codes are also short words.
COMMON_CODES = (
    "ar bg bn ca cs da de el en es et fa fi fr he hi hr hu id it ja ko lt lv nl no pl pt ro ru sk sl sr sv sw th tr uk "
    "vi zh ara deu eng fra ita jpn kor nld pol por rus spa zho"
).split()

GIVEN, LABELS, ORDER, FIRST_TWO = "as given", "as labelled", "by their order", "as the first two that hold text"
CHOOSE = "Choose two with --source-column and --target-column (source_column= in Python)"


class Choice(NamedTuple):
    """What the user says of a table."""

    source: str | int | None = None
    target: str | int | None = None
    header: bool | None = None
    sheet: str | int | None = None
    glossary_for: Languages | None = None  # the translator's languages, if the table is a glossary

    @property
    def columns(self) -> list[str]:
        """Folded names or numbers from 1, and "" for one that is not given."""
        return ["" if column is None else fold(str(column)) for column in (self.source, self.target)]

    def remedy(self, flags: str) -> str:
        """A glossary has no flags of its own."""
        return "Make the first row a header that has source and target" if self.glossary_for else flags


class Label(NamedTuple):
    """A column's folded name, such as "source text (en)", with its known words and its language."""

    name: str = ""
    words: str = ""
    language: str | None = None
    is_telling: bool = False  # it is more than a rare code

    def has(self, role: str) -> bool:
        return bool(re.search(rf"\b({role})", self.words))


class Sides(NamedTuple):
    indexes: list[int]  # the source's and the target's, from 0
    reason: str


def fold(label: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", label).split()).casefold()


def read_label(name: str) -> Label:
    """A label says nothing if it has other words, except in a closing remark such as that of "english (us)"."""
    is_code = name.startswith("translation.")  # Hugging Face's data sets keep their languages there
    for text in (name, name.partition("(")[0]):
        words, rest = " ".join(_KNOWN_WORDS.findall(text)), _KNOWN_WORDS.sub("", text).strip(" _:.-()[]")
        if (language := language_of(rest, surely=is_code)) or not rest:
            return Label(name, words, language, bool(words) or len(rest) > 3 or rest in COMMON_CODES)
    return Label(name)


def matching(wanted: str, labels: Sequence[Label]) -> list[int]:
    """The column with that number, or those with that name, or else those that are closest to it in language."""
    if wanted.isdecimal():
        return [index for index in range(len(labels)) if index + 1 == int(wanted)]
    for name in (wanted, f"translation.{wanted}"):
        if found := [index for index, label in enumerate(labels) if label.name == name]:
            return found
    nearest = closest(standard(wanted) or "", [label.language for label in labels if label.language])
    return [index for index, label in enumerate(labels) if label.language in nearest]


def choose_sides(
    labels: Sequence[Label], choice: Choice, name: str, *, are_keys: bool = False, otherwise: Sides | None = None
) -> tuple[Direction, list[int]]:
    """The columns that the user names, or else that the labels single out, or else the only two."""
    if any(columns := choice.columns) and not all(columns):
        raise InputError("Name both --source-column and --target-column, or neither.")
    if all(columns):
        sides = _one_each([matching(column, labels) for column in columns], GIVEN, may_be_one=columns[0] == columns[1])
    else:
        only_two = Sides([0, 1], ORDER) if len(labels) == 2 else None
        sides = labelled_sides(labels, choice) or otherwise or only_two
    if sides is None:
        wanted = " and ".join(map(repr, columns)) if all(columns) else "the source and the target"
        offered = listed((f"{label.name or number!r:.40}" for number, label in enumerate(labels, start=1)), 20)
        raise InputError(f"{name} has {offered}, which does not settle {wanted}. {choice.remedy(CHOOSE)}.")
    indexes, reason = _by_role(labels, sides) if sides.reason in (ORDER, FIRST_TWO) else sides
    source, target = (labels[index] for index in indexes)
    # One label alone may only look like a code.
    languages = (source.language, target.language) if source.language and target.language else (None, None)
    # Programs sort keys, and often languages, so their order says little.
    may_be_sorted = are_keys or (all(languages) and source.name < target.name)
    guessed = reason == FIRST_TWO or (reason == ORDER and may_be_sorted)
    shown = [f"{'key' if are_keys else 'column'} {labels[index].name or index + 1!r}" for index in indexes]
    return Direction(shown[0], shown[1], reason, languages, guessed), indexes


def translators_sides(labels: Sequence[Label], choice: Choice) -> Sides | None:
    """If the labels name both languages of a glossary's translator."""
    return _one_each([matching(fold(code or "?"), labels) for code in choice.glossary_for or ()], GIVEN)


def labelled_sides(labels: Sequence[Label], choice: Choice) -> Sides | None:
    """The columns that the labels single out. A key, such as "id", is one of them only if nothing else can be."""
    without_keys = [Label() if _KEY.fullmatch(label.name) else label for label in labels]
    return translators_sides(labels, choice) or _singled_out(without_keys) or _singled_out(labels)


def _singled_out(labels: Sequence[Label]) -> Sides | None:
    def with_roles(roles: tuple[str, str]) -> Sides | None:
        return _one_each([[index for index, label in enumerate(labels) if label.has(role)] for role in roles], LABELS)

    by_language = _one_each([[index] for index, label in enumerate(labels) if label.language], ORDER)
    return next(filter(None, [*map(with_roles, PLAIN_ROLES), by_language, *map(with_roles, WEAK_ROLES)]), None)


def _one_each(found: list[list[int]], reason: str, *, may_be_one: bool = False) -> Sides | None:
    is_settled = [len(indexes) for indexes in found] == [1, 1] and (may_be_one or found[0] != found[1])
    return Sides([found[0][0], found[1][0]], reason) if is_settled else None


def _by_role(labels: Sequence[Label], sides: Sides) -> Sides:
    """Two columns stay in their order, unless one has a role that says otherwise, as in "translation, english"."""
    chosen = [labels[index] for index in sides.indexes]
    left, right = (each.has("target|tgt|trg|translation|output") - each.has("source|src|original") for each in chosen)
    reason = LABELS if left != right and sides.reason == ORDER else sides.reason
    return Sides(sides.indexes[::-1] if left > right else sides.indexes, reason)
