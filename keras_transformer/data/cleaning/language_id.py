"""Telling the texts that are not in the language of their side of a corpus, by py3langid."""

import logging
from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import regex

from keras_transformer.support.languages import same_language

logger = logging.getLogger(__name__)

MAX_CHARACTERS = 500  # of a text that are looked at
MIN_LEAD = 15.0  # in log-probability. Names and single words seldom give another language as much
MIN_DEVIATIONS = 4.0
_LATIN_WORD = regex.compile(r"\p{Latin}+")


@cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier  # slow to import

    return LanguageIdentifier.from_model_file(MODEL_FILE)


class UsualLanguage:
    """The language of a sample of texts. `code` is None where they have no clear one, and then no text is foreign."""

    def __init__(self, texts: Sequence[str], stated: str | None, side: str) -> None:
        texts = [text[:MAX_CHARACTERS] for text in texts]
        scores = [dict(_identifier().rank(text)) for text in texts]
        found = [next(iter(ranked)) for ranked in scores]
        commonest, most = Counter(found).most_common(1)[0]
        as_stated = [code for code in dict.fromkeys(found) if same_language(code, stated)]
        self.code: str | None = None
        if as_stated and commonest not in as_stated and 10 * found.count(as_stated[0]) >= len(texts):
            self.code = as_stated[0]  # the other language is the commoner, but it is still the wrong one
        elif 2 * most > len(texts) or commonest in as_stated:
            self.code = commonest
        else:
            logger.warning(f"The {side}s are in no one language that is known, so their language is not checked.")
            return
        if stated and self.code not in as_stated:
            logger.warning(f"The {side}s should be in {stated}, but most look like {self.code}, and those are kept.")
        else:
            logger.info(f"The {side}s are taken to be in {self.code}.")

        # A close relative often wins on good text, and so may any language on one that is not known. So a lead must
        # also be far outside what that rival usually has here.
        rivals, is_majority = list(scores[0]), 2 * found.count(self.code) > len(texts)
        leads = [
            [(ranked[rival] - ranked[self.code]) / len(text) for rival in rivals]
            for text, ranked, code in zip(texts, scores, found, strict=True)
            if is_majority or code == self.code
        ]
        low, middle = np.quantile(leads, [0.16, 0.5], axis=0)  # a deviation apart, on the side that has no foreign text
        self._unusual_lead = dict(zip(rivals, middle + MIN_DEVIATIONS * (middle - low), strict=True))

    def is_foreign(self, text: str, other_side: str) -> bool:
        text = text[:MAX_CHARACTERS]
        if self.code is None or _identifier().classify(text)[0] == self.code:
            return False
        ranked = _identifier().rank(text)
        rival, lead = ranked[0][0], ranked[0][1] - dict(ranked)[self.code]
        if lead < MIN_LEAD or lead / len(text) < self._unusual_lead[rival]:
            return False
        # Names, commands and addresses that a translation rightly repeats can outweigh its own words.
        shared = set(_LATIN_WORD.findall(other_side))
        own_words = _LATIN_WORD.sub(lambda word: "" if word[0] in shared else word[0], text)
        return _identifier().classify(own_words)[0] != self.code
