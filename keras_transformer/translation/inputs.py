"""Checking texts before any is translated, so that no work is lost to a late bad one."""

import logging
from collections.abc import Iterable

import tensorflow as tf

from keras_transformer.data.tokenizer.tokenizer import Tokenizer
from keras_transformer.data.tokenizer.vocabulary import UNKNOWN_SIGN
from keras_transformer.decoding.options import DecodingOptions
from keras_transformer.support.errors import InputError, TextError, as_strings, listed
from keras_transformer.translation.handling import spans
from keras_transformer.translation.pipeline import Pipeline

logger = logging.getLogger(__name__)


def checked_texts(
    texts: Iterable[str], name: str, tokenizer: Tokenizer, options: DecodingOptions, max_pieces: int
) -> tuple[list[bytes], set[int]]:
    """The texts in UTF-8, and the indexes of those that `truncate` has cut to the most bytes."""
    encoded, shortened, max_bytes = [], set(), options.max_source_bytes
    for index, text in enumerate(as_strings(texts, name)):
        try:
            content = text.encode()
        except UnicodeEncodeError:
            raise TextError(name, index + 1, "is not valid Unicode. Read it again with the right encoding.") from None
        if not options.truncate:
            if len(content) > max_bytes or (not options.split_sentences and tokenizer.count_pieces(text) > max_pieces):
                raise TextError(name, index + 1, too_long(options, max_pieces))
        elif len(content) > max_bytes:
            content = content[:max_bytes].decode(errors="ignore").encode()
            shortened.add(index)
        encoded.append(content)
    return encoded, shortened


def too_long(options: DecodingOptions, max_pieces: int) -> str:
    if options.split_sentences:
        return f"is too long: over {options.max_source_bytes:,} bytes. Give it in parts, or raise max_source_bytes."
    remedy = "Shorten it, or pass truncate=True (--truncate). For translating, --split-sentences takes paragraphs"
    return f"is too long: over {max_pieces:,} pieces or {options.max_source_bytes:,} bytes. {remedy}."


def checked_pairs(pipeline: Pipeline, first_line: int, **sides: Iterable[str]) -> list[list[bytes]]:
    """Sources and targets, under the names that messages should give them."""
    (name, texts), (other, others) = sides.items()
    sources = _read_whole(pipeline, pipeline.graph.tokenizer, name, texts, first_line)
    return [sources, _one_for_each(pipeline, other, others, len(sources), first_line)]


def checked_prefixes(pipeline: Pipeline, texts: Iterable[str], count: int, first_line: int) -> list[bytes]:
    prefixes = _one_for_each(pipeline, "prefixes", texts, count, first_line)
    protected = spans.listed(tf.constant(prefixes, tf.string)) if pipeline.options.protect else []
    for number, found in enumerate(protected, start=1):
        if found:
            remedy = "End the prefix before it, or pass protect=False (--no-protect)."
            raise TextError("prefixes", number, f"holds {found[0]!r:.60}, which only a source can bring. {remedy}")
    return prefixes


def warn_of_unspelt(unspelt: list[str], name: str, first_line: int = 0) -> None:
    """`unspelt` has each text's characters."""
    lines = [first_line + number for number, characters in enumerate(unspelt, start=1) if characters]
    if lines:
        characters = list(dict.fromkeys("".join(unspelt)))
        logger.warning(
            f"The model's vocabulary cannot spell {listed(map(repr, characters))}, in line {listed(lines)} of the "
            f"{name}. It reads them as unknown, and leaves them out or writes {UNKNOWN_SIGN}."
        )


def _one_for_each(pipeline: Pipeline, name: str, texts: Iterable[str], count: int, first_line: int) -> list[bytes]:
    encoded = _read_whole(pipeline, pipeline.graph.target_tokenizer, name, texts, first_line)
    if len(encoded) != count:
        raise InputError(f"Got {len(encoded)} {name} for {count} texts. Give one for each.")
    return encoded


def _read_whole(
    pipeline: Pipeline, tokenizer: Tokenizer, name: str, texts: Iterable[str], first_line: int
) -> list[bytes]:
    whole = pipeline.options.with_changes(split_sentences=False)
    max_pieces = pipeline.graph.max_pieces
    encoded, truncated = checked_texts(texts, name, tokenizer, whole, max_pieces)
    if whole.truncate:
        truncated |= {index for index, text in enumerate(encoded) if tokenizer.count_pieces(text.decode()) > max_pieces}
    if truncated:
        lines = listed(first_line + index + 1 for index in sorted(truncated))
        logger.warning(f"Line {lines} of the {name} is truncated: the model reads only its start.")
    if tokenizer.vocabulary:
        warn_of_unspelt([each.decode() for each in tokenizer.unspelt(encoded).numpy()], name, first_line)
    return encoded
