"""A sentence with too many spans is cut at them, and only what lies between is translated.

Forcing stand-ins into an output, and placing tags in it, cost far more than prose of the same size.
"""

import tensorflow as tf

from keras_transformer.translation.handling.sentences import Sentences
from keras_transformer.translation.handling.spans import CLOSE, MARK, WORD
from keras_transformer.translation.handling.strings import (
    CUT,
    Parts,
    cut,
    indexes,
    previous,
    select,
    split,
    update_rows,
)
from keras_transformer.translation.handling.words import SPACES

FREE_STAND_INS, BYTES_PER_STAND_IN = 12, 48  # a sentence may have so many, and one more for so many bytes
RUN_SPANS, RUN_BYTES = 9, 40  # so many spans in a row need so many bytes of prose between them


def cut_at_crowded_spans(sentences: Sentences, is_verbatim: tf.Tensor) -> Sentences:
    """The texts have marks for their spans. `is_verbatim` tells for each mark whether its span comes back unchanged."""
    parts = cut(sentences.texts, MARK)
    is_cut_at = update_rows(parts.is_odd, lambda places: is_verbatim, parts.is_odd) & _is_crowded(parts)

    def in_fragments() -> Sentences:
        marked = parts.join(tf.where(is_cut_at, CUT + parts.values + CUT, parts.values))
        pieces = split(marked)  # prose and marks by turns
        return _with_marks_as_gaps(pieces, sentences)

    return tf.cond(tf.reduce_any(is_cut_at), in_fragments, lambda: sentences)


def _is_crowded(parts: Parts) -> tf.Tensor:
    """For each part, whether it is in a sentence with too many stand-ins, or in a run of spans with little prose."""
    prose_bytes = tf.where(parts.is_odd, 0, tf.strings.length(parts.values))
    allowed = FREE_STAND_INS + parts.sum(prose_bytes) // BYTES_PER_STAND_IN
    has_too_many = parts.sum(parts.values == WORD) > allowed

    places = indexes(parts.is_odd & (parts.values != CLOSE))  # a pair of tags counts once
    firsts, lasts = places[: 1 - RUN_SPANS], places[RUN_SPANS - 1 :]  # of each run
    prose_so_far = tf.cumsum(prose_bytes)
    is_dense = tf.gather(prose_so_far, lasts) - tf.gather(prose_so_far, firsts) < RUN_BYTES
    in_one_sentence = tf.gather(parts.rows, firsts) == tf.gather(parts.rows, lasts)
    firsts, lasts = select(is_dense & in_one_sentence, firsts, lasts)
    numbers = tf.range(tf.size(parts.values))
    runs_begun, runs_ended = tf.searchsorted(firsts, numbers, side="right"), tf.searchsorted(lasts, numbers)
    return (runs_begun > runs_ended) | tf.gather(has_too_many, parts.rows)


def _with_marks_as_gaps(pieces: Parts, sentences: Sentences) -> Sentences:
    """Each piece of prose becomes a sentence. The mark before it, and the spaces around that, are its gap."""
    leading_spaces = tf.strings.regex_replace(pieces.values, f"(?s)^([{SPACES}]*).*", r"\1")
    rest = tf.strings.regex_replace(pieces.values, f"^[{SPACES}]+", "")
    trailing_spaces = tf.strings.regex_replace(rest, f"(?s)^.*[^{SPACES}]", "")
    prose = tf.strings.regex_replace(rest, f"[{SPACES}]+$", "")
    around_mark = previous(previous(trailing_spaces, ""), "") + previous(pieces.values, "") + leading_spaces
    gaps = tf.where(pieces.is_first, tf.gather(sentences.gaps, pieces.rows) + leading_spaces, around_mark)
    return Sentences(*select(~pieces.is_odd, gaps, prose, tf.gather(sentences.rows, pieces.rows)))
