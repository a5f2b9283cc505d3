"""A published model's SentencePiece file, or its byte-level merges."""

import base64
from typing import Any

import sentencepiece

from keras_transformer.data.tokenizer.byte_pairs import byte_pair_model
from keras_transformer.data.tokenizer.model_file import BPE, CONTROL, NORMAL, UNIGRAM, UNKNOWN, field, piece_fields
from keras_transformer.pretrained import tokenizer_checks
from keras_transformer.pretrained.hub import Repository
from keras_transformer.support.errors import InputError


def read_segmenter(repository: Repository, name: str) -> tuple[bytes, list[str]]:
    """The model and its pieces. transformers 5 saves only a tokenizer.json, from which it is rebuilt."""
    if described := repository.json("tokenizer.json", optional=True):
        tokenizer_checks.check_sentencepiece(repository, described)
    if described and not repository.has(name):
        tokenizer_checks.refuse_byte_fallback(repository, described)
        model = _from_tokenizer_json(described)
    else:
        model = repository.read(name)
    try:
        processor = sentencepiece.SentencePieceProcessor()
        processor.load_from_serialized_proto(model)
    except (RuntimeError, ValueError):
        raise InputError(f"{name} of {repository.name} is no SentencePiece model. Fetch it again.") from None
    return model, processor.id_to_piece(list(range(processor.vocab_size())))


def read_byte_pairs(repository: Repository, *, add_prefix_space: bool = False) -> tuple[bytes, dict[str, int]]:
    """The model, and the id of each piece."""
    if described := repository.json("tokenizer.json", optional=True):
        adds_space = tokenizer_checks.check_byte_level(repository, described)
        merges, ids = described["model"]["merges"], described["model"]["vocab"]
    else:
        adds_space = False
        lines = repository.read("merges.txt").decode(errors="replace").splitlines()
        merges = [line for line in lines if line and not line.startswith("#version")]
        ids = repository.json("vocab.json")
    settings = repository.json("tokenizer_config.json", optional=True)
    add_prefix_space |= bool(settings.get("add_prefix_space", adds_space))
    return byte_pair_model(merges, add_prefix_space=add_prefix_space), ids


def _from_tokenizer_json(tokenizer: dict[str, Any]) -> bytes:
    source = tokenizer["model"]
    if tokenizer_checks.kind_of(source) == "Unigram":
        kind, scored = UNIGRAM, source["vocab"]
    else:  # SentencePiece lists byte-pair pieces in the order of their merges
        kind, scored = BPE, [(piece, -at) for at, piece in enumerate(sorted(source["vocab"], key=source["vocab"].get))]
    controls, fields = {token["content"] for token in tokenizer["added_tokens"] if token["special"]}, []
    for piece, score in scored:
        role = UNKNOWN if piece == "<unk>" else CONTROL if piece in controls else NORMAL
        fields.append(piece_fields(piece, score, role))
    fields.append(field(2, field(3, kind)))  # trainer_spec.model_type
    normalizer = tokenizer.get("normalizer") or {}
    for step in normalizer.get("normalizers", [normalizer]):
        if step.get("type") == "Precompiled":
            fields.append(field(3, field(2, base64.b64decode(step["precompiled_charsmap"]))))
    return b"".join(fields)
