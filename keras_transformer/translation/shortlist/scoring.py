"""A vocabulary shortlist: a search scores only the commonest pieces, and those that its source's pieces suggest."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from keras_transformer.decoding.step import IMPOSSIBLE, Shared, Step
from keras_transformer.layers.embedding import OutputProjection
from keras_transformer.special_ids import END, PAD
from keras_transformer.tokenizer.tokenizer import Tokenizer
from keras_transformer.translation.steps import CachedDecoder

BLOCK = 64  # the columns are filled up to a multiple of this, for `top_k`


class Columns(NamedTuple):
    """The pieces that any of some sentences may write. A search numbers them afresh, in the same order."""

    ids: tf.Tensor  # [columns]: the special ids come first, and so keep their numbers
    bias: tf.Tensor  # [sentences, 1, columns]: -inf outside a sentence's own list, so its neighbours change nothing
    matrix: tf.Tensor  # [d_model, columns]

    def of(self, piece: int) -> tf.Tensor:
        return tf.argmax(self.ids == piece, output_type=tf.int32)

    def step(self, decoder: CachedDecoder, state: Any, skipped: int) -> tuple[Step, Any]:
        """From columns to their logits. `state` has had `skipped` positions."""

        def step(columns: tf.Tensor, position: tf.Tensor, state: Any) -> tuple[tf.Tensor, Any]:
            bias, inner = state
            hidden, inner = decoder.hidden(tf.gather(self.ids, columns)[:, None], position + skipped, inner)
            sentences, width = tf.shape(bias.value)[0], tf.size(self.ids)
            logits = tf.reshape(tf.matmul(hidden, self.matrix), [sentences, -1, width]) + bias.value
            return tf.reshape(logits, [-1, width]), (bias, inner)

        return step, (Shared(self.bias), state)


class Shortlist:
    """`arrays` are "common" `[pieces]` and "suggested" `[source vocabulary, pieces]`, padded with 0."""

    def __init__(self, arrays: Mapping[str, Any], target: Tokenizer) -> None:
        self.suggested = np.where(np.isin(arrays["suggested"], target.unwritable_ids), END, arrays["suggested"])
        self.suggested[PAD] = END  # or a sentence's list would depend on its padding
        self.common = np.setdiff1d([END, *arrays["common"]], target.unwritable_ids)
        self.numbered = np.array([*range(END + 1), *target.target_prefix])  # columns, whether written or not

    def columns(self, source: tf.Tensor, projection: OutputProjection) -> Columns:
        """For framed sources `[sentences, length]`."""
        sentences, vocab = tf.shape(source)[0], projection.table.shape[0]
        suggested, common, numbered = (
            tf.constant(each, tf.int32) for each in (self.suggested, self.common, self.numbered)
        )
        own = tf.concat(
            [tf.reshape(tf.gather(suggested, source), [sentences, -1]), tf.tile([common], [sentences, 1])], 1
        )
        listed = tf.concat([numbered, tf.reshape(own, [-1])], axis=0)
        is_listed = tf.scatter_nd(listed[:, None], tf.ones_like(listed), [vocab]) > 0
        ids = tf.cast(tf.where(is_listed)[:, 0], tf.int32)
        ids = tf.pad(ids, [[0, -tf.size(ids) % BLOCK]])

        columns = tf.gather(tf.cumsum(tf.cast(is_listed, tf.int32), exclusive=True), own)
        places = tf.reshape(columns + tf.range(sentences)[:, None] * tf.size(ids), [-1, 1])
        allowed = tf.scatter_nd(places, tf.ones_like(places[:, 0]), [sentences * tf.size(ids)]) > 0
        bias = 0.0 if projection.bias is None else tf.gather(projection.bias, ids)
        bias = tf.where(tf.reshape(allowed, [sentences, 1, -1]), bias, IMPOSSIBLE)
        return Columns(ids, bias, tf.transpose(tf.gather(projection.table, ids)))
