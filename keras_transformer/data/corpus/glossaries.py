"""A glossary's terms, from any table."""

import logging

from keras_transformer.data.corpus.columns import Choice
from keras_transformer.data.corpus.tables import open_table
from keras_transformer.support.errors import InputError, listed
from keras_transformer.support.files import PathLike
from keras_transformer.support.languages import Languages, same_language
from keras_transformer.support.lines import clean

logger = logging.getLogger(__name__)


def read_terms(path: PathLike, languages: Languages, encoding: str = "utf-8") -> dict[str, str]:
    """Each term with its translation. Columns that name the translator's `languages` are read in its direction."""
    terms: dict[str, str] = {}
    halves: list[str] = []
    conflicts: list[str] = []
    for term, translation in _entries(path, languages, encoding):
        if not (term and translation):
            halves += filter(None, [term, translation])
        elif terms.setdefault(term, translation) != translation:
            conflicts.append(f"{term!r} is {terms[term]!r} and not {translation!r}")
    if not terms:
        raise InputError(f"{path} has no term with a translation. Put each beside the other, in two columns.")
    if halves:
        logger.warning(f"Left out {len(halves):,} half-empty row(s) of {path}: {listed(map(repr, halves), 5)}.")
    if conflicts:
        logger.warning(f"{path} translates a term in several ways. The first holds: {listed(conflicts, 5)}.")
    return terms


def _entries(path: PathLike, languages: Languages, encoding: str) -> list[tuple[str, str]]:
    direction, read = open_table(path, Choice(glossary_for=languages), encoding)
    named = direction.languages
    entries = [(clean(term), clean(translation)) for term, translation in read()]
    if _fit(named, languages):
        if direction.guessed and not (any(named) and any(languages)):
            logger.warning(f"Reading {path} {direction}. If that is not what you mean, label two source and target.")
        return entries
    if _fit(named[::-1], languages):
        return [(term, translation) for translation, term in entries]
    theirs, ours = (" and ".join(filter(None, each)) for each in (named, languages))
    raise InputError(
        f"{path} has terms in {theirs}, but the translator has {ours}. "
        "Give a glossary in its languages, or label the columns source and target."
    )


def _fit(named: Languages, languages: Languages) -> bool:
    return all(not (one and other) or same_language(one, other) for one, other in zip(named, languages, strict=True))
