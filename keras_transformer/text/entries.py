"""A user's glossary and words to keep, checked once and frozen."""

from collections.abc import Iterable, Mapping
from typing import Any

from keras_transformer.errors import InputError

LONGEST_TERM = 200  # characters


class _Checked(tuple[Any, ...]):
    """So that a long list is not checked again with each change of options."""


def checked_words(words: Any) -> tuple[str, ...]:
    if isinstance(words, _Checked):
        return words
    if isinstance(words, str) or not isinstance(words, Iterable):
        raise InputError(f"keep must be a list of words or phrases, but is {words!r:.60}.")
    return _Checked(_term(word, "keep") for word in words)


def checked_entries(glossary: Any) -> tuple[tuple[str, str], ...]:
    if isinstance(glossary, _Checked):
        return glossary
    entries = list(glossary.items()) if isinstance(glossary, Mapping) else [] if glossary is None else glossary
    if not isinstance(entries, list | tuple) or not all(isinstance(e, list | tuple) and len(e) == 2 for e in entries):
        raise InputError(f"glossary must map each term to its translation, but is {glossary!r:.60}.")
    return _Checked((_term(source, "glossary"), _term(target, "glossary")) for source, target in entries)


def _term(term: Any, name: str) -> str:
    if not (isinstance(term, str) and term.strip() and len(term) <= LONGEST_TERM):
        raise InputError(
            f"Each term of {name} must be text of 1 to {LONGEST_TERM} characters, but one is {term!r:.60}."
        )
    return " ".join(filter(None, (word for line in term.strip().splitlines() for word in line.split(" "))))
