"""T5 (Raffel et al. 2020), Flan-T5 and mT5."""

import logging
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import sentencepiece

from keras_transformer.config import TransformerConfig
from keras_transformer.pretrained.family import (
    PUBLISHED_ACTIVATIONS,
    Architecture,
    Request,
    Side,
    Text,
    Weight,
    activation,
    added_tokens,
    matched_whole,
    two_languages,
)
from keras_transformer.pretrained.hub import Repository
from keras_transformer.pretrained.languages import choose_language
from keras_transformer.pretrained.segmenters import read_segmenter
from keras_transformer.pretrained.tokenizer_checks import check_framing
from keras_transformer.support.errors import InputError
from keras_transformer.support.languages import Languages, language_of

logger = logging.getLogger(__name__)

TABLES = ("shared.weight", "encoder.embed_tokens.weight", "decoder.embed_tokens.weight")
OUTPUT = "lm_head.weight"
TOKENIZER_CLASSES = "M?T5Tokenizer"


def architecture(config: Mapping[str, Any], tensors: Mapping[str, Callable[[], np.ndarray]]) -> Architecture:
    original = config["model_type"] == "t5"
    feed_forward = config.get("feed_forward_proj", "relu" if original else "gated-gelu")
    ours = {
        "encoder_layers": config["num_layers"],
        "decoder_layers": config.get("num_decoder_layers") or config["num_layers"],
        **{name: config[name] for name in ("d_model", "d_ff", "num_heads")},
        "key_dim": config["d_kv"],
        "dropout": config.get("dropout_rate", 0.1),
        "norm_first": True,
        "norm": "rms",
        "norm_epsilon": config.get("layer_norm_epsilon", 1e-6),
        "use_bias": False,
        "positions": "bucketed",
        "position_buckets": config.get("relative_attention_num_buckets", 32),
        "max_distance": config.get("relative_attention_max_distance", 128),
        "activation": activation("gelu_new" if feed_forward == "gated-gelu" else feed_forward.removeprefix("gated-")),
        "gated": feed_forward.startswith("gated-"),
    }
    weights = {name: weight for stack in ("encoder", "decoder") for name, weight in _stack(stack, ours)}

    declared_tied, table = config.get("tie_word_embeddings", True), next((t for t in TABLES if t in tensors), None)
    own_output = OUTPUT in tensors and table and not np.array_equal(tensors[OUTPUT](), tensors[table]())
    scale = ours["d_model"] ** -0.5 if original and config.get("scale_decoder_outputs", declared_tied) else 1.0
    if declared_tied and not own_output:
        # T5 scales the output down where we scale the input up. With a table that much smaller, both agree.
        ours["scale_embeddings"], weights["embedding/table"] = scale != 1, Weight((*TABLES, OUTPUT), scale)
    else:
        ours.update(scale_embeddings=False, tie_output=False)
        weights.update({"embedding/table": Weight(TABLES), "embedding/output_table": Weight((OUTPUT,), scale)})
    return Architecture(
        ours, weights, unused=r"decoder\.block\.0\.layer\.1\.EncDecAttention\.relative_attention_bias\.weight"
    )


def published_config(config: TransformerConfig) -> dict[str, Any]:
    feed_forward = "gated-" * config.gated + PUBLISHED_ACTIVATIONS[config.activation]
    return {
        "num_layers": config.encoder_layers,
        "num_decoder_layers": config.decoder_layers,
        **{name: getattr(config, name) for name in ("d_model", "d_ff", "num_heads")},
        "d_kv": config.key_dim or config.d_model // config.num_heads,
        "dropout_rate": config.dropout,
        "layer_norm_epsilon": config.norm_epsilon,
        "relative_attention_num_buckets": config.position_buckets,
        "relative_attention_max_distance": config.max_distance,
        "feed_forward_proj": "gated-gelu" if feed_forward == "gated-gelu_new" else feed_forward,
        "tie_word_embeddings": config.tie_output,
        "scale_decoder_outputs": config.tie_output and config.scale_embeddings,
    }


def _stack(stack: str, config: Mapping[str, Any]) -> Iterator[tuple[str, Weight]]:
    attentions = {"self": "SelfAttention", **({"cross": "EncDecAttention"} if stack == "decoder" else {})}
    linear = {"expand": "wi_0", "gate": "wi_1"} if config["gated"] else {"expand": "wi"}
    for index in range(config[f"{stack}_layers"]):
        ours, theirs = f"{stack}/layer_{index}", f"{stack}.block.{index}.layer"
        for number, (kind, attention) in enumerate(attentions.items()):
            yield f"{ours}/{kind}_residual/norm/scale", Weight((f"{theirs}.{number}.layer_norm.weight",))
            for name in ("query", "key", "value", "output"):
                factor = config["key_dim"] ** 0.5 if name == "query" else 1.0  # T5 does not divide by √d_k
                source = f"{theirs}.{number}.{attention}.{name[0]}.weight"
                yield f"{ours}/{kind}_attention/{name}/kernel", Weight((source,), factor)
        theirs = f"{theirs}.{len(attentions)}"
        yield f"{ours}/feed_forward_residual/norm/scale", Weight((f"{theirs}.layer_norm.weight",))
        for name, short in {**linear, "contract": "wo"}.items():
            yield f"{ours}/feed_forward/{name}/kernel", Weight((f"{theirs}.DenseReluDense.{short}.weight",))
    positions = f"{stack}.block.0.layer.0.SelfAttention.relative_attention_bias.weight"
    yield f"{stack}/layer_0/self_attention/positions/table", Weight((positions,))
    yield f"{stack}/final_norm/scale", Weight((f"{stack}.final_layer_norm.weight",))


def text(repository: Repository, config: Mapping[str, Any], request: Request) -> Text:
    segmenter, pieces = read_segmenter(repository, "spiece.model")
    check_framing(repository, before=[], after=["</s>"])
    words, controls = added_tokens(repository)
    controls = _unlisted_tokens(repository, pieces, words) | controls
    ids = {piece: index for index, piece in enumerate(pieces)} | words
    pad = config.get("pad_token_id", 0)
    start = config.get("decoder_start_token_id")
    special = pad, ids["<unk>"], pad if start is None else start, config.get("eos_token_id", 1)
    side = Side(segmenter, ids, controls, special, config["vocab_size"], matched_whole(repository, words | controls))

    tasks = config.get("task_specific_params") or {}
    prefix, languages = _prefix_and_languages(request, tasks, config.get("prefix"))
    task: dict[str, Any] = next(
        (each for each in tasks.values() if each.get("prefix", "").split() == prefix.split()), {}
    )
    prefix_pieces = sentencepiece.SentencePieceProcessor(model_proto=segmenter).encode(prefix, out_type=str)
    # transformers' `generate` reads none of a task's settings. Its limit is the one that changes no finished output.
    return Text(side, side, prefix_pieces, [], languages, two_languages(languages), task.get("max_length"))


def _unlisted_tokens(repository: Repository, pieces: list[str], words: Mapping[str, int]) -> dict[str, int]:
    """Older folders only count the sentinels, which follow the pieces in reverse. mT5's are among its pieces."""
    if repository.has("tokenizer.json"):
        return {}
    count = repository.json("tokenizer_config.json", optional=True).get("extra_ids", 100)
    if any("<extra_id_0>" in piece for piece in pieces):
        count = 0
    sentinels = {f"<extra_id_{number}>": len(pieces) + count - 1 - number for number in range(count)}
    tokens = sentinels | repository.json("added_tokens.json", optional=True)
    return {token: index for token, index in tokens.items() if token not in words}


def _prefix_and_languages(request: Request, tasks: Mapping[str, Any], own_prefix: str | None) -> tuple[str, Languages]:
    source, target = request.source_language, request.target_language
    directions = {
        (match[1], match[2]): task["prefix"]
        for name, task in tasks.items()
        if (match := re.fullmatch(r"translation_(\w+)_to_(\w+)", name))
    }
    if request.prefix is None and directions and (source or target):
        source = choose_language(source, {each for each, _ in directions}, "source")
        target = choose_language(target, {to for each, to in directions if each == source}, "target")
        return directions[source, target], (source, target)
    prefix = own_prefix if request.prefix is None else request.prefix
    if prefix is None and two_languages((source, target)):
        raise InputError(
            "This model's config lists no translation tasks, so the languages alone do not tell it what to do. Give "
            "its instruction, such as --prefix 'translate English to German: ' (prefix= in Python). If it needs none, "
            "or you will fine-tune it, give --prefix ''."
        )
    if prefix is None:
        logger.warning(
            "No words are put before a text, so each must state its own task. To fix one task, give a --prefix "
            "(prefix= in Python). A model that was only pretrained, as mT5 was, needs fine-tuning."
        )
    elif named := re.fullmatch(r"\s*translate (?:from )?(\w+) (?:in)?to (\w+)\W*", prefix, re.IGNORECASE):
        source, target = source or language_of(named[1]), target or language_of(named[2])
    return prefix or "", (source, target)
