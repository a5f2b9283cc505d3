"""SentencePiece with byte fallback, trained by `sentencepiece` and applied in the graph by tensorflow-text."""

import hashlib
import io
import random
import re
from collections.abc import Iterable, Sequence
from typing import Self

import sentencepiece
import tensorflow as tf
import tensorflow_text

from keras_transformer.data.corpus import Corpus
from keras_transformer.data.normalization import normalization_rules
from keras_transformer.errors import InputError
from keras_transformer.options import check_names
from keras_transformer.special_ids import END, PAD, START, UNKNOWN

LINE_BREAK_BYTES = b"\n\v\f\r\x1c\x1d\x1e"
MAX_TRAINING_BYTES = 4096  # longer lines are no sentences
_SIDES = {"both": slice(0, 2), "source": slice(0, 1), "target": slice(1, 2)}


class Tokenizer:
    """Text to ids and back. Any text round-trips, but for NFC and runs of whitespace.

    Args:
        model: The bytes of a SentencePiece `.model` file, which are kept as `tokenizer.model`.
    """

    def __init__(self, model: bytes) -> None:
        self.model = model
        processor = self._processor = sentencepiece.SentencePieceProcessor(model_proto=model)
        if (processor.pad_id(), processor.unk_id(), processor.bos_id(), processor.eos_id()) != (
            PAD,
            UNKNOWN,
            START,
            END,
        ):
            raise InputError("A SentencePiece model must be trained with pad_id=0, unk_id=1, bos_id=2 and eos_id=3.")
        self.vocab_size: int = processor.vocab_size()
        with tf.init_scope():
            # Unnamed, two tokenizers in one SavedModel would share the first one's vocabulary.
            name = f"sentencepiece_{hashlib.sha256(model).hexdigest()[:16]}"
            self.trackable = tensorflow_text.SentencepieceTokenizer(model, name=name)

    @classmethod
    def train(
        cls, corpus: Corpus, *, vocab_size: int = 8000, side: str = "both", sample_size: int = 200_000, seed: int = 1
    ) -> Self:
        """Learn byte-pair pieces from a random sample of the corpus.

        Args:
            vocab_size: The most pieces, 260 special and byte pieces included. A small corpus may give fewer.
            side: "both" for a shared vocabulary, or "source" or "target".
            sample_size: The most sentences to learn from.
        """
        check_names([side], _SIDES, "the sides")
        texts = (text for pair in corpus for text in pair[_SIDES[side]] if 0 < len(text.encode()) <= MAX_TRAINING_BYTES)
        sample = _reservoir(texts, sample_size, random.Random(seed))
        if not sample:
            raise InputError(f"There are no sentences in {getattr(corpus, 'name', 'the corpus')}. Check the files.")
        model = io.BytesIO()
        sentencepiece.set_min_log_level(2)  # errors only
        normalizer = sentencepiece.SentencePieceNormalizer(
            norm_map=normalization_rules(),
            add_dummy_prefix=True,
            escape_whitespaces=True,
            remove_extra_whitespaces=True,
        )
        try:
            sentencepiece.SentencePieceTrainer.train(
                sentence_iterator=iter(sample),
                model_writer=model,
                normalizer=normalizer,
                model_type="bpe",
                vocab_size=vocab_size,
                hard_vocab_limit=False,
                byte_fallback=True,
                character_coverage=0.9999,
                pad_id=PAD,
                unk_id=UNKNOWN,
                bos_id=START,
                eos_id=END,
            )
        except (RuntimeError, ValueError) as error:
            needed = re.search(r"\d+ vs (\d+)", str(error))
            remedy = f"This corpus needs at least {needed[1]}." if needed else f"SentencePiece says: {error}"
            raise InputError(f"Cannot learn a vocabulary with vocab_size={vocab_size}. {remedy}") from None
        return cls(model.getvalue())

    def tokenize(self, texts: tf.Tensor | Sequence[str]) -> tf.RaggedTensor:
        """Ids `[batch, (pieces)]`, with no start or end token. It runs in a graph too."""
        return self.trackable.tokenize(tf.convert_to_tensor(texts, tf.string))

    def detokenize(self, ids: tf.Tensor | tf.RaggedTensor | Sequence[Sequence[int]]) -> tf.Tensor:
        """One line of text for each row of ids, up to its first end token. It runs in a graph too."""
        if not isinstance(ids, tf.Tensor | tf.RaggedTensor):
            ids = tf.ragged.constant(ids, tf.int32, ragged_rank=1)
        ids = ids.to_tensor(PAD) if isinstance(ids, tf.RaggedTensor) else ids
        before_end = tf.cumsum(tf.cast(ids == END, tf.int32), axis=1) == 0
        texts = self.trackable.detokenize(tf.ragged.boolean_mask(ids, before_end & (ids != PAD)))
        # Several byte pieces together can still spell a line break.
        return tf.strings.regex_replace(texts, r"[\n\v\f\r\x1c-\x1e\x{85}\x{2028}\x{2029}]", " ")

    def count_pieces(self, text: str) -> int:
        """The length of a text, in pieces."""
        return len(self._processor.encode(text))

    def pieces(self, ids: Iterable[int]) -> list[str]:
        """The piece that each id stands for."""
        return [self._processor.id_to_piece(int(index)) for index in ids]

    @property
    def unwritable_ids(self) -> list[int]:
        """What a translation never holds: padding, unknown, start, and the bytes that break a line."""
        line_breaks = {self._processor.piece_to_id(f"<0x{byte:02X}>") for byte in LINE_BREAK_BYTES}
        return sorted({PAD, UNKNOWN, START} | line_breaks)


def _reservoir(texts: Iterable[str], size: int, generator: random.Random) -> list[str]:
    sample: list[str] = []
    for seen, text in enumerate(texts):
        if seen < size:
            sample.append(text)
        elif (slot := int(generator.random() * (seen + 1))) < size:
            sample[slot] = text
    return sample
