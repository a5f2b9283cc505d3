"""Language codes and names, and matching one code to others."""

import re
from collections.abc import Collection
from functools import cache, lru_cache
from typing import NamedTuple, TypeAlias

Languages: TypeAlias = tuple[str | None, str | None]

# Beside the English names that Babel has. "pob" is OPUS's own code.
_NAMES = {"bengali": "bn", "deutsch": "de", "englisch": "en", "español": "es", "français": "fr", "pob": "pt-BR"}
_CODE = r"([a-z]{2,3})([-_][a-z]{4})?([-_]([a-z]{2}|\d{3}))?"


class _Meaning(NamedTuple):
    language: str | None
    script: str | None  # the usual one, unless the code states another
    region: str | None
    states_script: bool


def language_of(label: str, *, surely: bool = False) -> str | None:
    """The standard code for a label such as "EN_us", "deu" or "German", or None if it names no language.

    Nearly any three letters are some language's, as "src" is. A rare one counts only if the label is `surely` a code.
    """
    from langcodes import Language, standardize_tag, tag_is_valid  # slow to import

    label = label.casefold()
    if named := _NAMES.get(label) or (len(label) > 3 and _english_names().get(label)):
        return named
    if not (code := re.fullmatch(_CODE, label)) or not tag_is_valid(label):
        return None
    if len(code[1]) == 3 and not (code[2] or surely):
        language = Language.get(code[1])
        if len(language.language or "") != 2 or code[1] not in (language.to_alpha3(), language.to_alpha3("B")):
            return None
    return standardize_tag(label, macro=True)


@cache
def _english_names() -> dict[str, str]:
    from babel import Locale  # slow to import

    return {name.casefold(): code for code, name in Locale("en").languages.items() if len(code) == 2}


@lru_cache(maxsize=1024)
def standard(code: str | None) -> str | None:
    return (language_of(code.strip(), surely=True) or code.strip().lower()) if code else None


@lru_cache(maxsize=1024)
def _meaning(code: str | None) -> _Meaning:
    from langcodes import Language, tag_is_valid

    if not (code := standard(code)) or not tag_is_valid(code):
        return _Meaning(None, None, None, False)
    language = Language.get(code).prefer_macrolanguage()
    script = language.maximize().script
    # "no" stands for Bokmål, and published models call Korean's script Hangul.
    name, script = "nb" if language.language == "no" else language.language, "Hang" if script == "Kore" else script
    return _Meaning(name, script, language.territory, bool(language.script))


def same_language(one: str | None, other: str | None) -> bool:
    """Whether two codes, such as "en-US" and "eng", are of one language. An unknown one is like no other."""
    return _meaning(one).language is not None and _meaning(one).language == _meaning(other).language


def same_script(one: str, other: str) -> bool:
    return _meaning(one).script == _meaning(other).script


def covers(wanted: str, code: str) -> bool:
    """Whether one code is the other, or a wider form of it, as "de" is of "de-CH"."""
    wide, narrow = _meaning(wanted), _meaning(code)
    fits = wide.region in (None, narrow.region) and (same_script(wanted, code) or not wide.states_script)
    return wanted == code or (same_language(wanted, code) and fits)


def related(one: str, other: str) -> bool:
    return covers(one, other) or covers(other, one)


def closest(wanted: str, offered: Collection[str]) -> list[str]:
    """The offered codes that are equally near to `wanted`. None is of another language."""
    if wanted in offered:
        return [wanted]

    def nearness(code: str) -> tuple[bool, ...]:
        """For "pt-PT", "pt" is nearer than "pt-BR". For "zh", "cmn_Hans" is nearer than "cmn", of any script."""
        theirs = _meaning(code)
        return same_script(wanted, code), theirs.region == region, theirs.region is None, theirs.states_script

    region = _meaning(wanted).region
    codes = [code for code in offered if same_language(wanted, code)]
    return [code for code in codes if nearness(code) == max(map(nearness, codes))]
