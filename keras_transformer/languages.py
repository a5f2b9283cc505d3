"""Language codes and names."""

import re
from functools import cache, lru_cache
from typing import TypeAlias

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


@lru_cache(maxsize=1024)
def standard(code: str | None) -> str | None:
    return (language_of(code.strip(), surely=True) or code.strip().lower()) if code else None


def covers(wanted: str, code: str) -> bool:
    """Whether one standard code is the other, or a wider form of it, as "de" is of "de-CH"."""
    return f"{code}-".startswith(f"{wanted}-")


def related(one: str, other: str) -> bool:
    return covers(one, other) or covers(other, one)
