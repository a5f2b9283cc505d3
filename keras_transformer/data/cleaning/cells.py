"""Keeping a text a text when a spreadsheet opens it."""

from functools import cache

import regex

# A spreadsheet reads dates and truth values in its user's language.
LOCALES = "en ar cs da de el es fi fr he hi hu id it nb nl pl pt ro ru sv th tr uk vi".split()
TRUTH_VALUES = (
    "true false wahr falsch vrai faux verdadero verdadeiro vero falso waar onwaar sand sann sant usann falsk falskt "
    "tosi epätosi prawda fałsz pravda nepravda igaz hamis doğru yanliş истина ложь"
).split()
_SIGNS = tuple("=+-@#'＝＋－＠")  # a formula, an error such as #N/A, or our own mark
_LONG_WORD = regex.compile(r"[\p{L}\p{M}]{3,}")  # shorter ones are such as the E of 1E5, PM, kr or 年


def as_cell(text: str) -> str:
    """With an apostrophe before what could be taken for a formula, a number, a date or a truth value."""
    has_digit = any(map(str.isdigit, text))
    is_value = has_digit and all(word.casefold() in _words_in_values() for word in _LONG_WORD.findall(text))
    return f"'{text}" if is_value or text.startswith(_SIGNS) or text.casefold() in TRUTH_VALUES else text


@cache
def _words_in_values() -> set[str]:
    """The codes of currencies, and the names of months and days with every abbreviation of them."""
    from babel import Locale  # slow to import

    calendars = (calendar for locale in map(Locale, LOCALES) for calendar in (locale.months, locale.days))
    forms = (calendar[use][width] for calendar in calendars for use in calendar for width in ("wide", "abbreviated"))
    names = {word for form in forms for name in form.values() for word in _LONG_WORD.findall(name.casefold())}
    starts = {name[:end] for name in names for end in range(3, len(name) + 1)}
    return starts | set(map(str.casefold, Locale("en").currencies)) | {"mrz"}  # Excel's German for March
