"""From the model's outputs to the user's texts: apostrophes, capitals, protected spans, and sentences joined again."""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from keras_transformer.decoding.step import NO_SCORE
from keras_transformer.translation.handling import accelerators, casing, sentences, stand_ins
from keras_transformer.translation.handling.markup import Alignment, with_markup
from keras_transformer.translation.handling.preprocessing import ModelInput
from keras_transformer.translation.handling.sentences import Sentences
from keras_transformer.translation.handling.strings import matches, split, update_each
from keras_transformer.translation.handling.words import units


class Outputs(NamedTuple):
    """Candidates without their pieces."""

    texts: tf.Tensor  # [batch, n]
    scores: tf.Tensor  # [batch, n]
    finished: tf.Tensor  # [batch, n]
    flags: tf.Tensor  # [batch, n, flags]


def in_source_style(outputs: tf.Tensor, apostrophes: tf.Tensor, inputs: ModelInput) -> tf.Tensor:
    """`outputs` `[sentences, n]` with their source's apostrophes, and with the capital that a forced term may lack."""
    doubled = tf.strings.regex_replace(outputs, "'+", "''")
    curly = tf.strings.regex_replace(outputs, r"([\pL\d])'(\pL)", r"\1’\2")
    outputs = tf.where(apostrophes[:, None] == "''", doubled, outputs)
    outputs = tf.where(apostrophes[:, None] == "’", curly, outputs)

    has_terms = inputs.text_with_terms != inputs.text
    needs_capital = has_terms & matches(inputs.text, r"\p{Lu}.*")
    starts_in_lowercase = matches(outputs, r"\p{Ll}+(?:\PL.*)?")
    return tf.where(needs_capital[:, None] & starts_in_lowercase, casing.capitalized(outputs), outputs)


def with_spans(
    align: Callable[..., Alignment] | None, outputs: tf.Tensor, exists: tf.Tensor, inputs: ModelInput
) -> tf.Tensor:
    """`outputs` `[sentences, n]` in their source's case, with its spans and its accelerator. Tags need `align`."""

    def restore(row: tf.Tensor, slot: tf.Tensor) -> tf.Tensor:
        source, output = inputs.of_rows(row), outputs[row, slot]
        restored = _restored_units(output, source)
        if align is None:
            return tf.strings.reduce_join(restored)

        def marked_up() -> tf.Tensor:
            alignment = align(source.text, output)
            return with_markup(source.marked, _listed(source.markup), alignment.source_units, restored, alignment.links)

        return tf.cond(source.markup != "", marked_up, lambda: tf.strings.reduce_join(restored))

    return update_each(exists & needs_restoring(inputs)[:, None], restore, outputs)


def needs_restoring(inputs: ModelInput) -> tf.Tensor:
    has_hidden_text = inputs.protected + inputs.markup + inputs.accelerator != ""
    return (has_hidden_text | inputs.in_capitals) & ~inputs.is_copied


def join(parts: Sentences, each: Outputs) -> Outputs:
    """A text's k-th candidate has the k-th of each sentence, or the best of one that has fewer. Their scores add up."""

    def in_any_sentence(mask: tf.Tensor) -> tf.Tensor:
        return tf.math.segment_max(tf.cast(mask, tf.int32), parts.rows) > 0

    exists = each.scores > NO_SCORE
    texts = tf.where(exists, each.texts, each.texts[:, :1])
    scores = tf.where(exists, each.scores, each.scores[:, :1])
    finished = tf.where(exists, each.finished, each.finished[:, :1])
    flags = tf.where(exists[:, :, None], each.flags, each.flags[:, :1])
    is_whole = in_any_sentence(exists) & ~in_any_sentence(~exists[:, :1])  # [texts, n]
    return Outputs(
        tf.where(is_whole, sentences.join(parts, texts), ""),
        tf.where(is_whole, tf.math.segment_sum(scores, parts.rows), NO_SCORE),
        is_whole & ~in_any_sentence(~finished),
        is_whole[:, :, None] & in_any_sentence(flags),
    )


def _restored_units(output: tf.Tensor, source: ModelInput) -> tf.Tensor:
    """One output's units, with everything back but its markup."""
    written = units(output[None]).values
    written = tf.where(source.in_capitals, casing.upper(written), written)
    filled = tf.cond(
        source.protected != "",
        lambda: stand_ins.with_spans_back(written, _listed(source.protected), source.stand_ins),
        lambda: written,
    )
    is_prose = filled == written
    return tf.cond(
        source.accelerator != "", lambda: accelerators.put_back(filled, is_prose, source.accelerator), lambda: filled
    )


def _listed(spans: tf.Tensor) -> tf.Tensor:
    """From one string with CUT after each span."""
    return split(spans[None]).values[:-1]
