"""Text to pieces: a SentencePiece model, learnt by `sentencepiece` and applied in the graph by tensorflow-text.

For releases of it before 2.22, this file uses their private `_model_resource`.
"""

import hashlib
import io
import re
from collections.abc import Iterable

import sentencepiece
import tensorflow as tf
import tensorflow_text

from keras_transformer.errors import InputError
from keras_transformer.special_ids import END, PAD, START, UNKNOWN
from keras_transformer.tokenizer.normalization import normalization_rules


class Segmenter(tf.Module):
    """`split` gives the pieces as strings, or with `tf.int32` by the numbers that they have in the model file."""

    def __init__(self, model: bytes, piece_type: tf.DType) -> None:
        super().__init__()
        sentencepiece.set_min_log_level(1)  # no notes
        self.processor = sentencepiece.SentencePieceProcessor(model_proto=model)
        with tf.init_scope():
            # Unnamed, two of these in one SavedModel would share the first one's pieces.
            name = f"sentencepiece_{hashlib.sha256(model).hexdigest()[:16]}"
            self.in_graph = tensorflow_text.SentencepieceTokenizer(model, out_type=piece_type, name=name)
            if tuple(map(int, tensorflow_text.__version__.split(".")[:2])) < (2, 22):
                _outlive_the_kernel_cache(self.in_graph, model, name)

    def split(self, texts: tf.Tensor) -> tf.RaggedTensor:
        return self.in_graph.tokenize(texts)

    def split_with_offsets(self, texts: tf.Tensor) -> tuple[tf.RaggedTensor, tf.RaggedTensor, tf.RaggedTensor]:
        return self.in_graph.tokenize_with_offsets(texts)

    def count(self, text: str) -> int:
        return len(self.processor.encode(text))

    def spelling(self, piece: str) -> bytes:
        byte = re.fullmatch(r"<0x([0-9A-F]{2})>", piece)
        return bytes.fromhex(byte[1]) if byte else piece.replace("▁", " ").encode()

    def pieces(self) -> list[str]:
        return self.processor.id_to_piece(list(range(self.processor.vocab_size())))

    def has_our_special_ids(self) -> bool:
        own = self.processor
        return (own.pad_id(), own.unk_id(), own.bos_id(), own.eos_id()) == (PAD, UNKNOWN, START, END)


def _outlive_the_kernel_cache(tokenizer: tensorflow_text.SentencepieceTokenizer, model: bytes, name: str) -> None:
    """Older releases free the model when TensorFlow clears its kernels, as setting a seed does. A named one stays."""
    from tensorflow_text.python.ops.sentencepiece_tokenizer import gen_sentencepiece_tokenizer as ops

    tokenizer._model_resource._resource_handle = ops.sentencepiece_op(model=model, shared_name=name)


def learn_pieces(sentences: Iterable[str], vocab_size: int, no_break_spaces: bool) -> bytes:
    """A byte-pair model with byte fallback (section 5.1)."""
    model = io.BytesIO()
    sentencepiece.set_min_log_level(2)  # errors only
    normalizer = sentencepiece.SentencePieceNormalizer(
        norm_map=normalization_rules(no_break_spaces),
        add_dummy_prefix=True,
        escape_whitespaces=True,
        remove_extra_whitespaces=True,
    )
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(sentences),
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
    return model.getvalue()
