"""Text as words, and the characters that should not change a translation."""

import tensorflow as tf

from keras_transformer.data.tokenizer.normalization import NO_BREAK_SPACES
from keras_transformer.translation.handling.strings import Parts, cut_before

# Each is the inside of a character class.
INVISIBLE = r"\x{AD}\x{200B}\x{200E}\x{200F}\x{2060}\x{FEFF}"  # not the joiners, which Persian and Hindi spell with
NO_BREAK = NO_BREAK_SPACES
APOSTROPHES = "’‘ʼ"
LINE_BREAKS = r"\n\v\f\r\x{85}\x{2028}\x{2029}"
STOPS = "…।॥؟۔։።。！？｡"  # beside . ! and ?
CLOSING_PUNCTUATION = r".,;:!?)\]"  # no space comes before it
SPACES = rf"\t\p{{Zs}}{LINE_BREAKS}"
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"  # no space marks their words

_WORD = rf"[^{UNSPACED}\pP\pS\pZ\pC]"
UNIT = rf"{_WORD}(?:[{INVISIBLE}\x{{200C}}\x{{200D}}]*{_WORD})*|[{SPACES}]+|(?s:.)"


def units(texts: tf.Tensor) -> Parts:
    """Words, runs of spaces, and every other character alone. Each text's first unit is empty."""
    return cut_before(texts, UNIT)


def tidy(texts: tf.Tensor) -> tf.Tensor:
    for characters, plain in ((INVISIBLE, ""), (NO_BREAK, " "), (APOSTROPHES, "'")):
        texts = tf.strings.regex_replace(texts, f"[{characters}]", plain)
    return texts
