"""Whether a corpus shows that its task is translation: each target says its source again, in another language."""

import unicodedata
from collections import Counter
from collections.abc import Sequence

import numpy as np
import regex

from keras_transformer.data.corpus.corpus import Pair
from keras_transformer.support.languages import Languages, same_language

JUDGED_PAIRS = 300
LONG_ENOUGH = 20  # letters, to tell a language by
FEW = 0.1  # of the pairs
LEAST_CORRELATION, FEWEST_TO_CORRELATE = 0.3, 50
_WIDE = regex.compile(r"\p{East_Asian_Width=Wide}")


def is_translation(pairs: Sequence[Pair], stated: Languages = (None, None)) -> bool | None:
    """None if the pairs might be translations, but are too short to show their languages."""
    pairs = _some([pair for pair in pairs if pair[0] != pair[1]])  # a catalogue repeats its names and commands
    if 2 * sum(map(_might_be_translation, pairs)) <= len(pairs) or not _lengths_go_together(pairs):
        return False
    if all(stated):
        return not same_language(*stated)
    found = [set(map(_language, pair)) for pair in pairs if _size(pair[0]) >= LONG_ENOUGH]
    if len(found) < FEW * len(pairs):
        return None
    # One language must be a steady one, as text in none gets any. The other may well be unknown to the identifier.
    differing = Counter(code for codes in found if len(codes) == 2 for code in codes)
    return 3 * max(differing.values(), default=0) > 2 * len(found)


def not_contradicted(languages: Languages, pairs: Sequence[Pair]) -> Languages:
    """The languages, with None for a side that is plainly in another."""
    from py3langid import rank  # slow to import

    def kept(side: int) -> str | None:
        code = languages[side]
        if not (code and any(same_language(code, known) for known, _ in rank(""))):
            return code
        found = [_language(pair[side]) for pair in _some(pairs) if _size(pair[side]) >= LONG_ENOUGH]
        return code if sum(same_language(code, each) for each in found) >= int(FEW * len(found)) else None

    return kept(0), kept(1)


def differ(ours: Languages, theirs: Languages) -> bool:
    """On a side where both are known."""
    return any(one and other and not same_language(one, other) for one, other in zip(ours, theirs, strict=True))


def _some(pairs: Sequence[Pair]) -> list[Pair]:
    whole = [pair for pair in pairs if all(pair)]
    return whole[:: len(whole) // JUDGED_PAIRS + 1]


def _might_be_translation(pair: Pair) -> bool:
    """Both sides are mostly letters, their lengths are alike, and most of the target's words are new."""
    shorter, longer = sorted(map(_size, pair))
    if longer > 3 * shorter or any(len(regex.findall(r"[\pL\pM ]", text)) < 0.75 * len(text) for text in pair):
        return False
    source, target = map(_words, pair)
    return 2 * len(source & target) <= len(target)


def _lengths_go_together(pairs: Sequence[Pair]) -> bool:
    """A name that answers a question may look foreign, but it is no longer for a longer question."""
    sources, targets = np.log([[_size(text) for text in pair] for pair in pairs]).T
    if len(set(pairs)) < FEWEST_TO_CORRELATE:
        return True
    return bool(np.cov(sources, targets, bias=True)[0, 1] > LEAST_CORRELATION * sources.std() * targets.std() + 1e-9)


def _size(text: str) -> int:
    """In letters. A Chinese, Japanese or Korean character says about as much as three."""
    return len(text) + 2 * len(_WIDE.findall(text))


def _words(text: str) -> set[str]:
    """Whatever their case and accents."""
    return set(regex.findall(r"\pL+", regex.sub(r"\pM", "", unicodedata.normalize("NFD", text.casefold()))))


def _language(text: str) -> str:
    from py3langid import classify  # slow to import

    return classify(text[:500].lower())[0]
