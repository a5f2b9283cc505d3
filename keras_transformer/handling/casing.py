"""Text in capitals, as it would ordinarily be written. The vocabulary is the only evidence that every model has."""

import tensorflow as tf

from keras_transformer.handling.strings import contains, matches, previous
from keras_transformer.handling.words import units
from keras_transformer.special_ids import UNKNOWN
from keras_transformer.tokenizer.tokenizer import Tokenizer

NO_CAPITAL = r"[^\P{Ll}ß]|\p{Lo}"  # a letter that text in capitals does not have
CAPITAL_COSTS = (0.0, 0.5, 2.0)  # of "nato", "Nato" and "NATO"


def in_capitals(texts: tf.Tensor) -> tf.Tensor:
    return contains(texts, r"\p{Lu}\pM*\p{Lu}") & ~contains(texts, NO_CAPITAL)


def upper(texts: tf.Tensor) -> tf.Tensor:
    return tf.strings.upper(texts, "utf-8")


def capitalized(texts: tf.Tensor) -> tf.Tensor:
    first = tf.strings.regex_replace(texts, "(?s)^(.?).*", r"\1")
    return upper(first) + tf.strings.regex_replace(texts, "(?s)^.", "", replace_global=False)


def ordinary_case(texts: tf.Tensor, tokenizer: Tokenizer) -> tf.Tensor:
    """Each word in the case that the vocabulary spells most cheaply.

    Pieces are numbered by frequency, so by Zipf's law the logarithm of an id is about that of 1 / its probability.
    """
    words = units(texts)
    lower = tf.strings.lower(words.values, "utf-8")
    if not any(piece.lstrip("▁").istitle() for piece in tokenizer.pieces(range(tokenizer.vocab_size))):
        return words.join(lower)
    forms = tf.stack([lower, capitalized(lower), words.values], axis=1)  # [words, 3]
    ids = tokenizer.tokenize(tf.reshape(forms, [-1]))
    costs = tf.where(ids.values == UNKNOWN, 99.0, tf.math.log(tf.cast(ids.values, tf.float32)))
    costs = tf.reshape(tf.math.unsorted_segment_sum(costs, ids.value_rowids(), tf.size(forms)), [-1, 3])
    form = tf.argmin(costs + CAPITAL_COSTS, axis=1, output_type=tf.int32)

    is_word = contains(words.values, r"\pL")
    is_first = is_word & (words.count_before(is_word) == 0)
    is_ending = (previous(words.values, "") == "'") & contains(previous(previous(words.values, ""), ""), r"\pL")
    form = tf.where(is_first, tf.maximum(form, 1), tf.where(is_ending & matches(lower, r"\pL{1,2}"), 0, form))
    return words.join(tf.gather(forms, form, batch_dims=1))
