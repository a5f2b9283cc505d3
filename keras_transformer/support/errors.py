"""Exceptions for mistakes that the user can mend."""

from collections.abc import Iterable


class InputError(ValueError):
    """A file, text or setting cannot be used. The message names the cause and the remedy."""


class TextError(InputError):
    """One of a list of texts cannot be used. A caller that read the list from a file can name its own line."""

    def __init__(self, name: str, line: int, problem: str) -> None:
        super().__init__(name, line, problem)
        self.name, self.line, self.problem = name, line, problem

    def __str__(self) -> str:
        return f"Line {self.line} of {self.name} {self.problem}"


class EncodingError(InputError):
    """A file is not text in the encoding that it was read with."""


class MissingSplitError(InputError):
    """A named data set lacks the split that was asked for."""


def as_strings(texts: Iterable[str], name: str) -> list[str]:
    if isinstance(texts, str | bytes):
        raise TypeError(f"{name} must be a list of strings, not one string. Pass [text].")
    if not isinstance(texts, Iterable) and not hasattr(texts, "__getitem__"):
        raise TypeError(f"{name} must be a list of strings, but got {texts!r:.80}.")
    strings = list(texts)
    for number, text in enumerate(strings, start=1):
        if not isinstance(text, str):
            raise TypeError(f"Line {number} of {name} is {text!r:.60}, but must be a string.")
    return strings


def listed(items: Iterable[object], most: int = 10) -> str:
    """A list for a message."""
    names = list(map(str, items))
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")
