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
LOWER, CAPITALIZED, UPPER = range(3)  # the forms of a word: "nato", "Nato" and "NATO"
FORM_COSTS = (0.0, 0.5, 2.0)
# In a title, a name in lower case does more harm than a word with a capital. But the commonest words are no names.
FORM_COSTS_OF_NAMES = (0.0, -0.5, 2.0)
COMMON_PIECES = 2500


def in_capitals(texts: tf.Tensor) -> tf.Tensor:
    return contains(texts, r"\p{Lu}\pM*\p{Lu}") & ~contains(texts, NO_CAPITAL)


def in_title_case(texts: tf.Tensor) -> tf.Tensor:
    """Three words or more have capitals, and only English's small words lack them.

    A short sentence with a stop may just be full of names, so it needs four, and no word in lowercase.
    """
    capitalized_word, lowercase_word = r"(?:(?:^|[^\pL'])\p{Lu}.*)", r"(?:^| )\p{Ll}+(?:\PL|$)"
    without_small_words = tf.strings.regex_replace(texts, rf" (?:{'|'.join(SMALL_WORDS)})\b", "")
    is_heading = contains(texts, f"{capitalized_word}{{3}}") & ~contains(without_small_words, rf"{lowercase_word}|\.$")
    is_sentence = contains(texts, f"{capitalized_word}{{4}}") & ~contains(texts, lowercase_word)
    particles = "|".join(word.title() for word in SMALL_WORDS if word not in ("a", "an", "the"))
    is_command = matches(texts, rf"\p{{Lu}}\p{{Ll}}+ (?:{particles})\PL*")  # Save As
    return (is_heading | is_sentence | is_command) & ~in_capitals(texts)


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
    """Each unit in the case that the vocabulary spells most cheaply. Outside `capitals`, NATO and iPhone stay."""
    lower = tf.strings.lower(words.values, "utf-8")
    if not any(piece.lstrip("▁").istitle() for piece in tokenizer.pieces(range(tokenizer.vocab_size))):
        return lower
    forms = tf.stack([lower, capitalized(lower), upper(words.values)], axis=1)  # [words, forms]
    costs = tf.reshape(_spelling_costs(tf.reshape(forms, [-1]), tokenizer), [-1, 3])
    may_be_name = ~capitals & (costs[:, LOWER] > math.log(COMMON_PIECES))
    costs += tf.where(may_be_name[:, None], FORM_COSTS_OF_NAMES, FORM_COSTS)
    form = tf.argmin(costs, axis=1, output_type=tf.int32)

    unit_before = previous(words.values, "")
    is_name = may_be_name & (form == CAPITALIZED)
    follows_name = (unit_before == " ") & previous(previous(is_name, False), False)
    form = tf.where(may_be_name & follows_name, tf.maximum(form, CAPITALIZED), form)  # as Gates follows Bill

    follows_apostrophe = (unit_before == "'") & contains(previous(unit_before, ""), r"\pL")
    form = tf.where(follows_apostrophe & matches(lower, r"\pL{1,2}"), LOWER, form)  # as in "it's"

    is_word = contains(words.values, r"\pL")
    is_first_word = is_word & (words.count_before(is_word) == 0)
    form = tf.where(is_first_word, tf.maximum(form, CAPITALIZED), form)
    may_change = capitals | matches(words.values, r"\p{Lu}\P{Lu}*")
    return tf.where(may_change, tf.gather(forms, form, batch_dims=1), words.values)


def _spelling_costs(words: tf.Tensor, tokenizer: Tokenizer) -> tf.Tensor:
    """Pieces are numbered by frequency, so by Zipf's law the logarithm of an id is about that of 1 / probability."""
    ids = tokenizer.tokenize(words)
    costs = tf.where(ids.values == UNKNOWN, 99.0, tf.math.log(tf.cast(ids.values, tf.float32)))
    return tf.math.unsorted_segment_sum(costs, ids.value_rowids(), tf.size(words))
