"""M2M100 (Fan et al. 2021) and NLLB (NLLB Team 2022), which share an architecture and differ in their vocabularies."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from keras_transformer.pretrained import fairseq
from keras_transformer.pretrained.family import Architecture, Request, Side, Text, Weight, added_tokens, matched_whole
from keras_transformer.pretrained.hub import Repository
from keras_transformer.pretrained.languages import choose_language
from keras_transformer.pretrained.segmenters import read_segmenter
from keras_transformer.support.errors import InputError

LANGUAGE_TOKEN = re.compile(r"__(\w+)__|([a-z]{3}_[A-Z][a-z]{3})")
TOKENIZER_CLASSES = "(M2M100|Nllb|SMALL100)Tokenizer"
SMALL100 = re.compile(r"small-?100(tokenizer|\b|_)", re.IGNORECASE)

published_config = fairseq.published_config


def architecture(config: Mapping[str, Any], tensors: object) -> Architecture:
    ours, weights = fairseq.network({"scale_embedding": True, **config}, norm_first=True)
    ours.update(sinusoids="halves_inclusive", first_position=config.get("pad_token_id", 1) + 1)
    weights["embedding/table"] = Weight(fairseq.TABLES)
    return Architecture(ours, weights, r"model\.\w+\.embed_positions\.weights", config.get("max_position_embeddings"))


def text(repository: Repository, config: Mapping[str, Any], request: Request) -> Text:
    settings = repository.json("tokenizer_config.json", optional=True)
    if settings.get("legacy_behaviour"):
        raise InputError("This tokenizer has legacy_behaviour, which puts the language last. That is not supported.")
    segmenter, pieces = read_segmenter(repository, "sentencepiece.bpe.model")
    if repository.has("vocab.json"):
        ids = repository.json("vocab.json")
    else:
        ids = {piece: at for at, piece in enumerate(dict.fromkeys([*fairseq.FIRST_PIECES, *pieces]))}
    words, controls = added_tokens(repository)
    if not any(map(LANGUAGE_TOKEN.fullmatch, controls)):  # older files list them without ids: they follow the pieces
        files = settings, repository.json("special_tokens_map.json", optional=True)
        lists = (file.get(f"{kind}_special_tokens") for file in files for kind in ("additional", "extra"))
        tokens = [token["content"] if isinstance(token, dict) else token for token in next(filter(None, lists), [])]
        controls |= {token: len(ids) + index for index, token in enumerate(tokens)}
    offered = {match[1] or match[2]: token for token in controls if (match := LANGUAGE_TOKEN.fullmatch(token))}
    if not offered:
        raise InputError(f"{repository.name} lists no language tokens. Copy all of its tokenizer's files.")

    special = ids["<pad>"], ids["<unk>"], config["decoder_start_token_id"], ids["</s>"]
    added = matched_whole(repository, (word for word in words if word not in controls))
    side = Side(segmenter, ids | words, controls, special, config["vocab_size"], added)
    if _is_small100(repository, config, settings):
        source = request.source_language and choose_language(request.source_language, offered, "source")
        target = choose_language(request.target_language, offered, "target")
        return Text(side, side, [offered[target]], [], (source, target))
    source = choose_language(request.source_language, offered, "source")
    target = choose_language(request.target_language, offered, "target")
    return Text(side, side, [offered[source]], [offered[target]], (source, target))


def _is_small100(repository: Repository, config: Mapping[str, Any], settings: Mapping[str, Any]) -> bool:
    """SMaLL-100 (Mohammadshahi et al. 2022) is told only the target language, before the source.

    Its config is M2M100's, so only its names and the file of its own tokenizer tell it apart.
    """
    names = repository.name, config.get("_name_or_path"), settings.get("tokenizer_class")
    return repository.has("tokenization_small100.py") or any(SMALL100.search(Path(str(name)).name) for name in names)
