"""Spans that belong together become one, so that nothing can part them or change their order.

Each unit of a text is written as one letter that tells its kind, and patterns over those letters find the runs.
"""

import tensorflow as tf

from keras_transformer.support.tensors import with_rows
from keras_transformer.translation.handling.spans import (
    CLOSE,
    DIRECTIVE,
    ESCAPED_TAG,
    OPEN,
    POINT,
    SIGILS,
    WORD,
    Spans,
)
from keras_transformer.translation.handling.strings import contains, cut, following, indexes, matches, previous
from keras_transformer.translation.handling.words import SPACES, STOPS, UNSPACED

# Compounds. W is a span with a stand-in, B one that is a plain placeholder, and U one that the model cannot spell.
# q is a point that may end a sentence, and e any other. The rest is prose:
_PROSE_KINDS = {"g": f"[{SIGILS}]", "a": r"[a-z]\w?", "d": r"\d+", "p": "[-/:.]", "s": " ", ",": "[,;]"}
_NUMBER = "d(?:[p,]d)*"
_ITEM = f"g*(?:[ad]?B[ad]?|W|(?:{_NUMBER}|e+)?U(?:{_NUMBER}|e+)?)g*"
_COMPOUND = f"(?:{_ITEM})(?:[pqe]*(?:{_ITEM}))*"
_COMPOUND_RUN = f"{_COMPOUND}(?:(?:s?,s?|s){_COMPOUND}){{2,}}|U+(?:sU+)+|{_COMPOUND}|[qe]+"

# Neighbours. W has a stand-in, P is a point, O and C are tags that open and close, and s is space.
_POINT = "P"
for _ in range(3):  # a pair of tags that holds only points is one too, three deep
    _POINT = f"(?:P|O(?:s|{_POINT})*C)"
# A stand-in takes no pair of tags along, as the model may move it into another pair.
_NEIGHBOUR_RUN = f"(?:Ps*)*W(?:s*[WP])*|{_POINT}(?:s*{_POINT})*"


def merge_runs(units: Spans, is_unspellable: tf.Tensor) -> Spans:
    return _with_pairs_as_tags(_merge_neighbours(_merge_compounds(units, is_unspellable)))


def _merge_compounds(units: Spans, is_unspellable: tf.Tensor) -> Spans:
    """Such as `${a}/{b}`, `₹2,500`, a foreign phrase, or a list of three or more."""
    kinds = tf.fill(tf.shape(units.values), "x")
    for kind, pattern in _PROSE_KINDS.items():
        kinds = tf.where(matches(units.values, pattern), kind, kinds)
    is_plain = matches(units.values, rf"\{{+ ?\w.*|{DIRECTIVE}")  # not {% if %} or {{/if}}, which words follow at once
    word_kinds = tf.where(is_unspellable, "U", tf.where(is_plain, "B", "W"))
    point_kinds = tf.where(matches(units.values, f"[{STOPS}{SPACES}]+"), "q", "e")
    kinds = tf.where((units.marks == POINT) & (kinds != "g"), point_kinds, kinds)
    kinds = tf.where(units.marks == WORD, word_kinds, kinds)

    runs = cut(units.parts.join(kinds), _COMPOUND_RUN)
    marks = tf.where(matches(runs.values, "[qe]+"), POINT, WORD)
    return _merged(units, runs.values, runs.is_odd, marks)


def _merge_neighbours(units: Spans) -> Spans:
    """Spans with only spaces between them, such as `🇩🇪 ➡️ 🇫🇷`, `{name} 😊` or `<a><img></a> <a><img></a>`."""
    kinds = tf.fill(tf.shape(units.values), "x")
    for mark, kind in ((WORD, "W"), (POINT, "P"), (OPEN, "O"), (CLOSE, "C")):
        kinds = tf.where(units.marks == mark, kind, kinds)
    # What the model cannot spell may be a point too, but punctuation belongs to the prose around it.
    kinds = tf.where((kinds == "P") & matches(units.values, rf"[\pP{SPACES}]+"), "x", kinds)
    kinds = tf.where(matches(units.values, r"\p{Zs}{1,2}"), "s", kinds)

    runs = cut(units.parts.join(kinds), _NEIGHBOUR_RUN)
    # Two stand-ins stay two words, as in "On {date} {name} wrote". Their order is kept when they are put back.
    is_merged = runs.is_odd & (runs.values != "WsW")
    marks = tf.where(contains(runs.values, "W"), WORD, POINT)
    return _merged(units, runs.values, is_merged, marks)


def _merged(units: Spans, runs: tf.Tensor, is_merged: tf.Tensor, marks: tf.Tensor) -> Spans:
    """`runs` has one letter for each unit. Those that are merged become one span each, with their mark."""
    run_of_unit = tf.repeat(tf.range(tf.size(runs)), tf.strings.length(runs))
    in_merged_run = tf.gather(is_merged, run_of_unit)
    starts_run = run_of_unit != previous(run_of_unit, -1)
    units = units._replace(marks=tf.where(in_merged_run, tf.gather(marks, run_of_unit), units.marks))
    return units.merged(starts_run | ~in_merged_run)


def _with_pairs_as_tags(units: Spans) -> Spans:
    """Two placeholders that touch some words, as in `{0}here{1}`, must stay around their translation."""
    is_word = ~units.is_span & contains(units.values, rf"^[^\PL{UNSPACED}]")
    after_word, before_word = previous(is_word, False), following(is_word, False)
    is_placeholder = (units.marks == WORD) & matches(units.values, rf"\{{[^:!}}].*\}}|%\d+\$[s@]|<%.*%>|{ESCAPED_TAG}")

    places = indexes(units.is_span)
    could_open = tf.gather(is_placeholder & before_word & ~after_word, places)
    could_close = tf.gather(is_placeholder & after_word & ~before_word, places)
    rows = tf.gather(units.rows, places)
    opens = could_open & following(could_close, False) & (rows == following(rows, -1))
    closes = previous(opens, False)
    marks = tf.where(opens, OPEN, tf.where(closes, CLOSE, tf.gather(units.marks, places)))
    return units._replace(marks=with_rows(units.marks, places, marks))
