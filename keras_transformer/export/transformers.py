"""A model for transformers: a family's import, run backwards. It needs neither transformers nor PyTorch."""

import json
import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from safetensors.numpy import save_file

from keras_transformer.config import TransformerConfig
from keras_transformer.export.probes import Live, servable_copy
from keras_transformer.export.transformers_tokenizers import published_ids, tokenizer_files, typed_prefix
from keras_transformer.layers.names import named_weights
from keras_transformer.model import Transformer
from keras_transformer.pretrained import fairseq, marian, t5
from keras_transformer.pretrained.building import BY_PIECE, BY_POSITION, copied_roles
from keras_transformer.pretrained.family import Architecture, Weight
from keras_transformer.pretrained.generation import generation_config
from keras_transformer.pretrained.importing import FAMILIES
from keras_transformer.storage.model_card import model_card
from keras_transformer.storage.origin import Origin
from keras_transformer.support.errors import InputError
from keras_transformer.support.files import draft_folder, require_empty
from keras_transformer.support.languages import Languages
from keras_transformer.support.special_ids import END, PAD, START

logger = logging.getLogger(__name__)

CLASSES = {
    "marian": "MarianMTModel",
    "pegasus": "PegasusForConditionalGeneration",  # Marian's network with pre-norm, which `tiny` has
    "t5": "T5ForConditionalGeneration",
    "mt5": "MT5ForConditionalGeneration",
    "m2m_100": "M2M100ForConditionalGeneration",
    "bart": "BartForConditionalGeneration",
    "mbart": "MBartForConditionalGeneration",
}
MOST_POSITIONS = 2**14  # transformers keeps sinusoids as a table
REMEDY = "Export a SavedModel, or share it with push_to_hub."


class Fit(NamedTuple):
    published: dict[str, Any]  # config.json
    architecture: Architecture
    misfits: list[str]


def write_transformers(graph: Live, folder: Path, origin: Origin | None, languages: Languages) -> Path:
    require_empty(folder)
    model, source, target = servable_copy(graph.models[0]), graph.tokenizer, graph.target_tokenizer
    if graph.models[1:] or type(model) is not Transformer or model.has_own_layers or model.front_end is not None:
        raise InputError(f"transformers cannot express an ensemble, or classes of your own. {REMEDY}")
    ids = published_ids(source), published_ids(target)
    kinds = sorted(CLASSES, key=lambda kind: not origin or kind != origin.family)  # its own wins a tie
    fit = min((_fit(model, kind, ids[1]) for kind in kinds), key=lambda each: len(each.misfits))
    published, kind = fit.published, fit.published["model_type"]
    if fit.misfits:
        raise InputError(
            f"No family of transformers fits. The nearest, {kind}, cannot express {' or '.join(fit.misfits)}. {REMEDY}"
        )

    most = min(graph.max_pieces, MOST_POSITIONS)
    limit, prefix = int(graph.limits(most)), typed_prefix(source, graph.options.tag)
    roles = {"pad_token_id": PAD, "decoder_start_token_id": START, "eos_token_id": END}
    special = {**{name: ids[1][role] for name, role in roles.items()}, "forced_eos_token_id": None}
    published.update(special, architectures=[CLASSES[kind]], is_encoder_decoder=True, vocab_size=max(ids[0]) + 1)
    published.update({"prefix": prefix} if prefix else {})
    if model.config.positions == "sinusoidal":
        published["max_position_embeddings"] = max(most + len(graph.tag_ids), limit) + 3  # with the special tokens
    if kind == "marian":
        published.update(decoder_vocab_size=max(ids[1]) + 1, pad_token_id=min(ids[0][PAD], ids[1][PAD]))
    tensors = _tensors(model, fit, ids)
    files = {
        "config.json": published,
        "generation_config.json": special | generation_config(graph.options, limit, target, ids[1]),
        "README.md": model_card(model.config, origin, languages, "transformers", _use(prefix)).encode(),
        **tokenizer_files(source, target, kind, languages, separate=bool(model.config.target_vocab_size)),
    }
    with draft_folder(folder.resolve().parent) as draft:
        draft.mkdir()
        for name, content in files.items():
            encoded = content if isinstance(content, bytes) else json.dumps(content, indent=1).encode()
            (draft / name).write_bytes(encoded)
        save_file(tensors, draft / "model.safetensors", {"format": "pt"})
        draft.rename(folder.resolve())
    if prefix:
        logger.warning(f"In transformers, put {prefix!r} before each text.")
    if graph.options.handles_text:
        logger.warning("transformers gets only the model. Its callers split sentences and keep placeholders.")
    return folder


def _use(prefix: str) -> str:
    use = "Load it with `AutoModelForSeq2SeqLM` and `AutoTokenizer`."
    return f"{use} Put `{json.dumps(prefix, ensure_ascii=False)}` before each text." if prefix else use


def _fit(model: Transformer, kind: str, ids: list[int]) -> Fit:
    """A family fits if importing its nearest config would give this model again."""
    config, family = model.config, FAMILIES.get(kind, marian)
    published = {"model_type": kind, **family.published_config(config)}
    if kind == "pegasus":  # it has one table
        published["share_encoder_decoder_embeddings"] = True
    architecture = family.architecture(published, {})
    sizes: dict[str, Any] = {"vocab_size": config.vocab_size}
    if "target_embedding/table" in architecture.weights:
        sizes["target_vocab_size"] = config.target_vocab_size
    ours, theirs = (
        _essentials({**vars(TransformerConfig(vocab_size=4)), **each})
        for each in (vars(config), architecture.config | sizes)
    )
    misfits = [f"{name}={getattr(config, name)!r}" for name in ours if ours[name] != theirs.get(name, ours[name])]
    bias = model.target_embedding.output_weights()[1]
    has_room = any(name.endswith("output_bias") for name in architecture.weights)
    if bias is not None and not has_room and np.delete(bias.numpy(), copied_roles(ids)).any():
        misfits.append("an output bias that was trained")
    if family is t5 and ids[START] == ids[END]:
        misfits.append("one token that both starts and ends an output")
    return Fit(published, architecture, misfits)


def _essentials(config: dict[str, Any]) -> dict[str, Any]:
    """The fields that decide what a model computes, with one spelling for each meaning."""
    config["key_dim"] = config["key_dim"] or config["d_model"] / config["num_heads"]
    config["value_dim"] = None if config["value_dim"] == config["key_dim"] else config["value_dim"]
    config["num_key_value_heads"] = config["num_key_value_heads"] or config["num_heads"]
    config["separate_positions"] |= config["embedding_norm"]
    if config["sinusoids"] == "interleaved":  # see `_in_halves`
        config["sinusoids"] = "halves"
    unread = {"dropout", "attention_dropout", "output_bias", "train_output_bias", "kernel_initializer", "rotary_base"}
    unread |= set() if config["positions"] == "learned" else {"max_positions"}
    unread |= set() if config["positions"] == "bucketed" else {"position_buckets", "max_distance"}
    if config["positions"] == "sinusoidal":  # they give each vector a variance near 1, beside which this is rounding
        config["norm_epsilon"] = max(config["norm_epsilon"], 1e-5)
    else:
        unread |= {"sinusoids", "first_position"}
    return {name: value for name, value in config.items() if name not in unread}


def _tensors(model: Transformer, fit: Fit, ids: tuple[list[int], list[int]]) -> dict[str, np.ndarray]:
    """It unties the tables in `fit.published`, if it must."""
    published, weights = fit.published, dict(fit.architecture.weights)
    arrays = {name: weight.numpy() for name, weight in named_weights(model).items()}
    if published["model_type"] == "pegasus":  # it looks for its sinusoids among the weights
        encoding: Any = model.source_embedding.encoding
        sinusoids = encoding.fixed_vectors(published["max_position_embeddings"]).numpy()
        for stack in ("encoder", "decoder"):
            arrays[f"{stack}/positions/table"] = sinusoids
            weights[f"{stack}/positions/table"] = Weight((f"model.{stack}.embed_positions.weight",))
    if model.config.positions == "sinusoidal" and model.config.sinusoids == "interleaved":
        arrays = dict(_in_halves(arrays, model.config.d_model))

    # Where one token both starts and ends, fine-tuning has moved its two rows apart. Only the decoder reads the first.
    table = arrays["target_embedding/table" if model.config.target_vocab_size else "embedding/table"]
    drift = table[START] - table[END] if ids[1][START] == ids[1][END] else np.zeros(1)
    if model.config.positions == "learned":
        scale = model.config.d_model**0.5 if model.config.scale_embeddings else 1
        arrays["target_embedding/positions/table"][0] += scale * drift
    elif drift.any():
        published["tie_word_embeddings"] = False
    untied = FAMILIES.get(published["model_type"]) is not t5 and not published.get("tie_word_embeddings", True)

    tensors: dict[str, np.ndarray] = {}
    for name, array in arrays.items():
        if name.endswith("output_bias") and name not in weights:  # it holds only zeros
            continue
        weight = weights[name]
        if BY_POSITION.fullmatch(name):
            array = np.pad(array, [(weight.first_row, 0), (0, 0)])
        elif BY_PIECE.fullmatch(name):
            array = _in_published_order(array, ids[name != "embedding/table"])
        else:
            array = array.T
        stored = np.ascontiguousarray(array / np.float32(weight.factor))
        tensors |= dict.fromkeys(weight.names if untied else weight.names[:1], stored)
    if untied and drift.any():
        decoders = tensors[fairseq.TABLES[2]] = tensors[fairseq.TABLES[2]].copy()
        decoders[ids[1][START]] = table[START]
    return tensors


def _in_published_order(array: np.ndarray, ids: list[int]) -> np.ndarray:
    kept = np.delete(np.arange(len(ids)), copied_roles(ids))
    rows = array[kept[np.argsort(np.take(ids, kept))]]
    return rows[None] if array.ndim == 1 else rows


def _in_halves(arrays: dict[str, np.ndarray], d_model: int) -> Iterator[tuple[str, np.ndarray]]:
    """The same model, with its features in the order that puts all the sines before all the cosines."""
    order = np.r_[0:d_model:2, 1:d_model:2]
    for name, array in arrays.items():
        if re.search(r"/(query|key|value|expand)/", name) or name.endswith("output_bias"):  # these read the features
            yield name, array[order] if name.endswith("kernel") else array
        else:
            yield name, array[..., order]
