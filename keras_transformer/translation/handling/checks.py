"""Checks of the model's output. Each that objects raises a flag."""

import tensorflow as tf

from keras_transformer.data.tokenizer.tokenizer import Tokenizer
from keras_transformer.data.tokenizer.vocabulary import UNKNOWN_SIGN
from keras_transformer.decoding import Decoded
from keras_transformer.decoding.step import NO_SCORE
from keras_transformer.translation.handling import numbers
from keras_transformer.translation.handling.spans import STAND_IN
from keras_transformer.translation.handling.strings import among, contains, cut, matches, previous, update_rows
from keras_transformer.translation.handling.words import UNSPACED

FLAGS = ("unknown", "numbers", "omitted", "untranslated", "repeated", "cut", "unsure")
SHORT = 0.9  # an output with less than this share of its source's words and bytes may have left something out
DOUBT_ALLOWED = 1.0  # in log-probability for any output, so that one rare word does not make a short one unsure


def only(*names: str) -> tf.Tensor:
    """A mask over the last axis of flags."""
    return tf.constant([name in names for name in FLAGS])


def as_names(flags: tf.Tensor) -> tf.Tensor:
    """From `[..., flags]` to their names, joined by commas."""
    names = tf.strings.reduce_join(tf.where(flags, [f",{name}" for name in FLAGS], ""), axis=-1)
    return tf.strings.regex_replace(names, "^,", "")


def sureness(scores: tf.Tensor, lengths: tf.Tensor) -> tf.Tensor:
    """What `unsure_below` is compared with: about the mean log-probability of an output's pieces."""
    return (scores + DOUBT_ALLOWED) / tf.maximum(lengths, 1.0)


def objections(
    tokenizer: Tokenizer, unsure_below: float, sources: tf.Tensor, outputs: tf.Tensor, decoded: Decoded
) -> tf.Tensor:
    """`[sentences, n, flags]`, for what the model read and what it wrote, `[sentences, n]`.

    `omitted` is only a suspicion here, from the lengths. The model's attention must confirm it.
    """
    shape = tf.shape(outputs)
    source_repeats = tf.repeat(_repeated_trigrams(tokenizer.tokenize(sources).to_tensor()), shape[1])
    sources, outputs = tf.repeat(sources, shape[1]), tf.reshape(outputs, [-1])
    scores, finished = tf.reshape(decoded.scores, [-1]), tf.reshape(decoded.finished, [-1])
    lengths = tf.cast(tf.reshape(decoded.lengths, [-1]), tf.float32)
    repeats = _repeated_trigrams(tf.reshape(decoded.ids, [tf.size(outputs), tf.shape(decoded.ids)[2]]))

    found = {
        "unknown": contains(outputs, UNKNOWN_SIGN) & ~contains(sources, UNKNOWN_SIGN),
        "numbers": update_rows(
            contains(sources + outputs, numbers.MAY_HOLD_NUMBERS),
            lambda rows: numbers.differ(tf.gather(sources, rows), tf.gather(outputs, rows)),
            tf.zeros_like(finished),
        ),
        "omitted": finished & tf.reduce_all(_sizes(outputs) < SHORT * _sizes(sources), axis=0),
        "untranslated": _are_copies(sources, outputs),
        "repeated": (repeats > 2 * source_repeats + tf.maximum(4.0, lengths / 4)) | _stutters(sources, outputs),
        "cut": ~finished,
        "unsure": sureness(scores, lengths) < unsure_below,
    }
    flags = tf.stack([found[name] for name in FLAGS], axis=1) & ((scores > NO_SCORE) & (sources != ""))[:, None]
    return tf.reshape(flags, [shape[0], shape[1], len(FLAGS)])


def _sizes(texts: tf.Tensor) -> tf.Tensor:
    """`[2, texts]`: words and bytes. Languages differ in each, but seldom is one shorter than another in both."""
    words = cut(texts, rf"[{UNSPACED}]|[^{UNSPACED}\s]+")
    return tf.cast([words.sum(words.is_odd), tf.strings.length(texts)], tf.float32)


def _are_copies(sources: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
    """With the same letters, or with nearly all of the source's words in lower case, which are no names."""
    both = tf.strings.regex_replace(tf.stack([sources, outputs]), rf"{STAND_IN}|[^\pL-]", "")
    letters = tf.strings.lower(both, "utf-8")
    words = cut(sources, r"\pL+")
    is_common = matches(words.values, r"\p{Ll}+")
    common, kept = words.sum(is_common), words.sum(is_common & among(words, cut(outputs, r"\pL+")))
    nearly = (common >= 5) & (4 * kept >= 3 * common) & (tf.strings.length(outputs) < 2 * tf.strings.length(sources))
    return nearly | ((letters[0] == letters[1]) & contains(letters[0], r"\pL"))


def _repeated_trigrams(ids: tf.Tensor) -> tf.Tensor:
    """For each row of padded ids, how many runs of three pieces have stood earlier in it."""
    ids = tf.cast(tf.pad(ids, [[0, 0], [0, 2]]), tf.int64)
    places = tf.cast(tf.where(ids[:, 2:] != 0), tf.int32)
    trigrams = tf.gather_nd((ids[:, :-2] * 1_000_003 + ids[:, 1:-1]) * 1_000_003 + ids[:, 2:], places)
    kinds, order = (
        tf.unique(trigrams % 2**42 * 2**20 + tf.cast(places[:, 0], tf.int64)).idx,
        tf.range(tf.size(trigrams)),
    )
    is_repeat = tf.gather(tf.math.unsorted_segment_min(order, kinds, tf.size(kinds)), kinds) < order
    return tf.math.unsorted_segment_sum(tf.cast(is_repeat, tf.float32), places[:, 0], tf.shape(ids)[0])


def _stutters(sources: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
    """Whether words stand twice in a row more than in the source. A short one may, as in "die die" and "nous nous"."""
    words = cut(tf.concat([sources, outputs], 0), r"\pL+")
    between = previous(words.values, "")
    twice = words.is_odd & (between == " ") & (words.values == previous(between, ""))
    weights = tf.where(matches(words.values, ".{5,}"), 3, 1)
    before, after = tf.split(words.sum(tf.where(twice, weights, 0)), 2)
    return after >= before + 3
