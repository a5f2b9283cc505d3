"""A vocabulary shortlist: a search scores only the commonest pieces, and those that its source's pieces suggest.

A list that lacks the right word makes the model write a wrong one, with no sign of doubt. So a sentence with a piece
that the list knows too little about gets the whole vocabulary. Checking each output against the whole vocabulary
instead costs as much as the list saves.
"""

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
    """`arrays` are "common" `[pieces]` and "suggested" `[source vocabulary, pieces]`.

    A row of "suggested" that ends in 0 is that of a piece which was seen too seldom to trust it.
    """

    def __init__(self, arrays: Mapping[str, Any], target: Tokenizer) -> None:
        def mask(*ids: int) -> np.ndarray:
            return np.isin(np.arange(target.vocab_size), ids)

        self.suggested = np.array(arrays["suggested"], np.int32)
        self.suggested[PAD] = END  # or a sentence's list would depend on its padding
        self.seldom_seen = self.suggested[:, -1] == PAD
        self.common, self.writable = mask(END, *arrays["common"]), ~mask(*target.unwritable_ids)
        self.numbered = mask(*range(END + 1), *target.target_prefix)  # columns, whether written or not

    def in_doubt(self, sources: tf.RaggedTensor) -> tf.Tensor:
        """`[sentences]`, for their own ids, without a prefix or an end token."""
        return tf.reduce_any(tf.gather(self.seldom_seen, sources), axis=1)

    def columns(self, source: tf.Tensor, projection: OutputProjection, whole: tf.Tensor) -> Columns:
        """For framed sources `[sentences, length]`. Those for which `whole` is true may write any piece."""
        sentences, vocab = tf.shape(source)[0], len(self.common)
        own = tf.reshape(tf.gather(self.suggested, source), [sentences, -1])
        places = tf.reshape(own + tf.range(sentences)[:, None] * vocab, [-1, 1])
        suggested = tf.scatter_nd(places, tf.ones(tf.shape(places)[:1]), [sentences * vocab]) > 0
        allowed = (tf.reshape(suggested, [sentences, vocab]) | self.common | whole[:, None]) & self.writable

        ids = tf.cast(tf.where(tf.reduce_any(allowed, axis=0) | self.numbered)[:, 0], tf.int32)
        ids = tf.pad(ids, [[0, -tf.size(ids) % BLOCK]], constant_values=PAD)
        bias = 0.0 if projection.bias is None else tf.gather(projection.bias, ids)
        bias = tf.where(tf.gather(allowed, ids, axis=1)[:, None], bias, IMPOSSIBLE)
        return Columns(ids, bias, tf.transpose(tf.gather(projection.table, ids)))
