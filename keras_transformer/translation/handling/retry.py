"""How a sentence is put to the model again, after a check has objected to its translation."""

import tensorflow as tf

from keras_transformer.translation.handling import casing, checks, sentences
from keras_transformer.translation.handling.sentences import Sentences
from keras_transformer.translation.handling.strings import cut, matches

# A far less likely candidate has faults that no check sees. So one may cost about 1 in log-probability for each word
# of the source, up to this.
LARGEST_SACRIFICE = 4.0
_DRESSED = r"""(?s)^(["“„«]*)(.*?)([.!:"”“»]*)$"""


def faults(flags: tf.Tensor) -> tf.Tensor:
    """How many there are. Doubt is none that searching again could mend."""
    return tf.math.count_nonzero(flags & ~checks.only("unsure"), axis=-1, dtype=tf.int32)


def is_worthwhile(sources: tf.Tensor, flags: tf.Tensor) -> tf.Tensor:
    """Only for prose. Rows of digits or of single letters cost the most to search, and gain nothing by it."""
    in_words = tf.strings.length(tf.strings.regex_replace(sources, r"(\pL{2,}|X\d+)|(?s:.)", r"\1"))
    return (faults(flags) > 0) & (2 * in_words > tf.strings.length(sources))


def rephrased(sources: tf.Tensor, flags: tf.Tensor) -> tuple[Sentences, tf.Tensor]:
    """What to translate in place of each source, and by how much its score may fall.

    A sentence that the model lost its way in is cut in two. One that it copied, as it would a title, loses its
    quotation marks, its stop and its first capital.
    """
    lost = tf.reduce_any(flags & checks.only("omitted", "repeated", "cut"), axis=1)
    bare = tf.strings.regex_replace(sources, _DRESSED, r"\2")
    bare = tf.where(matches(bare, r"\p{Lu}\p{Ll}+ \p{Ll}.*"), casing.uncapitalized(bare), bare)
    texts = tf.where(_was_copied(flags), bare, sources)
    parts = sentences.halves(tf.where(lost, texts, ""))
    parts = parts._replace(texts=tf.where(tf.gather(lost, parts.rows), parts.texts, tf.gather(texts, parts.rows)))
    words = cut(sources, r"\pL+")
    sacrifice = tf.minimum(tf.cast(words.sum(words.is_odd), tf.float32) - 0.5, LARGEST_SACRIFICE)
    return parts, tf.where(lost, float("inf"), sacrifice)


def completed(outputs: tf.Tensor, sources: tf.Tensor, flags: tf.Tensor) -> tf.Tensor:
    """`outputs` `[sentences, n]` with what `rephrased` took from their sources."""
    before, after = (tf.strings.regex_replace(sources, _DRESSED, group)[:, None] for group in (r"\1", r"\3"))
    bare = tf.strings.regex_replace(outputs, _DRESSED, r"\2")
    cased = tf.where(matches(sources, r"\PL*\p{Lu}.*")[:, None], casing.capitalized(bare), bare)
    return tf.where(_was_copied(flags)[:, None], before + cased + after, outputs)


def _was_copied(flags: tf.Tensor) -> tf.Tensor:
    return flags[:, checks.FLAGS.index("untranslated")]
