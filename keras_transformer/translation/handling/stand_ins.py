"""Stand-ins such as X1, which the model reads and writes in place of spans."""

from typing import NamedTuple

import tensorflow as tf

from keras_transformer.support import printf
from keras_transformer.translation.handling.spans import (
    BRACES,
    CLOSE,
    DIRECTIVE,
    MARK,
    OPEN,
    POINT,
    STAND_IN,
    TAG,
    WORD,
)
from keras_transformer.translation.handling.strings import (
    contains,
    cut,
    following,
    indexes,
    matches,
    previous,
    running_count,
    split,
)
from keras_transformer.translation.handling.words import CLOSING_PUNCTUATION

_UNNUMBERED = rf"{printf.UNNUMBERED}|\{{(?:[:!][^{{}}]*)?\}}"
_TAGS = f"[{OPEN}{CLOSE}]*"


class WithStandIns(NamedTuple):
    marked: tf.Tensor  # each text with X1, X2 and so on for its WORD marks, and with its other marks
    names: tf.Tensor  # its stand-ins. Those that stand side by side share a line, and a line break ends each line


def with_stand_ins(marked: tf.Tensor) -> WithStandIns:
    parts = cut(marked, WORD)
    is_word, left, right = parts.is_odd, previous(parts.values, ""), following(parts.values, "")
    first_number = tf.gather(_first_number(parts.sum(is_word)), parts.rows)
    names = "X" + tf.strings.as_string(first_number + parts.count_before(is_word))

    # A stand-in must be a word of its own.
    space_before = tf.where(matches(left, rf".*[\pL\pN_]{_TAGS}|[{OPEN}{CLOSE}]+"), " ", "")
    space_after = tf.where(matches(right, rf"{_TAGS}[\pL\pN_].*|"), " ", "")
    has_neighbour = matches(right, f"[ {OPEN}{CLOSE}{POINT}]*") & following(following(is_word, False), False)
    return WithStandIns(
        parts.join(tf.where(is_word, space_before + names + space_after, parts.values)),
        parts.join(tf.where(is_word, names + tf.where(has_neighbour, " ", "\n"), "")),
    )


def without_marks(marked: tf.Tensor) -> tf.Tensor:
    """What the model reads. A point leaves a space, but none before punctuation."""
    marked = tf.strings.regex_replace(marked, f" *{POINT}({MARK}*[{CLOSING_PUNCTUATION}])", r"\1")
    marked = tf.strings.regex_replace(marked, POINT, " ")
    return tf.strings.regex_replace(marked, MARK, "")


def only_stand_ins(outputs: tf.Tensor) -> tf.Tensor:
    """Each output's stand-ins in their order, with a space before each."""
    joined = tf.strings.regex_replace(outputs, f"({STAND_IN})|(?s:.)", r"\1")
    return tf.strings.regex_replace(joined, "X", " X")


def without_invented(outputs: tf.Tensor, protected: tf.Tensor, sources: tf.Tensor) -> tf.Tensor:
    """`outputs` `[sentences, n]` without what would break their reader. The model saw no span, so it made these up.

    A per cent sign that is prose stays. Beside a printf directive it is doubled, unless the source has a bare one too.
    """
    directive = rf"(^|[^\d ]|(?:^|\D) )(?:{printf.DIRECTIVE})($|[^\pL\pN])"
    kept = tf.strings.regex_replace(outputs, directive, rf"\1{POINT}\2")
    kept = tf.strings.regex_replace(kept, rf" *(?:(?:{BRACES}|[{{}}]|{TAG}|{MARK}) *)+", " ")
    spans = split(protected)
    has_directive = spans.sum(contains(spans.values, DIRECTIVE)) > 0
    doubles_per_cent = has_directive & ~contains(sources, "%")
    return tf.where(doubles_per_cent[:, None], tf.strings.regex_replace(kept, "%+", "%%"), kept)


def with_spans_back(units: tf.Tensor, spans: tf.Tensor, names: tf.Tensor) -> tf.Tensor:
    """The units of one output, with each of its WORD `spans` once, where its stand-in first is."""
    parts, span_count = cut(units, STAND_IN), tf.size(spans)
    part_count, first_number = tf.size(parts.values), _first_number(span_count)
    digit_count = tf.strings.length(tf.strings.as_string(first_number))
    digits = tf.strings.substr(tf.where(parts.is_odd, parts.values, "X0"), 1, digit_count)
    stands_for = (tf.strings.to_number(digits, tf.int32) - first_number) == tf.range(span_count)[:, None]
    # For each span, the part that it replaces. One past the last, if its stand-in is missing.
    places = tf.reduce_min(tf.where(stands_for, tf.range(part_count), part_count), axis=1)

    # Spans that stood side by side keep their order.
    separators = tf.strings.bytes_split(tf.strings.regex_replace(names, STAND_IN, ""))  # [spans]
    groups = running_count(previous(separators, "\n") == "\n")
    places = tf.gather(places, tf.argsort(groups * (part_count + 1) + places))

    # So do unnumbered placeholders, which a program fills from left to right.
    unnumbered = indexes(contains(tf.strings.regex_replace(spans, "%%", ""), _UNNUMBERED))
    places = tf.tensor_scatter_nd_update(places, unnumbered[:, None], tf.sort(tf.gather(places, unnumbered)))

    placed = tf.strings.unsorted_segment_join(spans, places, part_count + 1)[:-1]
    return parts.join(tf.where(parts.is_odd, placed, parts.values))


def _first_number(count: tf.Tensor) -> tf.Tensor:
    """A sentence's stand-ins are of one length, so that none begins another."""
    return tf.where(count < 10, 1, tf.where(count < 91, 10, 100))
