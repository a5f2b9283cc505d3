"""A keyboard accelerator, as in `E&xit` or `_Open`. The model reads the whole word, and one marker comes back."""

import tensorflow as tf

from keras_transformer.data.tokenizer.tokenizer import Tokenizer
from keras_transformer.translation.handling.spans import Spans
from keras_transformer.translation.handling.strings import contains, cut_before, matches, previous
from keras_transformer.translation.handling.unspellable import survive

_REST = r"[\pL'’-]*"
_SURE = (
    rf"&\pL{_REST}|\pL{_REST}(?:&\p{{Ll}}|-[&_]\pL){_REST}"  # not AT&T
    r"|_\p{Lu}\p{Ll}*(?:[-'’]\pL+)*|_\p{Lu}{2,4}"
)
# "Re_name", "Zoom _in" and "Save a_s". In a sentence, these are identifiers.
_IN_A_LABEL = r"\p{Lu}[\p{Ll}'’-]*_\p{Ll}+|\p{Ll}?_\p{Ll}+|\p{Ll}+_\p{Ll}"


def take_out(tokens: Spans, texts: tf.Tensor, tokenizer: Tokenizer) -> tuple[Spans, tf.Tensor]:
    """The tokens with no accelerator, and for each text its marker and letter. A text with several has none."""
    is_label = tf.gather(matches(texts, r"\p{Lu}\S*(?: \S+){0,7}") & ~matches(texts, r".*[^.]\."), tokens.rows)
    marked = matches(tokens.values, _SURE) | (is_label & matches(tokens.values, _IN_A_LABEL))
    whole = tf.strings.regex_replace(tf.where(marked, tokens.values, ""), "[&_]", "")
    marked &= tf.gather(tokens.parts.sum(marked) == 1, tokens.rows) & survive(whole, tokenizer)
    keys = tf.strings.regex_replace(tf.where(marked, tokens.values, ""), r"^[^&_]*([&_]\pL).*", r"\1")
    values, marks = tf.where(marked, whole, tokens.values), tf.where(marked, "", tokens.marks)
    return Spans(values, tokens.rows, marks, values), tokens.parts.join(keys)


def put_back(units: tf.Tensor, is_prose: tf.Tensor, key: tf.Tensor) -> tf.Tensor:
    """One output's units with the marker before the same letter if there is one, and at a word's start if possible."""
    marker, letter = tf.strings.substr(key, 0, 1), tf.strings.lower(tf.strings.substr(key, 1, 4), "utf-8")
    letters = cut_before(units, "(?s).")
    usable = contains(letters.values, r"[\p{Lu}\p{Ll}]") & tf.gather(is_prose, letters.rows)
    same, starts = tf.strings.lower(letters.values, "utf-8") == letter, previous(letters.is_first, False)
    merit = tf.where(usable, 1 + 2 * tf.cast(same, tf.int32) + tf.cast(starts, tf.int32), 0)
    chosen = usable & (tf.range(tf.size(merit)) == tf.argmax(merit, output_type=tf.int32))
    marked = letters.join(tf.where(chosen, marker, "") + letters.values)
    # Scripts without case name the key in brackets.
    is_last = tf.range(tf.size(units)) == tf.size(units) - 1
    return marked + tf.where(is_last & ~tf.reduce_any(usable), "(" + tf.strings.upper(key, "utf-8") + ")", "")
