"""What is read as the source and as the target, why, and in which languages."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple, TypeAlias

from keras_transformer.errors import listed
from keras_transformer.files import PathLike
from keras_transformer.formats.lines import plain_name

Languages: TypeAlias = tuple[str | None, str | None]

# Two of these make a row a header. Once a row is known to be one, any English name of a language is understood.
LANGUAGE_NAMES = dict(
    entry.split(":")
    for entry in (
        "arabic:ar bengali:bn chinese:zh czech:cs danish:da deutsch:de dutch:nl englisch:en english:en español:es "
        "finnish:fi français:fr french:fr german:de greek:el hebrew:he hindi:hi hungarian:hu indonesian:id italian:it "
        "japanese:ja korean:ko norwegian:no persian:fa polish:pl portuguese:pt romanian:ro russian:ru spanish:es "
        "swahili:sw swedish:sv thai:th turkish:tr ukrainian:uk vietnamese:vi"
    ).split()
)
_CODE = r"([a-z]{2,3})([-_][a-z]{4})?([-_]([a-z]{2}|\d{3}))?"


class Direction(NamedTuple):
    source: str  # such as "column 'en'"
    target: str
    reason: str
    languages: Languages = (None, None)
    guessed: bool = False  # only an order decided that nobody need have chosen

    def __str__(self) -> str:
        return f"from {self.source} to {self.target}, {self.reason}"


# A direction, and a function that reads the pairs afresh.
Opened: TypeAlias = tuple[Direction, Callable[[], Iterable[tuple[str, str]]]]

AS_GIVEN = Direction("each pair's first text", "its second", "as given")


def language_of(label: str, *, surely: bool = False) -> str | None:
    """The standard code for a label such as "EN_us", "deu" or "German", or None if it names no language.

    Nearly any three letters are some language's, as "src" is. A rare one counts only if the label is `surely` a code.
    """
    from langcodes import Language, standardize_tag, tag_is_valid  # slow to import

    label = label.casefold()
    if named := LANGUAGE_NAMES.get(label) or (len(label) > 3 and _english_names().get(label)):
        return named
    if not (code := re.fullmatch(_CODE, label)) or not tag_is_valid(label):
        return None
    if len(code[1]) == 3 and not (code[2] or surely):
        language = Language.get(code[1])
        if len(language.language or "") != 2 or code[1] not in (language.to_alpha3(), language.to_alpha3("B")):
            return None
    return standardize_tag(label)


@cache
def _english_names() -> dict[str, str]:
    from babel import Locale  # slow to import

    return {name.casefold(): code for code, name in Locale("en").languages.items() if len(code) == 2}


def same_language(one: str | None, other: str | None) -> bool:
    """Whether two codes, such as "en-US" and "eng", are of one language. An unknown one is like no other."""
    from langcodes import Language

    codes = [code and language_of(code, surely=True) for code in (one, other)]
    names = {Language.get(code).prefer_macrolanguage().language for code in codes if code}
    return all(codes) and (len(names) == 1 or names == {"no", "nb"})


def languages_of(source: str, target: str) -> Languages:
    """Both or neither, because one label alone, such as the "to" of "from" and "to", may only look like a code."""
    languages = language_of(source), language_of(target)
    return languages if all(languages) else (None, None)


def of_files(sources: Sequence[PathLike], targets: Sequence[PathLike]) -> Direction:
    """The languages are those that tell the two sides' names apart, as in train.en and train.de."""
    found = [_languages_of_files(*paths) for paths in zip(sources, targets, strict=True)]
    source, target = (side[0] if len(set(side)) == 1 else None for side in zip(*found, strict=True))
    return Direction(listed(sources, 3), listed(targets, 3), "as given", (source, target))


def _languages_of_files(source: PathLike, target: PathLike) -> Languages:
    names = [[Path(path).parent.name, *plain_name(path).name.split(".")] for path in (source, target)]
    for left, right in zip(*map(reversed, names), strict=False):
        if left != right:
            left_words, right_words = re.split("[-_ ]", left), re.split("[-_ ]", right)
            whole = languages_of(left, right)
            differing = [words for words in zip(left_words, right_words, strict=False) if words[0] != words[1]]
            return languages_of(*differing[0]) if len(differing) == 1 and not all(whole) else whole
    return None, None
