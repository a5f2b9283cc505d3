"""What a tokenizer cannot carry: words and signs that come back changed from tokenizing and detokenizing."""

import tensorflow as tf

from keras_transformer.data.tokenizer.tokenizer import Tokenizer
from keras_transformer.support.special_ids import UNKNOWN
from keras_transformer.translation.handling.spans import POINT, WORD, Spans
from keras_transformer.translation.handling.strings import contains, matches, previous
from keras_transformer.translation.handling.words import SPACES, tidy

# Other ways to encode the same word: accents and Hangul's letters apart, and joiners.
_SAME_SPELLING = r"[\pM\x{1160}-\x{11FF}\x{200C}\x{200D}]"
_FULL_WIDTH_PUNCTUATION = "[！（），．：；？]"  # a model of Chinese or Japanese learnt it in its narrow form


def round_trips(texts: tf.Tensor, tokenizer: Tokenizer) -> tf.Tensor:
    return tokenizer.detokenize(tokenizer.tokenize(texts)) == texts


def mark_unspellable(units: Spans, tokenizer: Tokenizer) -> tuple[Spans, tf.Tensor]:
    """A mark for each unit of prose that the model could not read as it is, and which those are.

    A word or a sign gets a stand-in. Punctuation, odd spaces and a sign that ends a word are put back by alignment.
    """
    values, parts = tidy(tf.where(units.is_span, "", units.values)), units.parts
    is_word = contains(values, r"[\pL\pN]")
    ids = tokenizer.tokenize(values)
    is_unknown = tf.cast(ids.values == UNKNOWN, tf.int32)
    has_unknown = tf.math.unsorted_segment_sum(is_unknown, ids.value_rowids(), tf.size(values)) > 0
    base_letters = tf.where(is_word, tf.strings.regex_replace(values, _SAME_SPELLING, ""), values)
    may_change = matches(values, rf"\p{{Zs}}|{_FULL_WIDTH_PUNCTUATION}")
    is_unspellable = has_unknown | (~round_trips(base_letters, tokenizer) & ~may_change)

    # A vocabulary may have a few letters of a script that its model does not know.
    is_non_latin = contains(values, r"\pL") & ~contains(values, r"\p{Latin}")
    script_is_unknown = 2 * parts.sum(is_non_latin & is_unspellable) > parts.sum(is_non_latin)
    is_unspellable |= is_non_latin & tf.gather(script_is_unknown, units.rows)

    touches_previous = matches(previous(units.values, ""), f".*[^{SPACES}]") & ~parts.is_first
    ends_word = matches(values, r"\p{So}") & touches_previous  # as in Acme™
    marks = tf.where(is_word | (matches(values, r"\pS") & ~ends_word), WORD, POINT)
    return units._replace(marks=tf.where(is_unspellable, marks, units.marks)), is_unspellable
