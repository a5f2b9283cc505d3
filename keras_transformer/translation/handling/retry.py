"""How a sentence is put to the model again, after a check has flagged its translation."""

import tensorflow as tf

from keras_transformer.translation.handling import casing, checks, sentences
from keras_transformer.translation.handling.sentences import Sentences
from keras_transformer.translation.handling.strings import cut, matches

RETRIED_FLAGS = ("unknown", "numbers", "omitted", "untranslated", "repeated", "cut")
# A far less likely candidate has faults that no check sees. So its log-probability may be lower by about 1 for each
# word of the source, up to this.
MAX_SCORE_DROP = 4.0
_OUTER_PUNCTUATION = r"""(?s)^(["“„«]*)(.*?)([.!:"”“»]*)$"""  # the groups: before the words, the words, after them


def count_faults(flags: tf.Tensor) -> tf.Tensor:
    """`unsure` is none, as a second search only finds less likely outputs."""
    return tf.math.count_nonzero(flags & ~checks.flag_mask("unsure"), axis=-1, dtype=tf.int32)


def is_worthwhile(sources: tf.Tensor, flags: tf.Tensor) -> tf.Tensor:
    """Only for prose. Rows of digits or of single letters cost the most to search, and gain nothing by it."""
    words = tf.strings.regex_replace(sources, r"(\pL{2,}|X\d+)|(?s:.)", r"\1")
    is_prose = 2 * tf.strings.length(words) > tf.strings.length(sources)
    return is_prose & checks.has_any(flags, *RETRIED_FLAGS)


def rephrased(sources: tf.Tensor, flags: tf.Tensor) -> tuple[Sentences, tf.Tensor]:
    """What to translate in place of each source, and by how much its score may drop.

    A sentence that the model shortened or looped on is cut in two. One that it copied, as it would a title, loses its
    quotation marks, its stop and its first capital.
    """
    bare = tf.strings.regex_replace(sources, _OUTER_PUNCTUATION, r"\2")
    bare = tf.where(matches(bare, r"\p{Lu}\p{Ll}+ \p{Ll}.*"), casing.uncapitalized(bare), bare)
    texts = tf.where(checks.has_any(flags, "untranslated"), bare, sources)

    is_halved = checks.has_any(flags, "omitted", "repeated", "cut")
    parts = sentences.halves(tf.where(is_halved, texts, ""))
    parts = parts._replace(texts=tf.where(tf.gather(is_halved, parts.rows), parts.texts, tf.gather(texts, parts.rows)))

    words = cut(sources, r"\pL+")
    word_counts = tf.cast(words.sum(words.is_odd), tf.float32)
    score_drop = tf.minimum(word_counts - 0.5, MAX_SCORE_DROP)
    return parts, tf.where(is_halved, float("inf"), score_drop)


def completed(outputs: tf.Tensor, sources: tf.Tensor, flags: tf.Tensor) -> tf.Tensor:
    """`outputs` `[sentences, n]` with what `rephrased` took from their sources."""
    before = tf.strings.regex_replace(sources, _OUTER_PUNCTUATION, r"\1")[:, None]
    after = tf.strings.regex_replace(sources, _OUTER_PUNCTUATION, r"\3")[:, None]
    bare = tf.strings.regex_replace(outputs, _OUTER_PUNCTUATION, r"\2")
    had_capital = matches(sources, r"\PL*\p{Lu}.*")[:, None]
    cased = tf.where(had_capital, casing.capitalized(bare), bare)
    return tf.where(checks.has_any(flags, "untranslated")[:, None], before + cased + after, outputs)
