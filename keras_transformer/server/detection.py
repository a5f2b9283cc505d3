"""The language of a text, by py3langid."""

from collections.abc import Collection
from typing import Any

import numpy as np
import py3langid

from keras_transformer.data.cleaning.language_id import MAX_CHARACTERS, MIN_LEAD
from keras_transformer.support.languages import same_language


def detect(text: str, expected: Collection[str]) -> dict[str, Any]:
    """A few words could be of many languages. So the likeliest expected one wins, unless another is far ahead."""
    codes, log_probs = zip(*py3langid.rank(text[:MAX_CHARACTERS]), strict=True)
    bonuses = [MIN_LEAD * any(same_language(code, each) for each in expected) for code in codes]
    scores = np.add(log_probs, bonuses, dtype=float)
    best, odds = codes[scores.argmax()], np.exp(scores - scores.max())
    language = next((each for each in expected if same_language(best, each)), best)
    return {"confidence": round(float(100 / odds.sum()), 1), "language": language}
