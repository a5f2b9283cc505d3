"""A model for the CTranslate2 engine, built from its own spec classes."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from keras_transformer.config import TransformerConfig
from keras_transformer.errors import InputError
from keras_transformer.layers import PositionalEmbedding
from keras_transformer.layers.norm import EPSILON
from keras_transformer.layers.positions import sinusoids
from keras_transformer.text_graph import EXTRA_LENGTH, TextGraph


def write_ctranslate2(graph: TextGraph, folder: Path, quantization: str) -> Path:
    try:
        from ctranslate2 import specs
    except ImportError:
        raise InputError(
            'This format needs the extra `ctranslate2`. In the checkout: pip install ".[ctranslate2]"'
        ) from None
    if len(graph.models) > 1:
        raise InputError("CTranslate2 cannot express an ensemble. Export one translator, or a SavedModel.")
    if folder.exists() and any(folder.iterdir()):
        raise InputError(f"{folder} is not empty. Name a new folder, or remove it first.")
    model, config = graph.models[0], graph.models[0].config
    _refuse_inexpressible(config)

    shared = {
        "num_heads": config.num_heads,
        "pre_norm": config.norm_first,
        "activation": specs.Activation[{"relu": "RELU", "gelu": "GELU", "silu": "SWISH"}[config.activation]],
        "ffn_glu": config.gated,
        "rms_norm": config.norm == "rms",
    }
    if config.positions == "rotary":
        shared.update(rotary_dim=0, rotary_interleave=False)  # 0 turns every feature
    encoder = specs.TransformerEncoderSpec(config.encoder_layers, **shared)
    decoder = specs.TransformerDecoderSpec(config.decoder_layers, **shared)
    length = max(graph.max_pieces + EXTRA_LENGTH, graph.options.max_length or 0) + 1
    _copy_embedding(encoder, encoder.embeddings[0], model.source_embedding, length)
    _copy_embedding(decoder, decoder.embeddings, model.target_embedding, length)
    decoder.projection.weight = decoder.embeddings.weight
    _copy_stack(encoder, model.encoder)
    _copy_stack(decoder, model.decoder)

    spec = specs.TransformerSpec(encoder, decoder)
    spec.config.add_source_eos = True
    spec.config.layer_norm_epsilon = EPSILON
    spec.register_source_vocabulary(graph.tokenizer.pieces(range(graph.tokenizer.vocab_size)))
    spec.register_target_vocabulary(graph.target_tokenizer.pieces(range(graph.target_tokenizer.vocab_size)))
    spec.validate()
    spec.optimize(quantization=quantization)

    folder.resolve().parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder.resolve().parent) as staging:
        draft = Path(staging, "model")
        draft.mkdir()
        spec.save(str(draft))
        (draft / "tokenizer.model").write_bytes(graph.tokenizer.model)
        if graph.target_tokenizer.model != graph.tokenizer.model:
            (draft / "target_tokenizer.model").write_bytes(graph.target_tokenizer.model)
        draft.rename(folder.resolve())
    return folder


def _refuse_inexpressible(config: TransformerConfig) -> None:
    head_dim = config.d_model / config.num_heads
    allowed = {
        "positions": ("sinusoidal", "learned", "rotary"),
        "key_dim": (None, head_dim),
        "value_dim": (None, head_dim),
        "num_key_value_heads": (None, config.num_heads),
    }
    for name, values in allowed.items():
        if (value := getattr(config, name)) not in values:
            raise InputError(f"The CTranslate2 export cannot express {name}={value!r}. Export a SavedModel.")


def _copy_embedding(stack: Any, spec: Any, embedding: PositionalEmbedding, length: int) -> None:
    spec.weight = embedding.table.numpy()
    if embedding.encoding is not None:  # the engine's own sinusoids are not interleaved, and start at 1
        table = embedding.encoding.table if embedding.encoding.learned else sinusoids(length, embedding.d_model)
        stack.position_encodings.encodings = table.numpy()
    elif hasattr(stack, "position_encodings"):  # its encoder adds positions even beside rotary ones
        stack.position_encodings.encodings = np.zeros((length, embedding.d_model), np.float32)


def _copy_stack(spec: Any, stack: Any) -> None:
    for layer_spec, layer in zip(spec.layer, stack.layers, strict=True):
        own, forward = layer.self_attention, layer.feed_forward
        _copy_norm(layer_spec.self_attention.layer_norm, layer.self_residual.norm)
        _copy_linear(layer_spec.self_attention.linear[0], own.to_query, own.to_key, own.to_value)
        _copy_linear(layer_spec.self_attention.linear[1], own.to_output)
        if (cross := getattr(layer, "cross_attention", None)) is not None:
            _copy_norm(layer_spec.attention.layer_norm, layer.cross_residual.norm)
            _copy_linear(layer_spec.attention.linear[0], cross.to_query)
            _copy_linear(layer_spec.attention.linear[1], cross.to_key, cross.to_value)
            _copy_linear(layer_spec.attention.linear[2], cross.to_output)
        _copy_norm(layer_spec.ffn.layer_norm, layer.feed_forward_residual.norm)
        _copy_linear(layer_spec.ffn.linear_0, forward.expand)
        if forward.gate is not None:
            _copy_linear(layer_spec.ffn.linear_0_noact, forward.gate)
        _copy_linear(layer_spec.ffn.linear_1, forward.contract)
    if stack.final_norm is not None:
        _copy_norm(spec.layer_norm, stack.final_norm)


def _copy_linear(spec: Any, *projections: Any) -> None:
    spec.weight = np.concatenate([projection.kernel.numpy().T for projection in projections])
    spec.bias = np.concatenate([projection.bias.numpy() for projection in projections])


def _copy_norm(spec: Any, norm: Any) -> None:
    spec.gamma = norm.scale.numpy()
    if hasattr(norm, "offset"):
        spec.beta = norm.offset.numpy()
