"""Checking texts before any is translated, so that no work is lost to a late bad one."""

import logging
from collections.abc import Iterable

import tensorflow as tf

from keras_transformer.errors import InputError, TextError, listed
from keras_transformer.text.tokenizer import Tokenizer
from keras_transformer.text.vocabulary import UNKNOWN_SIGN
from keras_transformer.translation.options import DecodingOptions

logger = logging.getLogger(__name__)


def checked_texts(
    texts: Iterable[str], name: str, tokenizer: Tokenizer, options: DecodingOptions, max_pieces: int
) -> list[bytes]:
    encoded, max_bytes = [], options.max_source_bytes
    for number, text in enumerate(as_strings(texts, name), start=1):
        try:
            content = text.encode()
        except UnicodeEncodeError:
            raise TextError(name, number, "is not valid Unicode. Read it again with the right encoding.") from None
        if options.truncate:
            content = content[:max_bytes].decode(errors="ignore").encode()
        elif len(content) > max_bytes or tokenizer.count_pieces(text) > max_pieces:
            remedy = "Split it into sentences, or pass truncate=True (--truncate)."
            raise TextError(name, number, f"is too long: over {max_pieces:,} pieces or {max_bytes:,} bytes. {remedy}")
        encoded.append(content)
    return encoded


def as_strings(texts: Iterable[str], name: str) -> list[str]:
    if isinstance(texts, str | bytes):
        raise TypeError(f"{name} must be a list of strings, not one string. Pass [text].")
    strings = list(texts)
    for number, text in enumerate(strings, start=1):
        if not isinstance(text, str):
            raise TypeError(f"Line {number} of {name} is {text!r:.60}, but must be a string.")
    return strings


def check_count(name: str, count: int, texts: int) -> None:
    if count != texts:
        raise InputError(f"Got {count} {name} for {texts} texts. Give one for each.")


def warn_of_unspelt(texts: list[bytes], name: str, tokenizer: Tokenizer, first_line: int = 0) -> None:
    if tokenizer.vocabulary is None:
        return
    unspelt = [each.decode() for each in tokenizer.unspelt(tf.constant(texts, tf.string)).numpy()]
    if lines := [first_line + number for number, characters in enumerate(unspelt, start=1) if characters]:
        characters = list(dict.fromkeys("".join(unspelt)))
        logger.warning(
            f"The model's vocabulary cannot spell {listed(map(repr, characters))}, in line {listed(lines)} of the "
            f"{name}. It reads them as unknown, and leaves them out or writes {UNKNOWN_SIGN}."
        )
