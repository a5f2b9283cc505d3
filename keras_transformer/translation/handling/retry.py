"""How a sentence is put to the model again, after a check has flagged its translation.

There are two remedies. A sentence that the model shortened or looped on is cut in two. One that it copied, as it would
a title, loses its quotation marks, its stop and its first capital. No other flag is retried: a second search for the
same source seldom mends a number, and only finds outputs that are less likely.
"""

import tensorflow as tf

from keras_transformer.translation.handling import casing, checks, sentences
from keras_transformer.translation.handling.strings import Parts, cut, matches, update_rows

# A far less likely candidate has faults that no check sees. So its log-probability may be lower by about 1 for each
# word of the source, up to this.
MAX_SCORE_DROP = 4.0
_OUTER_PUNCTUATION = r"""(?s)^(["“„«]*)(.*?)([.!:"”“»]*)$"""  # the groups: before the words, the words, after them


def count_faults(flags: tf.Tensor) -> tf.Tensor:
    return tf.math.count_nonzero(flags & ~checks.flag_mask("unsure"), axis=-1, dtype=tf.int32)


def needs_halving(sources: tf.Tensor, flags: tf.Tensor) -> tf.Tensor:
    """For each source and the flags of its best output.

    It must have a place to cut at. And if the model is unsure of the whole, it is so of the halves too.
    """

    def can_be_halved(rows: tf.Tensor) -> tf.Tensor:
        own = tf.gather(sources, rows)
        halves = sentences.halves(own)
        part_counts = Parts(halves.texts, halves.rows).sum(tf.ones_like(halves.rows))
        return (part_counts > 1) & _is_prose(own)

    is_flagged = checks.has_any(flags, "omitted", "repeated") & ~checks.has_any(flags, "unsure")
    return update_rows(is_flagged, can_be_halved, is_flagged)


def needs_rephrasing(sources: tf.Tensor, flags: tf.Tensor) -> tf.Tensor:
    is_flagged = checks.has_any(flags, "untranslated")
    return update_rows(is_flagged, lambda rows: _is_prose(tf.gather(sources, rows)), is_flagged)


def rephrased(sources: tf.Tensor) -> tf.Tensor:
    bare = tf.strings.regex_replace(sources, _OUTER_PUNCTUATION, r"\2")
    return tf.where(matches(bare, r"\p{Lu}\p{Ll}+ \p{Ll}.*"), casing.uncapitalized(bare), bare)


def completed(outputs: tf.Tensor, sources: tf.Tensor) -> tf.Tensor:
    """`outputs` `[sentences, n]` with what `rephrased` took from their sources."""
    before = tf.strings.regex_replace(sources, _OUTER_PUNCTUATION, r"\1")[:, None]
    after = tf.strings.regex_replace(sources, _OUTER_PUNCTUATION, r"\3")[:, None]
    bare = tf.strings.regex_replace(outputs, _OUTER_PUNCTUATION, r"\2")
    had_capital = matches(sources, r"\PL*\p{Lu}.*")[:, None]
    return before + tf.where(had_capital, casing.capitalized(bare), bare) + after


def allowed_score_drop(sources: tf.Tensor) -> tf.Tensor:
    words = cut(sources, r"\pL+")
    word_counts = tf.cast(words.sum(words.is_odd), tf.float32)
    return tf.minimum(word_counts - 0.5, MAX_SCORE_DROP)


def _is_prose(sources: tf.Tensor) -> tf.Tensor:
    """Rows of digits or of single letters cost the most to search, and gain nothing by it."""
    words = tf.strings.regex_replace(sources, r"(\pL{2,}|X\d+)|(?s:.)", r"\1")
    return 2 * tf.strings.length(words) > tf.strings.length(sources)
