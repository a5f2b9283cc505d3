"""Rearranging the hypotheses of a batch of sentences, as tensors."""

from collections.abc import Callable
from typing import NamedTuple, Self

import tensorflow as tf

from keras_transformer.decoding import Decoded
from keras_transformer.decoding.step import NO_SCORE
from keras_transformer.support.tensors import pad_last, with_rows
from keras_transformer.translation.handling import checks, sentences
from keras_transformer.translation.handling.postprocessing import Outputs
from keras_transformer.translation.handling.sentences import Sentences
from keras_transformer.translation.handling.strings import indexes


class Hypotheses(NamedTuple):
    texts: tf.Tensor  # [sentences, n]
    decoded: Decoded
    flags: tf.Tensor  # [sentences, n, flags]

    @classmethod
    def unchecked(cls, texts: tf.Tensor, decoded: Decoded) -> Self:
        sentence_count, n = tf.unstack(tf.shape(texts), 2)
        return cls(texts, decoded, tf.zeros([sentence_count, n, len(checks.FLAGS)], tf.bool))

    @property
    def exists(self) -> tf.Tensor:
        return self.decoded.scores > NO_SCORE

    @property
    def outputs(self) -> Outputs:
        return Outputs(self.texts, self.decoded.scores, self.decoded.finished, self.flags)

    def with_flag(self, name: str, rows: tf.Tensor) -> Self:
        """On every hypothesis of the sentences where `rows` is true."""
        return self._replace(flags=checks.with_flag(self.flags, name, rows))

    def each_field(self, change: Callable[[tf.Tensor], tf.Tensor]) -> Self:
        return tf.nest.map_structure(change, self)

    def sorted_by(self, keys: tf.Tensor) -> Self:
        """The lowest first. Equal ones keep their order."""
        order = tf.argsort(tf.where(self.exists, keys, 2**20), stable=True)
        return self.each_field(lambda field: tf.gather(field, order, batch_dims=1))

    def without(self, dropped: tf.Tensor) -> Self:
        """The others move up."""
        scores = tf.where(dropped, NO_SCORE, self.decoded.scores)
        decoded = self.decoded._replace(scores=scores, finished=self.decoded.finished & ~dropped)
        kept = self._replace(texts=tf.where(dropped, "", self.texts), decoded=decoded)
        return kept.sorted_by(tf.zeros_like(self.decoded.lengths))

    def with_rows(self, rows: tf.Tensor, other: "Hypotheses", accepted: tf.Tensor) -> Self:
        """With `other`, which has one row for each of `rows`, in those that are `accepted`."""
        places = indexes(accepted)
        replaced = tf.gather(rows, places)

        def merged(old: tf.Tensor, new: tf.Tensor) -> tf.Tensor:
            return with_rows(old, replaced, tf.gather(new, places))

        width = tf.maximum(tf.shape(self.decoded.ids)[2], tf.shape(other.decoded.ids)[2])
        return tf.nest.map_structure(merged, self._padded(width), other._padded(width))

    def joined(self, parts: Sentences) -> Self:
        """From the hypotheses of `parts` to those of their texts: the k-th of each part, one after another."""
        ids, log_probs, scores, lengths, finished = self.decoded
        starts = tf.cumsum(lengths, exclusive=True)
        starts -= tf.gather(starts, tf.searchsorted(parts.rows, parts.rows))  # [parts, n]: within each text
        totals = tf.math.segment_sum(lengths, parts.rows)  # [texts, n]
        shape = tf.concat([tf.shape(totals), [tf.reduce_max(totals)]], 0)

        # Each piece moves from (part, slot, position) to (text, slot, position).
        places = tf.cast(tf.where(tf.sequence_mask(lengths, tf.shape(ids)[2])), tf.int32)
        part, slot, position = tf.unstack(places, 3, axis=1)
        new_position = tf.gather_nd(starts, places[:, :2]) + position
        new = tf.stack([tf.gather(parts.rows, part), slot, new_position], axis=1)
        decoded = Decoded(
            tf.scatter_nd(new, tf.gather_nd(ids, places), shape),
            tf.scatter_nd(new, tf.gather_nd(log_probs, places), shape),
            tf.maximum(tf.math.segment_sum(scores, parts.rows), NO_SCORE),
            totals,
            tf.math.segment_min(tf.cast(finished, tf.int32), parts.rows) > 0,
        )
        return self.unchecked(sentences.join(parts, self.texts), decoded)

    def _padded(self, width: tf.Tensor) -> Self:
        ids, log_probs = pad_last(self.decoded.ids, width), pad_last(self.decoded.log_probs, width)
        return self._replace(decoded=self.decoded._replace(ids=ids, log_probs=log_probs))
