"""The language of a text, by py3langid."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import py3langid

from keras_transformer.data.cleaning.language_id import MAX_CHARACTERS, MIN_LEAD
from keras_transformer.support.languages import same_language


class Detection(NamedTuple):
    confidence: float  # from 0 to 100
    language: str


def detect(text: str, expected: Sequence[str]) -> Detection:
    """A few words could be of many languages. So the likeliest expected one wins, unless another is far ahead."""
    codes, log_probs = zip(*py3langid.rank(text[:MAX_CHARACTERS]), strict=True)
    if log_probs[0] == log_probs[-1]:  # nothing in it points to any language, as with "OK", "42" or an emoji
        return Detection(0.0, expected[0] if expected else "en")
    is_expected = np.array([any(same_language(code, each) for each in expected) for code in codes])
    scores = np.array(log_probs) + MIN_LEAD * is_expected
    best = codes[scores.argmax()]
    probability = 1 / np.exp(scores - scores.max()).sum()
    language = next((each for each in expected if same_language(best, each)), best)
    return Detection(round(100 * float(probability), 1), language)


def detect_each(texts: Sequence[str], expected: Sequence[str]) -> list[Detection]:
    """The texts of a list tend to share a language, which settles the short ones."""
    common = detect(" ".join(texts), expected).language

    def detect_one(text: str) -> Detection:
        if common in expected and (found := detect(text, [common])).language == common:
            return found
        return detect(text, expected)

    return [detect_one(text) for text in texts]
