"""Text to ids and back: a segmenter cuts text into pieces, and a vocabulary numbers them."""

import random
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Self

import numpy as np
import tensorflow as tf

from keras_transformer.data.tokenizer.byte_pairs import HEADER, BytePairSegmenter
from keras_transformer.data.tokenizer.model_file import piece_fields
from keras_transformer.data.tokenizer.segmenter import LINE_BREAK, Segmenter, are_line_breaks_usual, learn_pieces
from keras_transformer.data.tokenizer.vocabulary import Lookup, Vocabulary
from keras_transformer.support.backends import leave_accelerators_to_keras
from keras_transformer.support.errors import InputError
from keras_transformer.support.options import check_names
from keras_transformer.support.special_ids import END, PAD, START, UNKNOWN

LINE_BREAK_BYTES = b"\n\v\f\r\x1c\x1d\x1e"
MAX_TRAINING_BYTES = 4096  # SentencePiece skips a much longer text, so such a one is learnt from in parts
_SIDES = {"both": slice(0, 2), "source": slice(0, 1), "target": slice(1, 2)}

leave_accelerators_to_keras()  # whatever uses TensorFlow for text or sound starts with a tokenizer


class Tokenizer(tf.Module):
    """Text to ids and back. With one that `train` made, any text round-trips, but for NFC and breaking spaces.

    Args:
        model: The bytes of a SentencePiece `.model` file, or of a byte-level `merges.txt` that comes with a
            `vocabulary`. They are kept as `tokenizer.model`.
        vocabulary: An imported model's ids and prefixes. By default the ids are those of `model`.

    Attributes:
        line_breaks: Whether it writes them. It does if it was learnt or grown from targets that have them.
    """

    def __init__(self, model: bytes, *, vocabulary: Vocabulary | None = None) -> None:
        super().__init__()
        self.model, self.vocabulary, self.is_byte_level = model, vocabulary, model.startswith(HEADER)
        piece_type = tf.string if vocabulary else tf.int32
        added = vocabulary.added if vocabulary else ()
        self._segmenter = BytePairSegmenter(model, added) if self.is_byte_level else Segmenter(model, piece_type, added)
        self._lookup = Lookup(vocabulary, self._segmenter.spelling) if vocabulary else None
        if not (vocabulary or self._segmenter.has_our_special_ids()):
            raise InputError("A SentencePiece model must be trained with pad_id=0, unk_id=1, bos_id=2 and eos_id=3.")
        # An array, as a module would look through a list for things to track.
        self._pieces = np.array(pieces := vocabulary.pieces if vocabulary else self._segmenter.pieces(), object)
        self.vocab_size = len(self._pieces)
        self.line_breaks = self._segmenter.line_breaks
        self.source_prefix, self.target_prefix, self.source_suffix = (
            [pieces.index(piece) for piece in getattr(vocabulary, name, ())]
            for name in ("source_prefix", "target_prefix", "source_suffix")
        )

    @classmethod
    def train(
        cls,
        corpus: Iterable[tuple[str, str]],
        *,
        vocab_size: int = 8000,
        side: str = "both",
        sample_size: int = 200_000,
        seed: int = 1,
        no_break_spaces: bool = True,
    ) -> Self:
        """Learn byte-pair pieces from a random sample of the corpus.

        Args:
            vocab_size: The most pieces, 260 special and byte pieces included. A small corpus may give fewer.
            side: "both" for a shared vocabulary, or "source" or "target".
            sample_size: The most sentences to learn from.
            no_break_spaces: Keep them, as French needs. Otherwise they become plain ones.
        """
        check_names([side], _SIDES, "the sides")
        has_break = Counter[bool]()  # of the targets

        def parts() -> Iterator[str]:
            for pair in corpus.with_line_breaks() if hasattr(corpus, "with_line_breaks") else corpus:
                has_break[LINE_BREAK in pair[1]] += 1
                yield from (part for text in pair[_SIDES[side]] if text for part in _parts(text))

        if not (sample := _reservoir(parts(), sample_size, random.Random(seed))):
            raise InputError(f"There are no sentences in {getattr(corpus, 'name', 'the corpus')}. Check the files.")
        if side != "source" and are_line_breaks_usual(has_break[True], has_break.total()):
            return cls(learn_pieces(sample, vocab_size, no_break_spaces, spare=1) + piece_fields(LINE_BREAK, 0))
        return cls(learn_pieces(sample, vocab_size, no_break_spaces))

    def tokenize(self, texts: tf.Tensor | Sequence[str]) -> tf.RaggedTensor:
        """Ids `[batch, (pieces)]`, with no start or end token. It runs in a graph too."""
        pieces = self._segmenter.split(tf.convert_to_tensor(texts, tf.string))
        return pieces if self._lookup is None else self._lookup.ids(pieces)

    def tokenize_with_offsets(self, texts: tf.Tensor) -> tuple[tf.RaggedTensor, tf.RaggedTensor, tf.RaggedTensor]:
        """The ids, and the bytes of its text at which each piece starts and ends."""
        pieces, starts, ends = self._segmenter.split_with_offsets(texts)
        return pieces if self._lookup is None else self._lookup.ids(pieces), starts, ends

    def detokenize(self, ids: tf.Tensor | tf.RaggedTensor | Sequence[Sequence[int]]) -> tf.Tensor:
        """Each row of ids as text, up to its end token: one line, unless `line_breaks`. It runs in a graph too."""
        if not isinstance(ids, tf.Tensor | tf.RaggedTensor):
            ids = tf.ragged.constant(ids, tf.int32, ragged_rank=1)
        ids = ids.to_tensor(PAD) if isinstance(ids, tf.RaggedTensor) else ids
        before_end = tf.cumsum(tf.cast(ids == END, tf.int32), axis=1) == 0
        kept = tf.ragged.boolean_mask(ids, before_end & (ids != PAD))
        texts = self._segmenter.in_graph.detokenize(kept) if self._lookup is None else self._lookup.text(kept)
        if self.line_breaks and not self.is_byte_level:  # the first piece of a line starts with a space
            texts = tf.strings.regex_replace(texts, r" *\n *", "\n")
        # Several byte pieces together can still spell a line break.
        breaks = r"\v\f\r\x1c-\x1e\x{85}\x{2028}\x{2029}" + ("" if self.line_breaks else r"\n")
        return tf.strings.regex_replace(texts, f"[{breaks}]", " ")

    def unspelt(self, texts: tf.Tensor | Sequence[str | bytes]) -> tf.Tensor:
        """For each text, the characters that the vocabulary has no piece for. Only an imported one can lack any."""
        texts = tf.convert_to_tensor(texts, tf.string)
        if self._lookup is None:
            return tf.fill(tf.shape(texts), "")
        pieces = self._segmenter.split(texts)
        unknown = tf.where(self._lookup.ids(pieces).values == UNKNOWN, pieces.values, "")
        return tf.strings.regex_replace(tf.strings.reduce_join(pieces.with_values(unknown), axis=1), "▁", "")

    def ids(self, text: str) -> list[int]:
        """The ids of one text, also while a graph is being built."""
        with tf.init_scope():
            return self.tokenize([text]).values.numpy().tolist() if text else []

    def count_pieces(self, text: str) -> int:
        """The length of a text, in pieces."""
        return self._segmenter.count(text)

    def pieces(self, ids: Iterable[int]) -> list[str]:
        """The piece that each id stands for."""
        return [self._pieces[index] for index in ids]

    def original_ids(self, ids: Iterable[int]) -> list[int]:
        """The ids that an imported model's makers use for these. Ours differ, as 0 to 3 always mean the same."""
        return [self.vocabulary.original_ids[index] if self.vocabulary else int(index) for index in ids]

    @property
    def unwritable_ids(self) -> list[int]:
        """What a translation never holds. An imported model keeps its unknown token, to show that text is missing."""
        line_breaks = {f"<0x{byte:02X}>" for byte in LINE_BREAK_BYTES}
        special = [PAD, START] if self.vocabulary else [PAD, UNKNOWN, START]
        return special + [index for index, piece in enumerate(self._pieces) if piece in line_breaks]

    @property
    def identity(self) -> bytes:
        """Equal for tokenizers that give the same ids."""
        return self.model + (self.vocabulary.to_json() if self.vocabulary else b"")


def _parts(text: str) -> list[str]:
    is_short = len(text.encode()) <= MAX_TRAINING_BYTES
    return [text] if is_short else re.findall(r"(?s).{1,500}(?!\S)|.{1,500}", text)


def _reservoir(texts: Iterable[str], size: int, generator: random.Random) -> list[str]:
    sample: list[str] = []
    for earlier, text in enumerate(texts):
        if earlier < size:
            sample.append(text)
        elif (slot := int(generator.random() * (earlier + 1))) < size:
            sample[slot] = text
    return sample
