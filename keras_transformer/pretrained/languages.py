"""Matching an ordinary code, such as "de", to a model's own, such as "deu_Latn"."""

from collections.abc import Collection

from langcodes import Language

from keras_transformer.errors import InputError


def choose_language(wanted: str | None, offered: Collection[str], side: str) -> str:
    """The one of `offered` that `wanted` means. It may be left out if only one is offered."""
    matches = list(offered) if wanted is None else matching(wanted, offered)
    if len(matches) == 1:
        return matches[0]
    if wanted is None:
        problem = f"This model has several {side} languages"
    else:
        problem = f"{wanted!r} could mean several" if matches else f"This model has no {side} language {wanted!r}"
    choices = ", ".join(sorted(matches or offered))
    raise InputError(f"{problem}. Give --{side}-language ({side}_language= in Python) one of: {choices}.")


def matching(wanted: str, offered: Collection[str]) -> list[str]:
    """The closest: the same code, or else the same language, script and region, or else no matter the region."""
    if wanted in offered:
        return [wanted]
    if (meaning := _meaning(wanted)) is None:
        return []
    meanings = {code: _meaning(code) or () for code in offered}
    for depth in (3, 2):
        if found := [code for code in offered if meanings[code][:depth] == meaning[:depth]]:
            return found
    return []


def is_single_language(code: str) -> bool:
    """False for a group such as "ROMANCE" or "mul", and for the rarer languages that cannot be told from one."""
    return len((_meaning(code) or [""])[0] or "") == 2


def _meaning(code: str) -> tuple[str | None, ...] | None:
    try:
        language = Language.get(code).prefer_macrolanguage()
    except ValueError:
        return None
    # Bokmål is what "no" stands for, and the models call it either.
    name = "nb" if language.language == "no" else language.language
    script = language.maximize().script
    return name, "Hang" if script == "Kore" else script, language.territory  # as the models name Korean's
