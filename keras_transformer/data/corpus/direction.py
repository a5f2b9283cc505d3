"""What is read as the source and as the target, why, and in which languages."""

import logging
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

from keras_transformer.support.errors import listed
from keras_transformer.support.files import PathLike
from keras_transformer.support.languages import Languages, language_of, same_language
from keras_transformer.support.lines import plain_name

logger = logging.getLogger(__name__)


class Direction(NamedTuple):
    source: str  # such as "column 'en'"
    target: str
    reason: str
    languages: Languages = (None, None)
    guessed: bool = False  # only an order decided that nobody need have chosen

    def __str__(self) -> str:
        return f"from {self.source} to {self.target}, {self.reason}"


Pair: TypeAlias = tuple[str, str]
Opened: TypeAlias = tuple[Direction, Callable[[], Iterable[Pair]]]  # the function reads the pairs afresh

AS_GIVEN = Direction("each pair's first text", "its second", "as given")


def _both_languages(source: str, target: str) -> Languages:
    """Both or neither, because one label alone, such as the "to" of "from" and "to", may only look like a code."""
    languages = language_of(source), language_of(target)
    return languages if all(languages) else (None, None)


def of_files(sources: Sequence[PathLike], targets: Sequence[PathLike]) -> Direction:
    """The languages are those that tell the two sides' names apart, as in train.en and train.de."""
    found = [_languages_of_files(*paths) for paths in zip(sources, targets, strict=True)]
    source, target = (side[0] if len(set(side)) == 1 else None for side in zip(*found, strict=True))
    return Direction(listed(sources, 3), listed(targets, 3), "as given", (source, target))


def _languages_of_files(source: PathLike, target: PathLike) -> Languages:
    names = [[Path(path).parent.name, *plain_name(path).name.split(".")] for path in (source, target)]
    for left, right in zip(*map(reversed, names), strict=False):
        if left != right:
            left_words, right_words = re.split("[-_ ]", left), re.split("[-_ ]", right)
            whole = _both_languages(left, right)
            differing = [words for words in zip(left_words, right_words, strict=False) if words[0] != words[1]]
            return _both_languages(*differing[0]) if len(differing) == 1 and not all(whole) else whole
    return None, None


def warn_if_reversed(corpus: Languages, translator: Languages) -> None:
    if all(map(same_language, corpus, translator[::-1])) and not same_language(*corpus):
        logger.warning(
            f"The text is from {corpus[0]} to {corpus[1]}, but the translator is from {translator[0]} to "
            f"{translator[1]}. Swap --source and --target, or --source-column and --target-column."
        )
