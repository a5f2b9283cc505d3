"""Checks of the model's output. Each that fails raises a flag."""

import tensorflow as tf

from keras_transformer.data.tokenizer.tokenizer import Tokenizer
from keras_transformer.data.tokenizer.vocabulary import UNKNOWN_SIGN
from keras_transformer.decoding import Decoded
from keras_transformer.decoding.step import NO_SCORE
from keras_transformer.support.special_ids import PAD
from keras_transformer.translation.handling import lengths, numbers
from keras_transformer.translation.handling.spans import STAND_IN
from keras_transformer.translation.handling.strings import Parts, contains, cut, is_in, matches, previous, update_rows

FLAGS = ("unknown", "numbers", "omitted", "untranslated", "repeated", "cut", "unsure", "truncated")
SCORE_ALLOWANCE = 1.0  # in log-probability for any output, so that one rare word does not make a short one unsure


def flag_mask(*names: str) -> tf.Tensor:
    """For the last axis of flags."""
    return tf.constant([name in names for name in FLAGS])


def has_any(flags: tf.Tensor, *names: str) -> tf.Tensor:
    """From `[..., flags]` to `[...]`."""
    return tf.reduce_any(flags & flag_mask(*names), axis=-1)


def with_flag(flags: tf.Tensor, name: str, rows: tf.Tensor) -> tf.Tensor:
    """`flags` `[texts, n, flags]`, with one more for every output of the texts where `rows` is true."""
    return flags | (rows[:, None, None] & flag_mask(name))


def as_names(flags: tf.Tensor) -> tf.Tensor:
    """From `[..., flags]` to their names, joined by commas."""
    names = tf.strings.reduce_join(tf.where(flags, [f",{name}" for name in FLAGS], ""), axis=-1)
    return tf.strings.regex_replace(names, "^,", "")


def sureness(scores: tf.Tensor, piece_counts: tf.Tensor) -> tf.Tensor:
    """What `unsure_below` is compared with: about the mean log-probability of an output's pieces."""
    return (scores + SCORE_ALLOWANCE) / tf.maximum(piece_counts, 1.0)


def flags_for(
    tokenizer: Tokenizer, unsure_below: float, sources: tf.Tensor, outputs: tf.Tensor, decoded: Decoded
) -> tf.Tensor:
    """`[sentences, n, flags]`, for what the model read and what it wrote, `[sentences, n]`.

    `omitted` is only a suspicion here, from the lengths. The model's attention must confirm it.
    """
    sentence_count, n = tf.unstack(tf.shape(outputs), 2)

    # From here on there is one row for each output.
    sources, outputs = tf.repeat(sources, n), tf.reshape(outputs, [-1])
    scores, finished = tf.reshape(decoded.scores, [-1]), tf.reshape(decoded.finished, [-1])
    piece_counts = tf.cast(tf.reshape(decoded.lengths, [-1]), tf.float32)
    ids = tf.reshape(decoded.ids, [tf.size(outputs), tf.shape(decoded.ids)[2]])

    source_words, output_words = cut(sources, r"\pL+"), cut(outputs, r"\pL+")
    doubles_words = _doubled_words(output_words) >= _doubled_words(source_words) + 3
    raised = {
        "unknown": contains(outputs, UNKNOWN_SIGN) & ~contains(sources, UNKNOWN_SIGN),
        "numbers": _numbers_differ(sources, outputs),
        "omitted": finished & lengths.too_short(sources, outputs),
        "untranslated": _have_same_letters(sources, outputs) | _keep_most_words(source_words, output_words),
        "repeated": _loop(tokenizer, sources, ids, piece_counts) | doubles_words,
        "cut": ~finished,
        "unsure": sureness(scores, piece_counts) < unsure_below,
        "truncated": tf.zeros_like(finished),  # the pipeline raises it, also without the checks
    }
    flags = tf.stack([raised[name] for name in FLAGS], axis=1)
    was_translated = (scores > NO_SCORE) & (sources != "")
    return tf.reshape(flags & was_translated[:, None], [sentence_count, n, len(FLAGS)])


def _numbers_differ(sources: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
    def of_rows(rows: tf.Tensor) -> tf.Tensor:
        return numbers.differ(tf.gather(sources, rows), tf.gather(outputs, rows))

    may_differ = contains(sources + outputs, numbers.MAY_HOLD_NUMBERS)
    return update_rows(may_differ, of_rows, tf.zeros_like(may_differ))


def _have_same_letters(sources: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
    def letters(texts: tf.Tensor) -> tf.Tensor:
        return tf.strings.lower(tf.strings.regex_replace(texts, rf"{STAND_IN}|[^\pL-]", ""), "utf-8")

    source_letters = letters(sources)
    return (source_letters == letters(outputs)) & contains(source_letters, r"\pL")


def _keep_most_words(source_words: Parts, output_words: Parts) -> tf.Tensor:
    """Only words in lower case count, as they are no names. An output that goes on for long may be quoting."""
    is_lowercase = matches(source_words.values, r"\p{Ll}+")
    lowercase = source_words.sum(is_lowercase)
    kept = source_words.sum(is_lowercase & is_in(source_words, output_words))
    source_bytes = source_words.sum(tf.strings.length(source_words.values))
    output_bytes = output_words.sum(tf.strings.length(output_words.values))
    return (lowercase >= 5) & (4 * kept >= 3 * lowercase) & (output_bytes < 2 * source_bytes)


def _loop(tokenizer: Tokenizer, sources: tf.Tensor, ids: tf.Tensor, piece_counts: tf.Tensor) -> tf.Tensor:
    """Whether each output repeats itself far more than its source does."""
    excess = _repeated_trigrams(ids) - tf.maximum(4.0, piece_counts / 4)

    def exceeds_source(rows: tf.Tensor) -> tf.Tensor:
        source_ids = tokenizer.tokenize(tf.gather(sources, rows)).to_tensor(PAD)
        return tf.gather(excess, rows) > 2 * _repeated_trigrams(source_ids)

    return update_rows(excess > 0, exceeds_source, excess > 0)


def _repeated_trigrams(ids: tf.Tensor) -> tf.Tensor:
    """For each row of padded ids, how many runs of three pieces have stood earlier in it."""
    ids = tf.cast(tf.pad(ids, [[0, 0], [0, 2]], constant_values=PAD), tf.int64)
    prime = 1_000_003
    hashes = (ids[:, :-2] * prime + ids[:, 1:-1]) * prime + ids[:, 2:]
    places = tf.where(ids[:, 2:] != PAD)  # [trigrams, (row, position)]
    rows = places[:, 0]
    keys = tf.gather_nd(hashes, places) % 2**42 * 2**20 + rows  # equal for equal trigrams of one row

    groups, order = tf.unique(keys).idx, tf.range(tf.size(keys))
    first_of_group = tf.math.unsorted_segment_min(order, groups, tf.size(keys))
    is_repeat = tf.gather(first_of_group, groups) < order
    return tf.math.unsorted_segment_sum(tf.cast(is_repeat, tf.float32), rows, tf.shape(ids)[0])


def _doubled_words(words: Parts) -> tf.Tensor:
    """How many words stand twice in a row. A long one counts as three, since "die die" and "nous nous" are right."""
    between = previous(words.values, "")
    is_doubled = words.is_odd & (between == " ") & (words.values == previous(between, ""))
    weights = tf.where(tf.strings.length(words.values, unit="UTF8_CHAR") >= 5, 3, 1)
    return words.sum(tf.where(is_doubled, weights, 0))
