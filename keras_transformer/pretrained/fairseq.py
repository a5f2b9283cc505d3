"""The network of Marian, M2M100, BART and Whisper, which transformers lays out alike, as fairseq did."""

from collections.abc import Iterator, Mapping
from typing import Any

from keras_transformer.config import TransformerConfig
from keras_transformer.pretrained.family import PUBLISHED_ACTIVATIONS, Weight, activation
from keras_transformer.support.errors import InputError

FIRST_PIECES = ("<s>", "<pad>", "</s>", "<unk>")
TABLES = (
    *("model.shared.weight", "model.encoder.embed_tokens.weight", "model.decoder.embed_tokens.weight"),
    "lm_head.weight",
)


def network(config: Mapping[str, Any], *, norm_first: bool) -> tuple[dict[str, Any], dict[str, Weight]]:
    """Our config, and the weights of the layers."""
    for size in ("ffn_dim", "attention_heads"):
        if config[f"encoder_{size}"] != config[f"decoder_{size}"]:
            raise InputError(f"This model's encoder_{size} and decoder_{size} differ, which is not supported.")
    ours = {name: config[name] for name in ("encoder_layers", "decoder_layers", "d_model")}
    ours.update(d_ff=config["encoder_ffn_dim"], num_heads=config["encoder_attention_heads"], norm_first=norm_first)
    ours.update(activation=activation(config["activation_function"]), scale_embeddings=config["scale_embedding"])
    ours.update(dropout=config.get("dropout", 0.1), norm_epsilon=1e-5)
    return ours, weights_of(dict(_modules(ours)))


def published_config(config: TransformerConfig) -> dict[str, Any]:
    """The config that `network` would read as the nearest to ours."""
    published = {name: getattr(config, name) for name in ("encoder_layers", "decoder_layers", "d_model", "dropout")}
    for stack in ("encoder", "decoder"):
        published |= {f"{stack}_ffn_dim": config.d_ff, f"{stack}_attention_heads": config.num_heads}
    published.update(activation_function=PUBLISHED_ACTIVATIONS[config.activation])
    return {**published, "scale_embedding": config.scale_embeddings, "attention_dropout": config.attention_dropout}


def weights_of(modules: Mapping[str, str]) -> dict[str, Weight]:
    """`modules` has PyTorch's name for each of our norms and projections."""
    weights: dict[str, Weight] = {}
    for ours, theirs in modules.items():
        weight, bias = ("scale", "offset") if ours.endswith("norm") else ("kernel", "bias")
        weights |= {f"{ours}/{weight}": Weight((f"{theirs}.weight",)), f"{ours}/{bias}": Weight((f"{theirs}.bias",))}
    return weights


def _modules(config: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    for stack in ("encoder", "decoder"):
        attentions = {"self": "self_attn", "cross": "encoder_attn"} if stack == "decoder" else {"self": "self_attn"}
        for index in range(config[f"{stack}_layers"]):
            ours, theirs = f"{stack}/layer_{index}", f"model.{stack}.layers.{index}"
            for kind, attention in attentions.items():
                yield f"{ours}/{kind}_residual/norm", f"{theirs}.{attention}_layer_norm"
                for projection, short in {"query": "q", "key": "k", "value": "v", "output": "out"}.items():
                    yield f"{ours}/{kind}_attention/{projection}", f"{theirs}.{attention}.{short}_proj"
            yield f"{ours}/feed_forward/expand", f"{theirs}.fc1"
            yield f"{ours}/feed_forward/contract", f"{theirs}.fc2"
            yield f"{ours}/feed_forward_residual/norm", f"{theirs}.final_layer_norm"
        if config["norm_first"]:
            yield f"{stack}/final_norm", f"model.{stack}.layer_norm"
