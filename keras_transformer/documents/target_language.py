"""The language that a translated document says it is in."""

import logging

from langcodes import Language

from keras_transformer.support.errors import InputError
from keras_transformer.support.languages import language_of, same_language, same_script

logger = logging.getLogger(__name__)

_RIGHT_TO_LEFT = ("Adlm", "Arab", "Hebr", "Nkoo", "Rohg", "Syrc", "Thaa")


def choose_language(wanted: str | None, own: str | None, tag: str | None) -> str | None:
    """The standard code of `wanted`, if the translator writes it. By default the translator's `own`, or its tag's."""
    # A tag may name a domain instead, so a rare language's code does not count there.
    written = list(filter(None, [language_of(own or "", surely=True), language_of((tag or "").strip("<2>_"))]))
    if not wanted:
        return written[0] if written else None
    language = language_of(wanted, surely=True)
    if written and not (language and any(_fits(language, each) for each in written)):
        raise InputError(
            f"The target language is {wanted}, but the translator writes {written[0]}. Leave out --target-language "
            f"(target_language= in Python), or use a translator into {wanted}."
        )
    if not language:
        logger.warning(f"{wanted!r} is not a language code such as de or pt-BR, so the file will not name it.")
    return language


def is_right_to_left(language: str) -> bool:
    return Language.get(language).maximize().script in _RIGHT_TO_LEFT


def _fits(wanted: str, written: str) -> bool:
    """A translator into de will do for de-CH, but one into zh-Hans will not for zh-TW."""
    both_are_specific = "-" in wanted and Language.get(written).script
    return same_language(wanted, written) and (same_script(wanted, written) or not both_are_specific)
