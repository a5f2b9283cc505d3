"""Marian (Junczys-Dowmunt et al. 2018), in which the OPUS-MT models were trained."""

import logging
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from keras_transformer.config import TransformerConfig
from keras_transformer.pretrained import fairseq
from keras_transformer.pretrained.family import Architecture, Request, Side, Text, Weight
from keras_transformer.pretrained.hub import Repository
from keras_transformer.pretrained.languages import choose_language
from keras_transformer.pretrained.segmenters import read_segmenter
from keras_transformer.support.languages import closest, language_of

logger = logging.getLogger(__name__)

SHARED, ENCODER, DECODER, OUTPUT = fairseq.TABLES
TOKENIZER_CLASSES = "MarianTokenizer"


def architecture(config: Mapping[str, Any], tensors: Mapping[str, Callable[[], np.ndarray]]) -> Architecture:
    ours, weights = fairseq.network({"scale_embedding": False, **config}, norm_first=config["model_type"] == "pegasus")
    ours.update(sinusoids="halves", tie_output=config.get("tie_word_embeddings", True))
    if _shares_embeddings(config):
        target, tables = "embedding", [SHARED, ENCODER, DECODER]
    else:
        target, tables, weights["embedding/table"] = "target_embedding", [DECODER], Weight((ENCODER,))
    stored = [name for name in tables if name in tensors]
    if not ours["tie_output"]:
        weights[f"{target}/output_table"] = Weight((OUTPUT,))
    elif not stored:
        tables.append(OUTPUT)
    elif OUTPUT in tensors and not np.array_equal(tensors[OUTPUT](), tensors[stored[0]]()):
        # The tc-big models store a stale output matrix, with which they write nonsense.
        logger.warning(f"{OUTPUT} is left out: the config ties it to {stored[0]}, whose values are others.")
    weights[f"{target}/table"] = Weight(tuple(tables))
    weights[f"{target}/output_bias"] = Weight(("final_logits_bias",), optional=True)
    unused = r"model\.\w+\.embed_positions\.weight|lm_head\.weight"
    return Architecture(ours, weights, unused, config.get("max_position_embeddings"))


def published_config(config: TransformerConfig) -> dict[str, Any]:
    shared = {"share_encoder_decoder_embeddings": config.target_vocab_size is None}
    return {**fairseq.published_config(config), **shared, "tie_word_embeddings": config.tie_output}


def text(repository: Repository, config: Mapping[str, Any], request: Request) -> Text:
    settings, source_ids = repository.json("tokenizer_config.json", optional=True), repository.json("vocab.json")
    target_ids = repository.json("target_vocab.json") if settings.get("separate_vocabs") else source_ids
    target_rows = None if _shares_embeddings(config) else config.get("decoder_vocab_size")

    def side(file: str, ids: Mapping[str, int], rows: int, start: int | None) -> Side:
        tags = {piece: index for piece, index in ids.items() if piece.startswith(">>") and piece.endswith("<<")}
        special = ids["<pad>"], ids["<unk>"], ids["<pad>"] if start is None else start, ids["</s>"]
        return Side(read_segmenter(repository, file)[0], ids, tags, special, rows)

    start = config["decoder_start_token_id"]
    source = side("source.spm", source_ids, config["vocab_size"], start if _shares_embeddings(config) else None)
    target = side("target.spm", target_ids, target_rows or config["vocab_size"], start)

    source_language = _language(repository, request.source_language, settings.get("source_lang"), "source")
    if not source.controls:
        target_language = _language(repository, request.target_language, settings.get("target_lang"), "target")
        return Text(source, target, [], [], (source_language, target_language))
    target_language = choose_language(request.target_language, [tag[2:-2] for tag in source.controls], "target")
    return Text(source, target, [f">>{target_language}<<"], [], (source_language, target_language))


def _shares_embeddings(config: Mapping[str, Any]) -> bool:
    return config.get("share_encoder_decoder_embeddings", True)


def _language(repository: Repository, wanted: str | None, stated: str | None, side: str) -> str | None:
    """The model is not told this language, so it is only checked. Of a group, only the model card has the members."""
    members = repository.card().get("language")
    if stated and language_of(stated):  # not a group such as ROMANCE or mul, nor a rare code that may be one
        offered = [stated]
    elif wanted and isinstance(members, list):
        offered = ["no" if code is False else str(code) for code in members]  # YAML's no
    else:
        return wanted or stated
    # The model for "zh" reads either script, though it cannot be asked to write one.
    readable = closest(wanted, offered) if wanted and side == "source" else []
    return readable[0] if readable else choose_language(wanted, offered, side)
