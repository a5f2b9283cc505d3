"""Word and character error rates, by jiwer."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

from keras_transformer.speech.audio import extra
from keras_transformer.support.errors import InputError


@dataclass(frozen=True)
class ErrorRates:
    """Percentages, over the whole test set. Case and punctuation do not count.

    Attributes:
        wer: The words that were replaced, left out or added, for each hundred in the references.
        cer: The same for characters, spaces included.
        exact_match: The recordings with no error.
        count: The recordings.
    """

    wer: float
    cer: float
    exact_match: float
    count: int

    def __str__(self) -> str:
        return f"WER {self.wer:.2f}%, CER {self.cer:.2f}%, exact match {self.exact_match:.1f}% of {self.count:,} clips"


def error_rates(outputs: Sequence[str], references: Sequence[str]) -> ErrorRates:
    jiwer, found, wanted = extra("jiwer"), list(map(_spoken, outputs)), checked_references(references, len(outputs))
    exact = sum(one == other for one, other in zip(found, wanted, strict=True)) / len(wanted)
    return ErrorRates(100 * jiwer.wer(wanted, found), 100 * jiwer.cer(wanted, found), 100 * exact, len(wanted))


def checked_references(references: Sequence[str], count: int) -> list[str]:
    extra("jiwer")
    if len(references) != count:
        raise InputError(f"There are {count:,} recordings and {len(references):,} references. Give one for each.")
    if not any(spoken := list(map(_spoken, references))):
        raise InputError("The references hold no words. Check the column of texts.")
    return spoken


def _spoken(text: str) -> str:
    """An apostrophe joins, and any other punctuation separates. Accents and vowel signs stay."""
    text = unicodedata.normalize("NFKC", text).casefold().replace("'", "").replace("’", "")
    return " ".join("".join(" " if unicodedata.category(each)[0] == "P" else each for each in text).split())
