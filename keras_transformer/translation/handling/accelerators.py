"""A keyboard accelerator, as in `E&xit` or `_Open`. The model reads the whole word, and one marker comes back."""

import tensorflow as tf

from keras_transformer.data.tokenizer.tokenizer import Tokenizer
from keras_transformer.translation.handling.spans import Spans
from keras_transformer.translation.handling.strings import contains, cut_before, matches, previous
from keras_transformer.translation.handling.unspellable import round_trips

_REST = r"[\pL'’-]*"
_IN_ANY_TEXT = (
    rf"&\pL{_REST}|\pL{_REST}(?:&\p{{Ll}}|-[&_]\pL){_REST}"  # not AT&T
    r"|_\p{Lu}\p{Ll}*(?:[-'’]\pL+)*|_\p{Lu}{2,4}"
)
# "Re_name", "Zoom _in" and "Save a_s". In a sentence, these are identifiers.
_IN_A_LABEL = r"\p{Lu}[\p{Ll}'’-]*_\p{Ll}+|\p{Ll}?_\p{Ll}+|\p{Ll}+_\p{Ll}"


def take_out(tokens: Spans, texts: tf.Tensor, tokenizer: Tokenizer) -> tuple[Spans, tf.Tensor]:
    """The tokens with no accelerator, and for each text its marker and letter. A text with several has none."""
    is_label = matches(texts, r"\p{Lu}\S*(?: \S+){0,7}") & ~matches(texts, r".*[^.]\.")
    in_label = tf.gather(is_label, tokens.rows)
    has_marker = matches(tokens.values, _IN_ANY_TEXT) | (in_label & matches(tokens.values, _IN_A_LABEL))
    words = tf.strings.regex_replace(tf.where(has_marker, tokens.values, ""), "[&_]", "")
    is_only_one = tf.gather(tokens.parts.sum(has_marker) == 1, tokens.rows)
    is_taken = has_marker & is_only_one & round_trips(words, tokenizer)

    keys = tf.strings.regex_replace(tf.where(is_taken, tokens.values, ""), r"^[^&_]*([&_]\pL).*", r"\1")
    values = tf.where(is_taken, words, tokens.values)
    marks = tf.where(is_taken, "", tokens.marks)
    return Spans(values, tokens.rows, marks, targets=values), tokens.parts.join(keys)


def put_back(units: tf.Tensor, is_prose: tf.Tensor, key: tf.Tensor) -> tf.Tensor:
    """One output's units with the marker before the same letter if there is one, and at a word's start if possible."""
    marker = tf.strings.substr(key, 0, 1)
    key_letter = tf.strings.lower(tf.strings.substr(key, 1, 4), "utf-8")
    letters = cut_before(units, "(?s).")
    is_usable = contains(letters.values, r"[\p{Lu}\p{Ll}]") & tf.gather(is_prose, letters.rows)
    is_same = tf.strings.lower(letters.values, "utf-8") == key_letter
    starts_word = previous(letters.is_first, False)  # each unit's first part is empty
    priority = tf.where(is_usable, 1 + 2 * tf.cast(is_same, tf.int32) + tf.cast(starts_word, tf.int32), 0)
    is_best = tf.range(tf.size(priority)) == tf.argmax(priority, output_type=tf.int32)
    marked = letters.join(tf.where(is_usable & is_best, marker, "") + letters.values)

    # Scripts without case name the key in brackets.
    is_last = tf.range(tf.size(units)) == tf.size(units) - 1
    in_brackets = "(" + tf.strings.upper(key, "utf-8") + ")"
    return marked + tf.where(is_last & ~tf.reduce_any(is_usable), in_brackets, "")
