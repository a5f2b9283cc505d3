"""Pieces to ids, for a model whose ids are not those of its SentencePiece file."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import tensorflow as tf

from keras_transformer.support.special_ids import END, UNKNOWN

SPECIAL_PIECES = ("<pad>", "<unk>", "<s>", "</s>")  # in the order of their ids
UNKNOWN_SIGN = "⁇"


@dataclass(frozen=True)
class Vocabulary:
    pieces: tuple[str, ...]  # by id, from `SPECIAL_PIECES` on
    original_ids: tuple[int, ...]  # by id, the one that it has in the published model
    controls: tuple[str, ...] = ()  # tokens that are no text, such as languages. Only `added` ones are spelt
    source_prefix: tuple[str, ...] = ()  # the encoder reads these before each text
    target_prefix: tuple[str, ...] = ()  # the decoder is given these after the start token
    source_suffix: tuple[str, ...] = ()  # the encoder reads these after the end token
    added: tuple[str, ...] = ()  # each of these is one piece wherever it stands in a text

    def to_json(self) -> bytes:
        # Checkpoints hold a digest of this, so fields that came later are left out while they are empty.
        fields = {name: value for name, value in vars(self).items() if value or name not in ("source_suffix", "added")}
        return json.dumps(fields, ensure_ascii=False).encode()

    @classmethod
    def from_json(cls, content: bytes) -> Self:
        return cls(**{name: tuple(value) for name, value in json.loads(content).items()})


class Lookup(tf.Module):
    """A vocabulary as graph ops."""

    def __init__(self, vocabulary: Vocabulary, spelling: Callable[[str], bytes]) -> None:
        super().__init__()
        controls = set(vocabulary.controls).difference(vocabulary.added)
        ids = {piece: at for at, piece in enumerate(vocabulary.pieces) if at > END and piece not in controls}
        spellings = [spelling(piece) if piece in ids else b"" for piece in vocabulary.pieces]
        for token in vocabulary.added:
            spellings[ids[token]] = token.encode()
        spellings[UNKNOWN] = UNKNOWN_SIGN.encode()
        with tf.init_scope():
            entries = tf.lookup.KeyValueTensorInitializer(list(ids), list(ids.values()), tf.string, tf.int32)
            self.table = tf.lookup.StaticHashTable(entries, UNKNOWN)
            self.spellings = tf.constant(spellings)

    def ids(self, pieces: tf.RaggedTensor) -> tf.RaggedTensor:
        return pieces.with_values(self.table.lookup(pieces.values))

    def text(self, ids: tf.RaggedTensor) -> tf.Tensor:
        joined = tf.strings.reduce_join(tf.gather(self.spellings, ids), axis=1)
        return tf.strings.strip(tf.strings.unicode_transcode(joined, "UTF-8", "UTF-8", errors="replace"))
