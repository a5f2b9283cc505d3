"""GPT-2's byte-level byte pairs (Radford et al. 2019), which BART and Whisper use.

A pattern cuts a text into words, each byte is written as a printable character, and SentencePiece does the merging.
The model is a merges.txt, whose first line also lists our options.
"""

from collections.abc import Iterable, Sequence
from itertools import pairwise

import sentencepiece
import tensorflow as tf

from keras_transformer.data.tokenizer.added_tokens import WithOffsets
from keras_transformer.data.tokenizer.model_file import BPE, UNKNOWN, field, piece_fields
from keras_transformer.data.tokenizer.segmenter import Segmenter
from keras_transformer.support.errors import InputError

HEADER = b"#version: 0.2"  # no SentencePiece file can start so
_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]  # these bytes stand for themselves
_OTHERS = [byte for byte in range(256) if byte not in _PRINTABLE]
ALPHABET = [byte if byte in _PRINTABLE else 256 + _OTHERS.index(byte) for byte in range(256)]  # code points, by byte
_BYTES = {point: byte for byte, point in enumerate(ALPHABET)}

_CUT = b"\xff"  # no UTF-8 text holds this byte, and no pattern matches it
_SPACE = r"\t-\r\x{85}\p{Z}"
_WORD = rf"'s|'t|'re|'ve|'m|'ll|'d| ?\p{{L}}+| ?\p{{N}}+| ?[^{_SPACE}\p{{L}}\p{{N}}]+|[{_SPACE}]+"


def byte_pair_model(merges: Iterable[str | Sequence[str]], *, add_prefix_space: bool = False) -> bytes:
    """A model for `Tokenizer`, from merges such as "Ġ t" or ("Ġ", "t"), in their order."""
    pairs = [tuple(merge.split(" ") if isinstance(merge, str) else merge) for merge in merges]
    ranks = {pair: rank for rank, pair in enumerate(pairs)}
    # SentencePiece joins any two neighbours that spell a piece. That is the same only if all pass this test.
    for rank, pair in enumerate(pairs):
        if len(pair) != 2 or ranks[pair] != rank or _last_merge("".join(pair), ranks) != pair:
            raise InputError(f"The tokenizer's merge {' '.join(pair)!r:.60} can never apply. Fetch its files again.")
    return b"\n".join([HEADER + b" add_prefix_space" * add_prefix_space, *(" ".join(pair).encode() for pair in pairs)])


def _last_merge(piece: str, ranks: dict[tuple[str, ...], int]) -> tuple[str, ...]:
    parts = list(piece)
    while len(parts) > 2 and (known := [(ranks[two], at) for at, two in enumerate(pairwise(parts)) if two in ranks]):
        _, at = min(known)
        parts[at : at + 2] = [parts[at] + parts[at + 1]]
    return tuple(parts)


def _as_utf8(texts: tf.Tensor) -> tf.Tensor:
    return tf.strings.unicode_transcode(texts, "UTF-8", "UTF-8", errors="replace")


class BytePairSegmenter(Segmenter):
    def __init__(self, model: bytes, added: Sequence[str] = ()) -> None:
        header, *merges = model.decode().splitlines()
        pieces = [*map(chr, ALPHABET), *(merge.replace(" ", "") for merge in merges)]
        fields = [piece_fields("<no piece>", 0, UNKNOWN), *(piece_fields(each, -at) for at, each in enumerate(pieces))]
        sentencepiece.set_min_log_level(2)  # errors only
        # It gets no dummy prefix, and one rule that never applies, as SentencePiece logs a lack of rules.
        as_it_is = sentencepiece.SentencePieceNormalizer(norm_map=[("\t", " ")]).serialized_normalizer_spec()
        fields += [field(2, field(3, BPE)), field(3, as_it_is + field(3, 0))]
        super().__init__(b"".join(fields), tf.string, added)
        self.add_prefix_space = "add_prefix_space" in header.split()
        self.line_breaks = "line_breaks" in header.split()

    def split(self, texts: tf.Tensor) -> tf.RaggedTensor:
        return self.added.split(_as_utf8(texts), self._split)

    def split_with_offsets(self, texts: tf.Tensor) -> WithOffsets:
        return self.added.split_with_offsets(_as_utf8(texts), self._split_with_offsets)

    def _split(self, texts: tf.Tensor) -> tf.RaggedTensor:
        if self.add_prefix_space:
            texts = tf.strings.regex_replace(texts, "^[^ ]", r" \0")
        # In place of GPT-2's look-ahead, which RE2 lacks: the last space of a run is cut off first.
        texts = tf.strings.regex_replace(texts, f"[{_SPACE}][^{_SPACE}]", _CUT + rb"\0")
        words = tf.strings.split(tf.strings.regex_replace(texts, _WORD, rb"\0" + _CUT), _CUT)
        points = tf.gather(
            ALPHABET, tf.cast(tf.io.decode_raw(tf.strings.reduce_join(words.values), tf.uint8), tf.int32)
        )
        lengths = tf.cast(tf.strings.length(words.values), tf.int64)
        printable = tf.strings.unicode_encode(
            tf.RaggedTensor.from_row_lengths(points, lengths, validate=False), "UTF-8"
        )
        return words.with_values(self.in_graph.tokenize(printable)).merge_dims(1, 2)

    def _split_with_offsets(self, texts: tf.Tensor) -> WithOffsets:
        pieces = self._split(texts)
        lengths = tf.cast(tf.strings.length(pieces.values, unit="UTF8_CHAR"), tf.int64)  # a character is a byte
        # Counted back from each text's end, so that an added space takes no room.
        after = tf.concat([tf.cumsum(lengths, reverse=True), [0]], 0)
        shifts = tf.cast(tf.strings.length(texts), tf.int64) + tf.gather(after, pieces.row_limits())
        starts = tf.gather(shifts, pieces.value_rowids()) - after[:-1]
        return pieces, pieces.with_values(tf.maximum(starts, 0)), pieces.with_values(tf.maximum(starts + lengths, 0))

    def count(self, text: str) -> int:
        with tf.init_scope():
            return len(self.split(tf.constant([text])).values)

    def spelling(self, piece: str) -> bytes:
        """A token that was added to the vocabulary may be plain text."""
        return piece.translate(_BYTES).encode("latin-1") if _BYTES.keys() >= set(map(ord, piece)) else piece.encode()
