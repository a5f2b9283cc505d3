"""BART (Lewis et al. 2020), and the network of mBART, which differs only by its pre-norm."""

from collections.abc import Collection, Mapping
from typing import Any

from keras_transformer.config import TransformerConfig
from keras_transformer.pretrained import fairseq
from keras_transformer.pretrained.family import (
    Architecture,
    Request,
    Side,
    Text,
    Weight,
    added_tokens,
    matched_whole,
    two_languages,
)
from keras_transformer.pretrained.hub import Repository
from keras_transformer.pretrained.segmenters import read_byte_pairs
from keras_transformer.pretrained.tokenizer_checks import check_framing

TOKENIZER_CLASSES = "(Bart|Roberta)Tokenizer"


def architecture(config: Mapping[str, Any], tensors: Collection[str]) -> Architecture:
    ours, weights = fairseq.network({"scale_embedding": False, **config}, norm_first=config["model_type"] == "mbart")
    ours.update(positions="learned", max_positions=config["max_position_embeddings"], embedding_norm=True)
    for embedding, stack in (("embedding", "model.encoder"), ("target_embedding", "model.decoder")):
        weights[f"{embedding}/positions/table"] = Weight((f"{stack}.embed_positions.weight",), first_row=2)
        weights |= fairseq.weights_of({f"{embedding}/norm": f"{stack}.layernorm_embedding"})
    weights["embedding/table"] = Weight(fairseq.TABLES)
    weights["target_embedding/output_bias"] = Weight(("final_logits_bias",), optional=True)
    if "encoder.embed_positions.weight" in tensors:  # as a model that was only pretrained is stored
        weights = {
            name: weight._replace(names=tuple(each.removeprefix("model.") for each in weight.names))
            for name, weight in weights.items()
        }
    return Architecture(ours, weights, r"(model\.)?\w+\.version", ours["max_positions"])


def published_config(config: TransformerConfig) -> dict[str, Any]:
    return {**fairseq.published_config(config), "max_position_embeddings": config.max_positions}


def text(repository: Repository, config: Mapping[str, Any], request: Request) -> Text:
    segmenter, ids = read_byte_pairs(repository)
    check_framing(repository, before=["<s>"], after=["</s>"])
    words, controls = added_tokens(repository)
    # Only pretraining has masks.
    added = matched_whole(repository, (token for token in words | controls if token != "<mask>"), byte_level=True)
    controls |= {token: ids[token] for token in ("<s>", "<mask>") if token in ids}
    generation = {"decoder_start_token_id": ids["</s>"], **config, **repository.generation()}
    special = ids["<pad>"], ids["<unk>"], generation["decoder_start_token_id"], ids["</s>"]
    side = Side(segmenter, ids | words, controls, special, config["vocab_size"], added)
    forced = [piece for piece, index in side.pieces.items() if index == generation.get("forced_bos_token_id")]
    languages = request.source_language, request.target_language
    return Text(side, side, ["<s>"], forced, languages, two_languages(languages))
