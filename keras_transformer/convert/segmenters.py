"""A published model's SentencePiece file."""

import base64
from typing import Any

import sentencepiece
from sentencepiece.sentencepiece_model_pb2 import ModelProto, TrainerSpec

from keras_transformer.convert.hub import Repository
from keras_transformer.errors import InputError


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
    source, proto, kinds = tokenizer["model"], ModelProto(), ModelProto.SentencePiece
    if source["type"] == "Unigram":
        proto.trainer_spec.model_type, scored = TrainerSpec.UNIGRAM, source["vocab"]
    else:  # SentencePiece lists byte-pair pieces in the order of their merges
        ranked = sorted(source["vocab"], key=source["vocab"].get)
        proto.trainer_spec.model_type, scored = TrainerSpec.BPE, [(piece, -at) for at, piece in enumerate(ranked)]
    controls = {token["content"] for token in tokenizer["added_tokens"] if token["special"]}
    for piece, score in scored:
        kind = kinds.UNKNOWN if piece == "<unk>" else kinds.CONTROL if piece in controls else kinds.NORMAL
        proto.pieces.add(piece=piece, score=score, type=kind)
    normalizer = tokenizer.get("normalizer") or {}
    for step in normalizer.get("normalizers", [normalizer]):
        if step.get("type") == "Precompiled":
            proto.normalizer_spec.precompiled_charsmap = base64.b64decode(step["precompiled_charsmap"])
    return proto.SerializeToString()
