"""From the model's outputs to the user's texts: capitals, protected spans, and sentences joined again."""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from keras_transformer.decoding.step import NO_SCORE
from keras_transformer.handling import casing, sentences, spans
from keras_transformer.handling.markup import Alignment, with_markup
from keras_transformer.handling.preprocessing import ModelInput
from keras_transformer.handling.sentences import Sentences
from keras_transformer.handling.strings import split, update_rows
from keras_transformer.handling.words import units


class Joined(NamedTuple):
    texts: tf.Tensor  # [batch, n]
    scores: tf.Tensor  # [batch, n]
    finished: tf.Tensor  # [batch, n]


def in_source_case(outputs: tf.Tensor, capitals: tf.Tensor) -> tf.Tensor:
    return tf.where(capitals, casing.upper(outputs), outputs)


def with_spans(
    align: Callable[[tf.Tensor, tf.Tensor], Alignment], outputs: tf.Tensor, chosen: tf.Tensor, inputs: ModelInput
) -> tf.Tensor:
    """`outputs` `[sentences, n]` in their source's case, and those that are `chosen` with its spans too."""
    count, flat = tf.shape(outputs)[1], tf.reshape(outputs, [-1])

    def restore(slot: tf.Tensor) -> tf.Tensor:
        own = ModelInput(*(field[slot // count] for field in inputs))
        stood_for, markup = (split(each[None]).values[:-1] for each in (own.stood_for, own.markup))
        words = in_source_case(units(flat[slot][None]).values, own.capitals)
        words = tf.cond(tf.size(stood_for) > 0, lambda: spans.for_stand_ins(words, stood_for), lambda: words)

        def marked_up() -> tf.Tensor:
            source_units, _, links = align(own.text, flat[slot])
            return with_markup(own.marked, markup, source_units, words, links)

        return tf.cond(tf.size(markup) > 0, marked_up, lambda: tf.strings.reduce_join(words))

    def restore_each(slots: tf.Tensor) -> tf.Tensor:
        return tf.map_fn(restore, slots, fn_output_signature=tf.TensorSpec([], tf.string), parallel_iterations=1)

    cased = tf.reshape(in_source_case(outputs, inputs.capitals[:, None]), [-1])
    return tf.reshape(update_rows(tf.reshape(chosen, [-1]), restore_each, cased), tf.shape(outputs))


def join(parts: Sentences, each: Joined) -> Joined:
    """A text's k-th candidate has the k-th of each sentence, or the best of one that has fewer. Their scores add up."""
    exists = each.scores > NO_SCORE
    texts, scores, finished = (tf.where(exists, field, field[:, :1]) for field in each)

    def in_any(flags: tf.Tensor) -> tf.Tensor:
        return tf.math.segment_max(tf.cast(flags, tf.int32), parts.rows) > 0

    whole = in_any(exists) & ~in_any(~exists[:, :1])
    return Joined(
        tf.where(whole, sentences.join(parts, texts), ""),
        tf.where(whole, tf.math.segment_sum(scores, parts.rows), NO_SCORE),
        whole & ~in_any(~finished),
    )
