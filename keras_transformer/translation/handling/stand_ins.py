"""Stand-ins such as X1, which the model reads and writes in place of spans."""

import tensorflow as tf

from keras_transformer.support import printf
from keras_transformer.support.tensors import with_rows
from keras_transformer.translation.handling.spans import (
    BRACES,
    CLOSE,
    DIRECTIVE,
    MARK,
    OPEN,
    POINT,
    SIGILS,
    STAND_IN,
    TAG,
    WORD,
    Spans,
)
from keras_transformer.translation.handling.strings import contains, cut, following, indexes, matches, previous, split
from keras_transformer.translation.handling.words import SPACES, STOPS, UNSPACED

_UNNUMBERED = rf"{printf.UNNUMBERED}|\{{(?:[:!][^{{}}]*)?\}}"

# Patterns over one letter for each unit. W is a span with a stand-in, B one that is a plain placeholder, and U one that
# the model cannot spell. q is a point that may end a sentence, and e any other. The rest is prose:
_PROSE = {"g": f"[{SIGILS}]", "a": r"[a-z]\w?", "d": r"\d+", "p": "[-/:.]", "s": " ", ",": "[,;]"}
_NUMBER = "d(?:[p,]d)*"
_ITEM = f"g*(?:[ad]?B[ad]?|W|(?:{_NUMBER}|e+)?U(?:{_NUMBER}|e+)?)g*"
_GLUED = f"(?:{_ITEM})(?:[pqe]*(?:{_ITEM}))*"
_RUN = f"{_GLUED}(?:(?:s?,s?|s){_GLUED}){{2,}}|U+(?:sU+)+|{_GLUED}|[qe]+"


def in_runs(units: Spans, lost: tf.Tensor) -> Spans:
    """Spans that belong together become one: `${a}/{b}`, `₹2,500`, a foreign phrase, or a list of three or more."""
    kinds = tf.fill(tf.shape(units.values), "x")
    for kind, pattern in _PROSE.items():
        kinds = tf.where(matches(units.values, pattern), kind, kinds)
    is_plain = matches(units.values, rf"\{{+ ?\w.*|{DIRECTIVE}")  # not {% if %} or {{/if}}, which words follow at once
    kinds = tf.where(units.marks == WORD, tf.where(lost, "U", tf.where(is_plain, "B", "W")), kinds)
    kinds = tf.where(
        (units.marks == POINT) & (kinds != "g"), tf.where(matches(units.values, f"[{STOPS}{SPACES}]+"), "q", "e"), kinds
    )
    runs = cut(units.parts.join(kinds), _RUN)

    owners = tf.repeat(tf.range(tf.size(runs.values)), tf.strings.length(runs.values))  # [units]
    in_run, marks = tf.gather(runs.is_odd, owners), tf.where(matches(runs.values, "[qe]+"), POINT, WORD)
    units = units._replace(marks=tf.where(in_run, tf.gather(marks, owners), units.marks))
    return _with_pairs_as_tags(units.merged(~in_run | (owners != previous(owners, -1))))


def _with_pairs_as_tags(units: Spans) -> Spans:
    """Two placeholders that hug some words, as in `{0}here{1}`, must stay around their translation."""
    is_word = ~units.is_span & contains(units.values, rf"^[^\PL{UNSPACED}]")
    is_placeholder = (units.marks == WORD) & matches(units.values, r"\{[^:!}].*\}|%\d+\$[s@]|<%.*%>")
    after_word, before_word = previous(is_word, False), following(is_word, False)
    places = indexes(units.is_span)
    opens, closes, rows = (
        tf.gather(each, places)
        for each in (is_placeholder & before_word & ~after_word, is_placeholder & after_word & ~before_word, units.rows)
    )
    starts = opens & following(closes, False) & (rows == following(rows, -1))
    marks = tf.where(starts, OPEN, tf.where(previous(starts, False), CLOSE, tf.gather(units.marks, places)))
    return units._replace(marks=with_rows(units.marks, places, marks))


def with_stand_ins(marked: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Each text with X1, X2 and so on for its WORD marks, and those stand-ins with a line break after each."""
    parts = cut(marked, WORD)
    is_word = parts.is_odd
    first = tf.gather(_first_number(parts.sum(is_word)), parts.rows)
    names = "X" + tf.strings.as_string(first + parts.count_before(is_word))
    tags = f"[{OPEN}{CLOSE}]*"
    before = tf.where(matches(previous(parts.values, ""), rf".*[\pL\pN_]{tags}|[{OPEN}{CLOSE}]+"), " ", "")
    after = tf.where(matches(following(parts.values, ""), rf"{tags}[\pL\pN_].*|"), " ", "")
    return (
        parts.join(tf.where(is_word, before + names + after, parts.values)),
        parts.join(tf.where(is_word, names + "\n", "")),
    )


def without_marks(marked: tf.Tensor) -> tf.Tensor:
    return tf.strings.regex_replace(tf.strings.regex_replace(marked, POINT, " "), MARK, "")


def without_invented(outputs: tf.Tensor, stood_for: tf.Tensor, sources: tf.Tensor) -> tf.Tensor:
    """`outputs` `[sentences, n]` without what would break their reader. The model saw no span, so it made these up.

    A per cent sign that is prose stays. Beside a printf directive it is doubled, unless the source has a bare one too.
    """
    directive = rf"(^|[^\d ]|(?:^|\D) )(?:{printf.DIRECTIVE})($|[^\pL\pN])"
    kept = tf.strings.regex_replace(outputs, directive, rf"\1{POINT}\2")
    kept = tf.strings.regex_replace(kept, rf" *(?:(?:{BRACES}|[{{}}]|{TAG}|{MARK}) *)+", " ")
    spans = split(stood_for)
    is_format = (spans.sum(contains(spans.values, DIRECTIVE)) > 0) & ~contains(sources, "%")
    return tf.where(is_format[:, None], tf.strings.regex_replace(kept, "%+", "%%"), kept)


def for_stand_ins(units: tf.Tensor, spans: tf.Tensor) -> tf.Tensor:
    """The units of one output, with each of its WORD `spans` once, where its stand-in first is."""
    parts, count = cut(units, STAND_IN), tf.size(spans)
    is_stand_in, first = parts.is_odd, _first_number(count)
    digits = tf.strings.substr(
        tf.where(is_stand_in, parts.values, "X0"), 1, tf.strings.length(tf.strings.as_string(first))
    )
    is_span = (tf.strings.to_number(digits, tf.int32) - first)[:, None] == tf.range(count)  # [parts, spans]
    is_span &= tf.cumsum(tf.cast(is_span, tf.int32)) == 1
    written = tf.strings.reduce_join(tf.where(is_span, spans, ""), axis=1)
    # Arguments fill unnumbered placeholders from left to right, so those keep their order.
    in_order = contains(tf.strings.regex_replace(spans, "%%", ""), _UNNUMBERED)
    slots = tf.where(tf.reduce_any(is_span & in_order, axis=1))
    written = tf.tensor_scatter_nd_update(written, slots, tf.boolean_mask(spans, in_order)[: tf.shape(slots)[0]])
    return parts.join(tf.where(is_stand_in, written, parts.values))


def _first_number(count: tf.Tensor) -> tf.Tensor:
    """A sentence's stand-ins are of one length, so that none begins another."""
    return tf.where(count < 10, 1, tf.where(count < 91, 10, 100))
