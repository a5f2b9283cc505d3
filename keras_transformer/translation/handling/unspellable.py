"""What a tokenizer cannot carry: words and signs that do not survive tokenizing and detokenizing."""

import tensorflow as tf

from keras_transformer.data.tokenizer.tokenizer import Tokenizer
from keras_transformer.support.special_ids import UNKNOWN
from keras_transformer.translation.handling.spans import POINT, WORD, Spans
from keras_transformer.translation.handling.strings import contains, matches, previous
from keras_transformer.translation.handling.words import SPACES, tidy

# Other ways to encode the same word: accents and Hangul's letters apart, and joiners.
_SAME_SPELLING = r"[\pM\x{1160}-\x{11FF}\x{200C}\x{200D}]"
_FULL_WIDTH_PUNCTUATION = "[！（），．：；？]"  # a model of Chinese or Japanese learnt it in its narrow form


def survive(texts: tf.Tensor, tokenizer: Tokenizer) -> tf.Tensor:
    return tokenizer.detokenize(tokenizer.tokenize(texts)) == texts


def with_lost_units(units: Spans, tokenizer: Tokenizer) -> tuple[Spans, tf.Tensor]:
    """A mark for each unit of prose that the model could not read as it is, and which those are.

    A word or a sign gets a stand-in. Punctuation, odd spaces and a sign that hangs on a word are put back by alignment.
    """
    values, parts = tidy(tf.where(units.is_span, "", units.values)), units.parts
    is_word = contains(values, r"[\pL\pN]")
    ids = tokenizer.tokenize(values)
    unknown = tf.math.unsorted_segment_sum(
        tf.cast(ids.values == UNKNOWN, tf.int32), ids.value_rowids(), tf.size(values)
    )
    bare = tf.where(is_word, tf.strings.regex_replace(values, _SAME_SPELLING, ""), values)
    changed = ~survive(bare, tokenizer) & ~matches(values, rf"\p{{Zs}}|{_FULL_WIDTH_PUNCTUATION}")
    lost = (unknown > 0) | changed

    # A vocabulary may have a few letters of a script that its model does not know.
    foreign = contains(values, r"\pL") & ~contains(values, r"\p{Latin}")
    lost |= foreign & tf.gather(2 * parts.sum(foreign & lost) > parts.sum(foreign), units.rows)

    hangs = matches(values, r"\p{So}") & matches(previous(units.values, ""), f".*[^{SPACES}]") & ~parts.is_first
    marks = tf.where(is_word | (matches(values, r"\pS") & ~hangs), WORD, POINT)
    return units._replace(marks=tf.where(lost, marks, units.marks)), lost
