"""What a family's file says of a published model, and the parts that families have in common."""

import logging
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from keras_transformer.config import TransformerConfig
from keras_transformer.errors import InputError
from keras_transformer.languages import Languages, standard
from keras_transformer.pretrained.hub import Repository

logger = logging.getLogger(__name__)

ACTIVATIONS = {"relu": "relu", "gelu": "gelu", "gelu_new": "gelu_tanh", "swish": "silu", "silu": "silu"}
PUBLISHED_ACTIVATIONS = {ours: theirs for theirs, ours in ACTIVATIONS.items()}
FAIRSEQ_PIECES = ("<s>", "<pad>", "</s>", "<unk>")  # the first ids
FAIRSEQ_TABLES = (
    *("model.shared.weight", "model.encoder.embed_tokens.weight", "model.decoder.embed_tokens.weight"),
    "lm_head.weight",
)


class Request(NamedTuple):
    source_language: str | None
    target_language: str | None
    prefix: str | None


class Side(NamedTuple):
    """The source's or the target's text, in the published model's own ids."""

    segmenter: bytes  # a SentencePiece model, or byte-level merges
    pieces: Mapping[str, int]
    controls: Mapping[str, int]  # tokens that spell no text
    special_ids: tuple[int, int, int, int]  # padding, unknown, the decoder's start, and the end
    rows: int  # of the embedding table


class Text(NamedTuple):
    source: Side
    target: Side
    source_prefix: list[str]
    target_prefix: list[str]
    languages: tuple[str | None, str | None]  # in the model's own codes
    translates: bool = True
    max_length: int | None = None  # as published for the task, in place of the generation config's
    source_suffix: tuple[str, ...] = ()


class Weight(NamedTuple):
    """Where one of our weights comes from."""

    names: tuple[str, ...]  # a tied weight may be stored under any or all of several
    factor: float = 1.0
    optional: bool = False  # zeros stand in for it
    first_row: int = 0  # of a table of positions: those before it are never read


class Architecture(NamedTuple):
    config: dict[str, Any]  # fields of `TransformerConfig`, but for those of the vocabulary
    weights: dict[str, Weight]
    unused: str  # a pattern for stored weights that the original does not read either
    max_positions: int | None = None  # past which it was never trained


def activation(name: str) -> str:
    if name not in ACTIVATIONS:
        raise InputError(f"The activation {name!r} is not supported. Those that are: {', '.join(ACTIVATIONS)}.")
    return ACTIVATIONS[name]


def two_languages(languages: Languages) -> bool:
    """How a model that can do any task is known to translate."""
    return all(languages) and standard(languages[0]) != standard(languages[1])


def added_tokens(repository: Repository) -> tuple[dict[str, int], dict[str, int]]:
    """The tokens that were added to the SentencePiece model's: those of text, and the controls."""
    listed = repository.json("tokenizer_config.json", optional=True).get("added_tokens_decoder") or {}
    tokens = [{**token, "id": int(index)} for index, token in listed.items()]
    tokens += repository.json("tokenizer.json", optional=True).get("added_tokens", [])
    words, controls = (
        {t["content"]: t["id"] for t in tokens if bool(t.get("special")) == kind} for kind in (False, True)
    )
    if words:
        logger.warning(
            f"{len(words):,} tokens such as {next(iter(words))!r} were added to this model's tokenizer. It can write "
            "them, but in a source text they are cut into ordinary pieces."
        )
    return words, controls


def fairseq_network(config: Mapping[str, Any], *, norm_first: bool) -> tuple[dict[str, Any], dict[str, Weight]]:
    """The config and the layers' weights of Marian, M2M100 and BART, which transformers lays out alike."""
    for size in ("ffn_dim", "attention_heads"):
        if config[f"encoder_{size}"] != config[f"decoder_{size}"]:
            raise InputError(f"This model's encoder_{size} and decoder_{size} differ, which is not supported.")
    ours = {name: config[name] for name in ("encoder_layers", "decoder_layers", "d_model")}
    ours.update(d_ff=config["encoder_ffn_dim"], num_heads=config["encoder_attention_heads"], norm_first=norm_first)
    ours.update(activation=activation(config["activation_function"]), scale_embeddings=config["scale_embedding"])
    ours.update(dropout=config.get("dropout", 0.1), norm_epsilon=1e-5)
    weights: dict[str, Weight] = {}
    for stack in ("encoder", "decoder"):
        for index in range(ours[f"{stack}_layers"]):
            weights.update(_fairseq_layer(f"{stack}/layer_{index}", f"model.{stack}.layers.{index}", stack))
        if norm_first:
            weights.update(weight_and_bias(f"{stack}/final_norm", f"model.{stack}.layer_norm", ("scale", "offset")))
    return ours, weights


def fairseq_config(config: TransformerConfig) -> dict[str, Any]:
    """The published config that `fairseq_network` would read as the nearest to ours."""
    published = {name: getattr(config, name) for name in ("encoder_layers", "decoder_layers", "d_model", "dropout")}
    for stack in ("encoder", "decoder"):
        published |= {f"{stack}_ffn_dim": config.d_ff, f"{stack}_attention_heads": config.num_heads}
    published.update(activation_function=PUBLISHED_ACTIVATIONS[config.activation])
    return {**published, "scale_embedding": config.scale_embeddings, "attention_dropout": config.attention_dropout}


def _fairseq_layer(ours: str, theirs: str, stack: str) -> Iterator[tuple[str, Weight]]:
    attentions = {"self": "self_attn", "cross": "encoder_attn"} if stack == "decoder" else {"self": "self_attn"}
    for kind, attention in attentions.items():
        yield from weight_and_bias(
            f"{ours}/{kind}_residual/norm", f"{theirs}.{attention}_layer_norm", ("scale", "offset")
        )
        for projection, short in {"query": "q", "key": "k", "value": "v", "output": "out"}.items():
            yield from weight_and_bias(f"{ours}/{kind}_attention/{projection}", f"{theirs}.{attention}.{short}_proj")
    yield from weight_and_bias(f"{ours}/feed_forward/expand", f"{theirs}.fc1")
    yield from weight_and_bias(f"{ours}/feed_forward/contract", f"{theirs}.fc2")
    yield from weight_and_bias(f"{ours}/feed_forward_residual/norm", f"{theirs}.final_layer_norm", ("scale", "offset"))


def weight_and_bias(
    ours: str, theirs: str, names: Collection[str] = ("kernel", "bias")
) -> Iterator[tuple[str, Weight]]:
    for our_name, their_name in zip(names, ("weight", "bias"), strict=True):
        yield f"{ours}/{our_name}", Weight((f"{theirs}.{their_name}",))
