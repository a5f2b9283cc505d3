"""A vocabulary shortlist: a search scores only the commonest pieces, and those that its source's pieces suggest.

A list that lacks the right word makes the model write a wrong one, with no sign of doubt. So a sentence with a piece
that the list never saw gets the whole vocabulary. That is not enough, as a known piece may have a new sense. So each
other output is read against the whole vocabulary, in one pass, and searched again if a withheld piece was likelier.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from keras_transformer.data.tokenizer.tokenizer import Tokenizer
from keras_transformer.decoding.model_steps import CachedDecoder
from keras_transformer.decoding.step import IMPOSSIBLE, Shared, Step
from keras_transformer.layers.embedding import OutputProjection
from keras_transformer.support.special_ids import END, PAD

BLOCK = 64  # the columns are filled up to a multiple of this, for `top_k`


class Columns(NamedTuple):
    """The pieces that any of some sentences may write. A search numbers them afresh, in the same order."""

    ids: tf.Tensor  # [columns]: the special ids come first, and so keep their numbers
    bias: tf.Tensor  # [sentences, 1, columns]: -inf outside a sentence's own list, so its neighbours change nothing
    matrix: tf.Tensor  # [d_model, columns]
    withheld: tf.Tensor  # [sentences, vocab]: true for what the sentence could have written without a list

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

    def misled(self, projection: OutputProjection, hidden: tf.Tensor, written: tf.Tensor) -> tf.Tensor:
        """For each sentence, whether a withheld piece is anywhere likelier than the piece that it has there.

        Args:
            hidden: `[sentences, length, d_model]`, the decoder's outputs that the pieces were chosen from.
            written: `[sentences, length]`, padded with 0.
        """

        def of_sentence(row: tf.Tensor) -> tf.Tensor:  # one at a time, as each piece has a whole row of logits
            length = tf.math.count_nonzero(written[row], dtype=tf.int32)
            # [vocab, length]: with the table on the left, so thin a product takes under half the time.
            logits = tf.matmul(projection.table, hidden[row, :length], transpose_b=True)
            logits = tf.cast(logits if projection.bias is None else logits + projection.bias[:, None], tf.float32)
            best_withheld = tf.reduce_max(logits + tf.where(self.withheld[row], 0.0, IMPOSSIBLE)[:, None], axis=0)
            chosen = tf.gather_nd(logits, tf.stack([written[row, :length], tf.range(length)], axis=1))
            return tf.reduce_any(best_withheld > chosen)

        rows = tf.range(tf.shape(written)[0])
        return tf.map_fn(of_sentence, rows, fn_output_signature=tf.bool, parallel_iterations=1)


class Shortlist:
    """`arrays` are "common" `[pieces]` and "suggested" `[source vocabulary, pieces]`.

    A row of "suggested" that ends in 0 is that of a piece which the list has hardly or never seen.
    """

    def __init__(self, arrays: Mapping[str, Any], target: Tokenizer) -> None:
        def mask(*ids: int) -> np.ndarray:
            return np.isin(np.arange(target.vocab_size), ids)

        self.suggested = np.array(arrays["suggested"], np.int32)
        self.suggested[PAD] = END  # or a sentence's list would depend on its padding
        self.unseen = self.suggested[:, -1] == PAD
        self.common, self.writable = mask(END, *arrays["common"]), ~mask(*target.unwritable_ids)
        self.numbered = mask(*range(END + 1), *target.target_prefix)  # columns, whether written or not

    def lacks(self, sources: tf.RaggedTensor) -> tf.Tensor:
        """For each sentence, whether it has an unseen piece. The ids are its own, with no prefix or end token."""
        return tf.reduce_any(tf.gather(self.unseen, sources), axis=1)

    def columns(self, source: tf.Tensor, projection: OutputProjection, whole: tf.Tensor) -> Columns:
        """For framed sources `[sentences, length]`. If `whole` is true, they may write any piece."""
        sentences, vocab = tf.shape(source)[0], len(self.common)
        own = tf.reshape(tf.gather(self.suggested, source), [sentences, -1])
        places = tf.reshape(own + tf.range(sentences)[:, None] * vocab, [-1, 1])
        suggested = tf.scatter_nd(places, tf.ones(tf.shape(places)[:1]), [sentences * vocab]) > 0
        allowed = (tf.reshape(suggested, [sentences, vocab]) | self.common | whole) & self.writable

        ids = tf.cast(tf.where(tf.reduce_any(allowed, axis=0) | self.numbered)[:, 0], tf.int32)
        ids = tf.pad(ids, [[0, -tf.size(ids) % BLOCK]], constant_values=PAD)
        bias = 0.0 if projection.bias is None else tf.gather(projection.bias, ids)
        bias = tf.where(tf.gather(allowed, ids, axis=1)[:, None], bias, IMPOSSIBLE)
        return Columns(ids, bias, tf.transpose(tf.gather(projection.table, ids)), ~allowed & self.writable)
