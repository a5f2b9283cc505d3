"""Marian (Junczys-Dowmunt et al. 2018), in which the OPUS-MT models were trained."""

from collections.abc import Mapping
from typing import Any

from keras_transformer.languages import language_of
from keras_transformer.pretrained.family import Architecture, Request, Side, Text, Weight, fairseq_network
from keras_transformer.pretrained.hub import Repository
from keras_transformer.pretrained.languages import choose_language
from keras_transformer.pretrained.segmenters import read_segmenter

ENCODER, DECODER = "model.encoder.embed_tokens.weight", "model.decoder.embed_tokens.weight"


def architecture(config: Mapping[str, Any], tensors: object) -> Architecture:
    ours, weights = fairseq_network({"scale_embedding": False, **config}, norm_first=False)
    ours.update(sinusoids="halves", tie_output=config.get("tie_word_embeddings", True))
    output = ("lm_head.weight",) if ours["tie_output"] else ()
    if _shares_embeddings(config):
        target = "embedding"
        weights["embedding/table"] = Weight(("model.shared.weight", ENCODER, DECODER, *output))
    else:
        target = "target_embedding"
        weights.update({"embedding/table": Weight((ENCODER,)), "target_embedding/table": Weight((DECODER, *output))})
    if not output:
        weights[f"{target}/output_table"] = Weight(("lm_head.weight",))
    weights[f"{target}/output_bias"] = Weight(("final_logits_bias",), optional=True)
    return Architecture(ours, weights, r"model\.\w+\.embed_positions\.weight", config.get("max_position_embeddings"))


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
    if stated and language_of(stated):  # not a group such as ROMANCE or mul, nor a rare code that may be one
        return choose_language(wanted, [stated], side)
    members = repository.card().get("language")
    if wanted and isinstance(members, list):
        return choose_language(wanted, ["no" if code is False else str(code) for code in members], side)  # YAML's no
    return wanted or stated
