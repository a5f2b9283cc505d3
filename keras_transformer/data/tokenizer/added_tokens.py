"""Tokens that were added to a published tokenizer, such as T5's `<extra_id_0>`.

As in transformers, each is one piece wherever it stands, and what lies between them is cut into pieces by itself.
"""

import re
from collections.abc import Callable, Sequence

import tensorflow as tf

_CUT = b"\xff"  # no UTF-8 text holds this byte
WithOffsets = tuple[tf.RaggedTensor, tf.RaggedTensor, tf.RaggedTensor]  # pieces, and the bytes where they start and end


class AddedTokens:
    """Each method takes the segmenter's own way to do the same with ordinary text."""

    def __init__(self, tokens: Sequence[str]) -> None:
        longest_first = sorted(tokens, key=len, reverse=True)
        self._pattern = "|".join(map(re.escape, longest_first))

    def split(self, texts: tf.Tensor, split: Callable[[tf.Tensor], tf.RaggedTensor]) -> tf.RaggedTensor:
        if not self._pattern:
            return split(texts)
        parts, is_token = self._parts(texts)
        pieces = split(tf.where(is_token, "", parts.values))
        return _by_text(parts, is_token, parts.values, pieces)

    def split_with_offsets(self, texts: tf.Tensor, split: Callable[[tf.Tensor], WithOffsets]) -> WithOffsets:
        if not self._pattern:
            return split(texts)
        parts, is_token = self._parts(texts)
        pieces, starts, ends = split(tf.where(is_token, "", parts.values))
        lengths = tf.cast(tf.strings.length(parts.values), starts.dtype)
        offsets = tf.cumsum(lengths, exclusive=True)
        offsets -= tf.gather(offsets, tf.gather(parts.row_starts(), parts.value_rowids()))  # within each text
        piece_offsets = tf.gather(offsets, pieces.value_rowids())
        return (
            _by_text(parts, is_token, parts.values, pieces),
            _by_text(parts, is_token, offsets, starts.with_values(starts.values + piece_offsets)),
            _by_text(parts, is_token, offsets + lengths, ends.with_values(ends.values + piece_offsets)),
        )

    def count(self, text: str, count: Callable[[str], int]) -> int:
        between = re.split(self._pattern, text) if self._pattern else [text]
        return sum(map(count, between)) + len(between) - 1

    def _parts(self, texts: tf.Tensor) -> tuple[tf.RaggedTensor, tf.Tensor]:
        """`[texts, (parts)]`, where each part is a token or what lies between two. Also which parts are tokens."""
        marked = tf.strings.regex_replace(texts, self._pattern, _CUT + rb"\0" + _CUT)
        places, values, shape = tf.raw_ops.StringSplitV2(input=marked, sep=_CUT)
        parts = tf.RaggedTensor.from_value_rowids(values, places[:, 0], shape[0], validate=False)
        return parts, places[:, 1] % 2 == 1


def _by_text(
    parts: tf.RaggedTensor, is_token: tf.Tensor, of_tokens: tf.Tensor, of_pieces: tf.RaggedTensor
) -> tf.RaggedTensor:
    """`[texts, (pieces)]`, from `[parts]` for the parts that are tokens and `[parts, (pieces)]` for the others."""
    values = tf.concat([of_tokens, of_pieces.values], axis=0)
    part_count = tf.size(of_tokens, tf.int64)
    starts = tf.where(is_token, tf.range(part_count), part_count + of_pieces.row_starts())
    lengths = tf.where(is_token, tf.ones_like(starts), of_pieces.row_lengths())
    places = tf.ragged.range(starts, starts + lengths)  # [parts, (pieces)]
    text_splits = tf.gather(places.row_splits, parts.row_splits)
    return tf.RaggedTensor.from_row_splits(tf.gather(values, places.values), text_splits, validate=False)
