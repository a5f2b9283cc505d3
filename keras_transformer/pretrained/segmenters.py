"""A published model's SentencePiece file."""

import base64
import struct
from typing import Any

import sentencepiece

from keras_transformer.errors import InputError
from keras_transformer.pretrained.hub import Repository

# From sentencepiece_model.proto.
UNIGRAM, BPE = 1, 2
NORMAL, UNKNOWN, CONTROL = 1, 2, 3


def read_segmenter(repository: Repository, name: str) -> tuple[bytes, list[str]]:
    """The model and its pieces. transformers 5 saves only a tokenizer.json, from which it is rebuilt."""
    rebuild = not repository.has(name) and repository.has("tokenizer.json")
    model = _from_tokenizer_json(repository.json("tokenizer.json")) if rebuild else repository.read(name)
    try:
        processor = sentencepiece.SentencePieceProcessor()
        processor.load_from_serialized_proto(model)
    except (RuntimeError, ValueError):
        raise InputError(f"{name} of {repository.name} is no SentencePiece model. Fetch it again.") from None
    return model, processor.id_to_piece(list(range(processor.vocab_size())))


def _from_tokenizer_json(tokenizer: dict[str, Any]) -> bytes:
    source = tokenizer["model"]
    if source["type"] == "Unigram":
        kind, scored = UNIGRAM, source["vocab"]
    else:  # SentencePiece lists byte-pair pieces in the order of their merges
        kind, scored = BPE, [(piece, -at) for at, piece in enumerate(sorted(source["vocab"], key=source["vocab"].get))]
    controls, fields = {token["content"] for token in tokenizer["added_tokens"] if token["special"]}, []
    for piece, score in scored:
        role = UNKNOWN if piece == "<unk>" else CONTROL if piece in controls else NORMAL
        fields.append(_field(1, _field(1, piece.encode()) + _field(2, float(score)) + _field(3, role)))
    fields.append(_field(2, _field(3, kind)))  # trainer_spec.model_type
    normalizer = tokenizer.get("normalizer") or {}
    for step in normalizer.get("normalizers", [normalizer]):
        if step.get("type") == "Precompiled":
            fields.append(_field(3, _field(2, base64.b64decode(step["precompiled_charsmap"]))))
    return b"".join(fields)


def _field(number: int, value: bytes | float | int) -> bytes:
    """In protobuf's wire format. SentencePiece's own classes need a newer protobuf than TensorFlow 2.19 allows."""
    if isinstance(value, bytes):
        return _varint(number << 3 | 2) + _varint(len(value)) + value
    if isinstance(value, float):
        return _varint(number << 3 | 5) + struct.pack("<f", value)
    return _varint(number << 3) + _varint(value)


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)
