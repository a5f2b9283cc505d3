"""The special ids around a text's own, as graph ops."""

from collections.abc import Sequence

import tensorflow as tf

from keras_transformer.data.tokenizer.tokenizer import Tokenizer
from keras_transformer.support.special_ids import END, PAD, START


def make_batch(
    sources: tf.Tensor | Sequence[str],
    targets: tf.Tensor | Sequence[str],
    tokenizer: Tokenizer,
    *,
    target_tokenizer: Tokenizer | None = None,
) -> tuple[tuple[tf.Tensor, tf.Tensor], tf.Tensor]:
    """Two lists of texts as `((source, target_in), target_out)`, for a `tf.data` pipeline of your own.

    Use it after batching: `pairs.batch(64).map(lambda sources, targets: make_batch(sources, targets, tokenizer))`.
    """
    target_tokenizer = target_tokenizer or tokenizer
    target_in, target_out = frame_target(target_tokenizer.tokenize(targets), target_tokenizer)
    return (frame_source(tokenizer.tokenize(sources), tokenizer), target_in), target_out


def frame_source(ids: tf.RaggedTensor, tokenizer: Tokenizer, tag_ids: Sequence[int] = ()) -> tf.Tensor:
    """The prefix, a tag, the ids, END, the suffix and padding."""
    return _after([*tokenizer.source_prefix, *tag_ids], _with_end(ids, tokenizer.source_suffix))


def frame_target(ids: tf.RaggedTensor, tokenizer: Tokenizer) -> tuple[tf.Tensor, tf.Tensor]:
    """The decoder's input and its labels, one step apart. The prefix is given to it, so is no label."""
    prefix = tokenizer.target_prefix
    return _after([START, *prefix], ids.to_tensor(PAD)), _after([PAD] * len(prefix), _with_end(ids))


def _with_end(ids: tf.RaggedTensor, suffix: Sequence[int] = ()) -> tf.Tensor:
    padded = tf.pad(ids.to_tensor(PAD), [[0, 0], [0, 1 + len(suffix)]])
    for offset, last in enumerate([END, *suffix]):
        padded += tf.one_hot(ids.row_lengths() + offset, tf.shape(padded)[1], on_value=last, off_value=0)
    return padded


def _after(first: Sequence[int], ids: tf.Tensor) -> tf.Tensor:
    return tf.concat([tf.tile([list(first)], [tf.shape(ids)[0], 1]), ids], axis=1) if first else ids
