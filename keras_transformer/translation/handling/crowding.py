"""Where spans crowd out the prose. There, a text is cut at them, and only what lies between is translated.

Forcing stand-ins into an output, and placing tags in it, cost far more than prose of the same size.
"""

import tensorflow as tf

from keras_transformer.translation.handling.spans import BLOCK, CLOSE, WORD, Spans
from keras_transformer.translation.handling.strings import chosen, indexes

FREE_SPANS, BYTES_FOR_A_SPAN = 12, 48  # a text may have so many stand-ins, and one more for so many bytes
CROWD, LEAST_PROSE = 9, 40  # so many spans in a row need so many bytes of prose between them


def too_dense(found: Spans, texts: tf.Tensor) -> tf.Tensor:
    """For each part, whether it is a span to cut at. A pair of tags counts once."""
    counts = found.is_span & (found.marks != CLOSE) & (found.marks != BLOCK)
    overall = found.parts.sum(found.marks == WORD) > FREE_SPANS + tf.strings.length(texts) // BYTES_FOR_A_SPAN

    prose = tf.cumsum(tf.where(found.is_span, 0, tf.strings.length(found.values)))
    places = indexes(counts)
    first, last = places[: 1 - CROWD], places[CROWD - 1 :]
    in_one_text = tf.gather(found.rows, first) == tf.gather(found.rows, last)
    first, last = chosen(in_one_text & (tf.gather(prose, last) - tf.gather(prose, first) < LEAST_PROSE), first, last)
    parts = tf.range(tf.size(counts))
    in_a_crowd = tf.searchsorted(first, parts, side="right") > tf.searchsorted(last, parts)
    return (in_a_crowd | tf.gather(overall, found.rows)) & found.is_span & (found.values == found.targets)
