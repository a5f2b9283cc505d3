"""Text in capitals or in Title Case, as it is ordinarily written. The vocabulary is the only evidence."""

import math
from collections.abc import Callable

import tensorflow as tf

from keras_transformer.data.tokenizer.tokenizer import Tokenizer
from keras_transformer.support.special_ids import UNKNOWN
from keras_transformer.translation.handling.strings import Parts, contains, matches, previous

NO_CAPITAL = r"[^\P{Ll}ß]|\p{Lo}"  # a letter that text in capitals does not have
SMALL_WORDS = (
    "a an the and or but nor as at by for from in into of off on onto out over per than to up via vs with".split()
)
CAPITAL_COSTS = (0.0, 0.5, 2.0)  # of "nato", "Nato" and "NATO"
# In a title, a name in lower case does more harm than a word with a capital. But the commonest words are no names.
COSTS_IN_A_TITLE, COMMONEST = (0.0, -0.5, 2.0), 2500


def in_capitals(texts: tf.Tensor) -> tf.Tensor:
    return contains(texts, r"\p{Lu}\pM*\p{Lu}") & ~contains(texts, NO_CAPITAL)


def in_title_case(texts: tf.Tensor) -> tf.Tensor:
    """Three words or more have capitals, and only English's small words lack them.

    A short sentence with a stop may just be full of names, so it needs four, and no word in lowercase.
    """
    capitals, lowercase = r"(?:(?:^|[^\pL'])\p{Lu}.*)", r"(?:^| )\p{Ll}+(?:\PL|$)"
    rest = tf.strings.regex_replace(texts, rf" (?:{'|'.join(SMALL_WORDS)})\b", "")
    is_heading = contains(texts, f"{capitals}{{3}}") & ~contains(rest, rf"{lowercase}|\.$")
    is_heading |= matches(texts, rf"\p{{Lu}}\p{{Ll}}+ (?:{'|'.join(map(str.title, SMALL_WORDS[3:]))})\PL*")  # Save As
    return (is_heading | (contains(texts, f"{capitals}{{4}}") & ~contains(texts, lowercase))) & ~in_capitals(texts)


def upper(texts: tf.Tensor) -> tf.Tensor:
    return tf.strings.upper(texts, "utf-8")


def capitalized(texts: tf.Tensor) -> tf.Tensor:
    return _with_first_letter(upper, texts)


def uncapitalized(texts: tf.Tensor) -> tf.Tensor:
    return _with_first_letter(lambda first: tf.strings.lower(first, "utf-8"), texts)


def _with_first_letter(change: Callable[[tf.Tensor], tf.Tensor], texts: tf.Tensor) -> tf.Tensor:
    first = tf.strings.regex_replace(texts, "(?s)^(.?).*", r"\1")
    return change(first) + tf.strings.regex_replace(texts, "(?s)^.", "", replace_global=False)


def ordinary_case(words: Parts, capitals: tf.Tensor, tokenizer: Tokenizer) -> tf.Tensor:
    """Each unit in the case that the vocabulary spells most cheaply. Outside `capitals`, NATO and iPhone stay.

    Pieces are numbered by frequency, so by Zipf's law the logarithm of an id is about that of 1 / its probability.
    """
    lower = tf.strings.lower(words.values, "utf-8")
    if not any(piece.lstrip("▁").istitle() for piece in tokenizer.pieces(range(tokenizer.vocab_size))):
        return lower
    forms = tf.stack([lower, capitalized(lower), upper(words.values)], axis=1)  # [words, 3]
    ids = tokenizer.tokenize(tf.reshape(forms, [-1]))
    costs = tf.where(ids.values == UNKNOWN, 99.0, tf.math.log(tf.cast(ids.values, tf.float32)))
    costs = tf.reshape(tf.math.unsorted_segment_sum(costs, ids.value_rowids(), tf.size(forms)), [-1, 3])
    may_be_name = ~capitals & (costs[:, 0] > math.log(COMMONEST))
    costs += tf.where(may_be_name[:, None], COSTS_IN_A_TITLE, CAPITAL_COSTS)
    form = tf.argmin(costs, axis=1, output_type=tf.int32)
    follows_name = previous(previous(may_be_name & (form == 1), False), False) & (previous(words.values, "") == " ")
    form = tf.where(may_be_name & follows_name, tf.maximum(form, 1), form)  # as Gates follows Bill

    is_word = contains(words.values, r"\pL")
    is_first = is_word & (words.count_before(is_word) == 0)
    is_ending = (previous(words.values, "") == "'") & contains(previous(previous(words.values, ""), ""), r"\pL")
    form = tf.where(is_first, tf.maximum(form, 1), tf.where(is_ending & matches(lower, r"\pL{1,2}"), 0, form))
    return tf.where(
        capitals | matches(words.values, r"\p{Lu}\P{Lu}*"), tf.gather(forms, form, batch_dims=1), words.values
    )
