"""Text to pieces: a SentencePiece model, learnt by `sentencepiece` and applied in the graph by tensorflow-text.

For releases of it before 2.22, this file uses their private `_model_resource`.
"""

import hashlib
import io
import re
from collections.abc import Iterable, Sequence

import sentencepiece
import tensorflow as tf
import tensorflow_text

from keras_transformer.data.tokenizer.added_tokens import AddedTokens
from keras_transformer.data.tokenizer.normalization import normalization_rules
from keras_transformer.support.errors import InputError
from keras_transformer.support.special_ids import END, PAD, START, UNKNOWN

LINE_BREAK = "\n"


class Segmenter(tf.Module):
    """`split` gives the pieces as strings, or with `tf.int32` by the numbers that they have in the model file.

    If the model has a piece for a line break, each line is cut by itself, so that its first word is like any other.
    """

    def __init__(self, model: bytes, piece_type: tf.DType, added: Sequence[str] = ()) -> None:
        super().__init__()
        self.added = AddedTokens(added)
        self.processor = sentencepiece.SentencePieceProcessor(model_proto=model)
        self.line_breaks = self.has(LINE_BREAK)
        self._line_break = LINE_BREAK if piece_type == tf.string else self.processor.piece_to_id(LINE_BREAK)
        with tf.init_scope():
            # Unnamed, two of these in one SavedModel would share the first one's pieces.
            name = f"sentencepiece_{hashlib.sha256(model).hexdigest()[:16]}"
            self.in_graph = tensorflow_text.SentencepieceTokenizer(model, out_type=piece_type, name=name)
            if tuple(map(int, tensorflow_text.__version__.split(".")[:2])) < (2, 22):
                _outlive_the_kernel_cache(self.in_graph, model, name)

    def split(self, texts: tf.Tensor) -> tf.RaggedTensor:
        if not self.line_breaks:
            return self.added.split(texts, self.in_graph.tokenize)
        lines = _lines(texts)
        pieces = self.added.split(lines.values, self.in_graph.tokenize)
        return _joined(lines, pieces, tf.fill(tf.shape(lines.values), self._line_break))

    def split_with_offsets(self, texts: tf.Tensor) -> tuple[tf.RaggedTensor, tf.RaggedTensor, tf.RaggedTensor]:
        if not self.line_breaks:
            return self.added.split_with_offsets(texts, self.in_graph.tokenize_with_offsets)
        lines = _lines(texts)
        _, starts, ends = self.added.split_with_offsets(lines.values, self.in_graph.tokenize_with_offsets)
        lengths = tf.cast(tf.strings.length(lines.values), starts.dtype)
        before = tf.cumsum(lengths + 1, exclusive=True)
        before -= tf.gather(before, tf.gather(lines.row_starts(), lines.value_rowids()))  # within each text
        starts, ends = (each + before[:, None] for each in (starts, ends))
        return self.split(texts), _joined(lines, starts, before + lengths), _joined(lines, ends, before + lengths + 1)

    def count(self, text: str) -> int:
        lines = text.rstrip(" \t\r\n").split(LINE_BREAK) if self.line_breaks else [text]
        counts = [self.added.count(line, lambda part: len(self.processor.encode(part))) for line in lines]
        return sum(counts) + len(lines) - 1

    def has(self, piece: str) -> bool:
        return bool(self.processor.id_to_piece(self.processor.piece_to_id(piece)) == piece)

    def spelling(self, piece: str) -> bytes:
        byte = re.fullmatch(r"<0x([0-9A-F]{2})>", piece)
        return bytes.fromhex(byte[1]) if byte else piece.replace("▁", " ").encode()

    def pieces(self) -> list[str]:
        return self.processor.id_to_piece(list(range(self.processor.vocab_size())))

    def has_our_special_ids(self) -> bool:
        own = self.processor
        return (own.pad_id(), own.unk_id(), own.bos_id(), own.eos_id()) == (PAD, UNKNOWN, START, END)


def _lines(texts: tf.Tensor) -> tf.RaggedTensor:
    return tf.strings.split(tf.strings.regex_replace(texts, r"[ \t\r\n]+$", ""), LINE_BREAK)


def _joined(lines: tf.RaggedTensor, by_line: tf.RaggedTensor, at_breaks: tf.Tensor) -> tf.RaggedTensor:
    """`[texts, (pieces)]` from `[lines, (pieces)]`, and from `[lines]` for the break after each but a text's last."""
    return lines.with_values(tf.concat([by_line, at_breaks[:, None]], axis=1)).merge_dims(1, 2)[:, :-1]


def _outlive_the_kernel_cache(tokenizer: tensorflow_text.SentencepieceTokenizer, model: bytes, name: str) -> None:
    """Older releases free the model when TensorFlow clears its kernels, as setting a seed does. A named one stays."""
    from tensorflow_text.python.ops.sentencepiece_tokenizer import gen_sentencepiece_tokenizer as ops

    tokenizer._model_resource._resource_handle = ops.sentencepiece_op(model=model, shared_name=name)


def are_line_breaks_usual(targets_with_one: int, targets: int) -> bool:
    """Rarer ones are taken for stray, and read as spaces."""
    return targets_with_one >= max(1, targets / 100)


def learn_pieces(sentences: Iterable[str], vocab_size: int, no_break_spaces: bool, spare: int = 0) -> bytes:
    """A byte-pair model with byte fallback (section 5.1), which leaves room for `spare` more pieces."""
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
            vocab_size=vocab_size - spare,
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
        remedy = f"This corpus needs at least {int(needed[1]) + spare}." if needed else f"SentencePiece says: {error}"
        raise InputError(f"Cannot learn a vocabulary with vocab_size={vocab_size}. {remedy}") from None
    return model.getvalue()
