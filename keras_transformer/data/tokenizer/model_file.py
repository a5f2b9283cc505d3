"""Writing a SentencePiece model file. Its own classes need a newer protobuf than TensorFlow 2.19 allows.

Protobuf reads joined messages as one, so fields can be appended to a file.
"""

import struct

# From sentencepiece_model.proto.
UNIGRAM, BPE = 1, 2
NORMAL, UNKNOWN, CONTROL, USER_DEFINED = 1, 2, 3, 4


def piece_fields(piece: str, score: float, role: int = NORMAL) -> bytes:
    return field(1, field(1, piece.encode()) + field(2, float(score)) + field(3, role))


def field(number: int, value: bytes | float | int) -> bytes:
    """In protobuf's wire format."""
    if isinstance(value, bytes):
        return _varint(number << 3 | 2) + _varint(len(value)) + value
    if isinstance(value, float):
        return _varint(number << 3 | 5) + struct.pack("<f", value)
    return _varint(number << 3) + _varint(value)


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)
