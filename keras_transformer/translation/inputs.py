"""Checking texts before any is translated, so that no work is lost to a late bad one."""

import logging
from collections.abc import Iterable

import tensorflow as tf

from keras_transformer.decoding_options import DecodingOptions
from keras_transformer.errors import InputError, TextError, as_strings, listed
from keras_transformer.handling import spans
from keras_transformer.tokenizer.tokenizer import Tokenizer
from keras_transformer.tokenizer.vocabulary import UNKNOWN_SIGN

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
        elif len(content) > max_bytes or (not options.split_sentences and tokenizer.count_pieces(text) > max_pieces):
            raise TextError(name, number, too_long(options, max_pieces))
        encoded.append(content)
    return encoded


def too_long(options: DecodingOptions, max_pieces: int) -> str:
    if options.split_sentences:
        return f"is too long: over {options.max_source_bytes:,} bytes. Give it in parts, or raise max_source_bytes."
    remedy = "Shorten it, or pass truncate=True (--truncate). For translating, --split-sentences takes paragraphs"
    return f"is too long: over {max_pieces:,} pieces or {options.max_source_bytes:,} bytes. {remedy}."


def check_prefixes(prefixes: list[bytes]) -> None:
    for number, found in enumerate(spans.listed(tf.constant(prefixes, tf.string)), start=1):
        if found:
            remedy = "End the prefix before it, or pass protect=False (--no-protect)."
            raise TextError("prefixes", number, f"holds {found[0]!r:.60}, which only a source can bring. {remedy}")


def check_count(name: str, count: int, texts: int) -> None:
    if count != texts:
        raise InputError(f"Got {count} {name} for {texts} texts. Give one for each.")


def warn_of_unspelt(unspelt: list[str], name: str, first_line: int = 0) -> None:
    """`unspelt` has each text's characters."""
    if lines := [first_line + number for number, characters in enumerate(unspelt, start=1) if characters]:
        characters = list(dict.fromkeys("".join(unspelt)))
        logger.warning(
            f"The model's vocabulary cannot spell {listed(map(repr, characters))}, in line {listed(lines)} of the "
            f"{name}. It reads them as unknown, and leaves them out or writes {UNKNOWN_SIGN}."
        )
