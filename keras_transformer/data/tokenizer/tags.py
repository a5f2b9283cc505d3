"""A tag before each source tells one model which language or domain is wanted (Johnson et al. 2017)."""

import re

from keras_transformer.support.errors import InputError


def tagged(tag: str | None, text: str) -> str:
    """Square brackets, as T5 cannot spell angle ones."""
    return f"[{tag}] {text}" if tag else text


def check_tag(tag: str) -> None:
    if not re.fullmatch(r"[\w.-]{1,32}", tag):
        raise InputError(f"The tag {tag!r:.60} must be up to 32 letters, digits, dots, hyphens or underscores.")
