"""From the model's outputs to the user's texts: apostrophes, capitals, protected spans, and sentences joined again."""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from keras_transformer.decoding.step import NO_SCORE
from keras_transformer.translation.handling import accelerators, casing, sentences, stand_ins
from keras_transformer.translation.handling.markup import Alignment, with_markup
from keras_transformer.translation.handling.preprocessing import ModelInput
from keras_transformer.translation.handling.sentences import Sentences
from keras_transformer.translation.handling.strings import contains, matches, split, update_each
from keras_transformer.translation.handling.words import units


class Joined(NamedTuple):
    texts: tf.Tensor  # [batch, n]
    scores: tf.Tensor  # [batch, n]
    finished: tf.Tensor  # [batch, n]
    flags: tf.Tensor  # [batch, n, flags]


def apostrophes_for(texts: tf.Tensor) -> tf.Tensor:
    """How each text's translation writes one. In ICU and MessageFormat, a plain one quotes the braces that follow."""
    is_doubled = contains(texts, r"\pL''\pL") | (contains(texts, "''") & contains(texts, r"\{\w"))
    return tf.where(is_doubled, "''", tf.where(contains(texts, r"\{\d|\{\w+\}|\{\w+,"), "’", "'"))


def as_in_source(outputs: tf.Tensor, apostrophes: tf.Tensor, inputs: ModelInput) -> tf.Tensor:
    """`outputs` `[sentences, n]` with their source's apostrophes, and with the capital that a forced term may lack."""
    doubled, curly = (
        tf.strings.regex_replace(outputs, "'+", "''"),
        tf.strings.regex_replace(outputs, r"([\pL\d])'(\pL)", r"\1’\2"),
    )
    outputs = tf.where(apostrophes[:, None] == "''", doubled, tf.where(apostrophes[:, None] == "’", curly, outputs))
    starts_high = (inputs.hinted != inputs.text) & matches(inputs.text, r"\p{Lu}.*")
    return tf.where(starts_high[:, None] & matches(outputs, r"\p{Ll}+(?:\PL.*)?"), casing.capitalized(outputs), outputs)


def with_spans(
    align: Callable[..., Alignment] | None, outputs: tf.Tensor, exists: tf.Tensor, inputs: ModelInput
) -> tf.Tensor:
    """`outputs` `[sentences, n]` in their source's case, with its spans and its accelerator. Tags need `align`."""

    def restore(row: tf.Tensor, slot: tf.Tensor) -> tf.Tensor:
        own, output = ModelInput(*(field[row] for field in inputs)), outputs[row, slot]
        stood_for, markup = (split(each[None]).values[:-1] for each in (own.stood_for, own.markup))
        bare = units(output[None]).values
        bare = tf.where(own.capitals, casing.upper(bare), bare)
        filled = tf.cond(tf.size(stood_for) > 0, lambda: stand_ins.for_stand_ins(bare, stood_for), lambda: bare)
        words = tf.cond(
            own.accelerator != "",
            lambda: accelerators.put_back(filled, filled == bare, own.accelerator),
            lambda: filled,
        )
        if align is None:
            return tf.strings.reduce_join(words)

        def marked_up() -> tf.Tensor:
            source_units, _, links, _ = align(own.text, output)
            return with_markup(own.marked, markup, source_units, words, links)

        return tf.cond(tf.size(markup) > 0, marked_up, lambda: tf.strings.reduce_join(words))

    return update_each(exists & needs_restoring(inputs)[:, None], restore, outputs)


def needs_restoring(inputs: ModelInput) -> tf.Tensor:
    return ((inputs.stood_for + inputs.markup + inputs.accelerator != "") | inputs.capitals) & ~inputs.copied


def join(parts: Sentences, each: Joined) -> Joined:
    """A text's k-th candidate has the k-th of each sentence, or the best of one that has fewer. Their scores add up."""
    exists = each.scores > NO_SCORE
    texts, scores, finished = (tf.where(exists, field, field[:, :1]) for field in each[:3])

    def in_any(flags: tf.Tensor) -> tf.Tensor:
        return tf.math.segment_max(tf.cast(flags, tf.int32), parts.rows) > 0

    whole = in_any(exists) & ~in_any(~exists[:, :1])
    return Joined(
        tf.where(whole, sentences.join(parts, texts), ""),
        tf.where(whole, tf.math.segment_sum(scores, parts.rows), NO_SCORE),
        whole & ~in_any(~finished),
        whole[:, :, None] & in_any(tf.where(exists[:, :, None], each.flags, each.flags[:, :1])),
    )
