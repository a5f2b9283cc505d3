"""Choosing among a model's own language codes, such as "deu_Latn", by an ordinary one, such as "de"."""

from collections.abc import Collection

from keras_transformer.support.errors import InputError
from keras_transformer.support.languages import closest, same_script, standard


def choose_language(wanted: str | None, offered: Collection[str], side: str) -> str:
    """The one of `offered` that `wanted` means. It may be left out if only one is offered."""
    matches = [code for code in closest(wanted, offered) if same_script(wanted, code)] if wanted else list(offered)
    if len(set(map(standard, matches))) == 1:
        return min(matches)  # one language may have two codes, such as "ara" and "arb"
    if wanted is None:
        problem = f"This model has several {side} languages"
    else:
        problem = f"{wanted!r} could mean several" if matches else f"This model has no {side} language {wanted!r}"
    choices = ", ".join(sorted(matches or offered))
    raise InputError(f"{problem}. Give --{side}-language ({side}_language= in Python) one of: {choices}.")
