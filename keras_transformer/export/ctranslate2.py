"""A model for the CTranslate2 engine, built from its own spec classes."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from keras_transformer.export.probes import PROBES, Live, check_scores, servable_copy
from keras_transformer.layers import PositionalEmbedding
from keras_transformer.model import Transformer
from keras_transformer.support.errors import InputError
from keras_transformer.support.files import draft_folder, require_empty
from keras_transformer.support.special_ids import END

ACTIVATIONS = {"relu": "RELU", "gelu": "GELU", "gelu_tanh": "GELUTanh", "silu": "SWISH"}
MOST_POSITIONS = 2**16  # the engine needs them as a table


def import_ctranslate2() -> Any:
    try:
        import ctranslate2
    except ImportError:
        raise InputError(
            'CTranslate2 needs the extra `ctranslate2`. In the checkout: pip install ".[ctranslate2]"'
        ) from None
    return ctranslate2


def framing_of(graph: Live) -> dict[str, list[str]]:
    """The pieces that the engine's caller puts around each source, and makes each output begin with."""
    suffix = graph.tokenizer.source_suffix  # without one, the engine adds the end token itself
    return {
        "source_prefix": graph.tokenizer.pieces([*graph.tokenizer.source_prefix, *graph.tag_ids]),
        "target_prefix": graph.target_tokenizer.pieces(graph.target_tokenizer.target_prefix),
        "source_suffix": graph.tokenizer.pieces([END, *suffix] if suffix else []),
    }


def write_ctranslate2(graph: Live, folder: Path, quantization: str, positions: int | None = None) -> Path:
    """By default there are `positions` for the longest source and output that the graph's options allow."""
    ctranslate2, prefixes = import_ctranslate2(), framing_of(graph)
    require_empty(folder)
    model = servable_copy(graph.models[0])
    refuse_inexpressible([model, *graph.models[1:]])

    most = min(graph.max_pieces, MOST_POSITIONS)
    if not prefixes["source_suffix"]:
        del prefixes["source_suffix"]
    longest = max(most, int(graph.limits(most))) + sum(map(len, prefixes.values()))
    spec = _spec(ctranslate2.specs, model, positions or min(longest + 1, MOST_POSITIONS))
    spec.register_source_vocabulary(graph.tokenizer.pieces(range(graph.tokenizer.vocab_size)))
    spec.register_target_vocabulary(graph.target_tokenizer.pieces(range(graph.target_tokenizer.vocab_size)))
    spec.config.add_source_eos = "source_suffix" not in prefixes
    spec.validate()
    spec.optimize(quantization=quantization)

    with draft_folder(folder.resolve().parent) as draft:
        draft.mkdir()
        spec.save(str(draft))
        (draft / ("merges.txt" if graph.tokenizer.is_byte_level else "tokenizer.model")).write_bytes(
            graph.tokenizer.model
        )
        if graph.target_tokenizer.model != graph.tokenizer.model:
            (draft / "target_tokenizer.model").write_bytes(graph.target_tokenizer.model)
        (draft / "prefixes.json").write_text(json.dumps(prefixes))
        _check(ctranslate2.Translator(str(draft)), graph, rounded=quantization != "float32")
        draft.rename(folder.resolve())
    return folder


def _check(engine: Any, live: Live, rounded: bool) -> None:
    source, target = live.tokenizer, live.target_tokenizer
    source_prefix, target_prefix, source_suffix = framing_of(live).values()
    texts = [
        text
        for text in ("A", *PROBES)
        if 0 < max(source.count_pieces(text), target.count_pieces(text)) <= live.max_pieces
    ]
    results = engine.score_batch(
        [source_prefix + source.pieces(source.ids(text)) + source_suffix for text in texts],
        [target_prefix + target.pieces(target.ids(text)) for text in texts],
    )
    check_scores([sum(each.log_probs[len(target_prefix) :]) for each in results], live, texts, rounded=rounded)


def refuse_inexpressible(models: Sequence[Transformer]) -> None:
    (model, *others), remedy = models, "Use the engine tensorflow, or export a SavedModel."
    if others:
        raise InputError(f"CTranslate2 cannot express an ensemble. {remedy}")
    if type(model) is not Transformer or model.has_own_layers or model.front_end is not None:
        raise InputError(f"CTranslate2 cannot express classes of your own. {remedy}")
    config, head_dim = model.config, model.config.d_model / model.config.num_heads
    allowed = {
        "positions": ("sinusoidal", "learned", "rotary", "bucketed"),
        "value_dim": (None, config.key_dim or head_dim),
        "num_key_value_heads": (None, config.num_heads),
        "window": (None,),
    }
    for name, values in allowed.items():
        if (value := getattr(config, name)) not in values:
            raise InputError(f"CTranslate2 cannot express {name}={value!r}. {remedy}")


def _spec(specs: Any, model: Transformer, positions: int) -> Any:
    config = model.config
    shared = {
        "num_heads": config.num_heads,
        "head_dim": config.key_dim,
        "pre_norm": config.norm_first,
        "activation": specs.Activation[ACTIVATIONS[config.activation]],
        "ffn_glu": config.gated,
        "rms_norm": config.norm == "rms",
        "relative_attention_bias": config.positions == "bucketed",
        "layernorm_embedding": config.embedding_norm,
    }
    if config.positions == "rotary":
        shared.update(rotary_dim=0, rotary_interleave=False)  # 0 turns every feature
    encoder = specs.TransformerEncoderSpec(config.encoder_layers, **shared)
    decoder = specs.TransformerDecoderSpec(config.decoder_layers, **shared)
    _copy_embedding(encoder, encoder.embeddings[0], model.source_embedding, positions)
    _copy_embedding(decoder, decoder.embeddings, model.target_embedding, positions)
    table, bias = model.target_embedding.output_weights()
    decoder.projection.weight = decoder.embeddings.weight if config.tie_output else table.numpy()
    if bias is not None:
        decoder.projection.bias = bias.numpy()
    _copy_stack(encoder, model.encoder)
    _copy_stack(decoder, model.decoder)

    spec = specs.TransformerSpec(encoder, decoder)
    spec.config.layer_norm_epsilon = config.norm_epsilon
    return spec


def _copy_embedding(stack: Any, spec: Any, embedding: PositionalEmbedding, length: int) -> None:
    spec.weight, stack.scale_embeddings = embedding.table.numpy(), embedding.scale
    if embedding.normalize is not None:
        _copy_norm(stack.layernorm_embedding, embedding.normalize)
    if (encoding := embedding.encoding) is not None:  # the engine's own sinusoids are not interleaved, and start at 1
        table = encoding.table if encoding.learned else encoding.fixed_vectors(length)
        # Scoring always adds an end token, even to an output that was cut at the last position.
        stack.position_encodings.encodings = np.pad(table.numpy(), [(0, 1), (0, 0)])
    elif hasattr(stack, "position_encodings"):  # its encoder adds positions even beside rotary ones
        stack.position_encodings.encodings = np.zeros((length, embedding.d_model), np.float32)


def _copy_stack(spec: Any, stack: Any) -> None:
    for layer_spec, layer in zip(spec.layer, stack.layers, strict=True):
        own, forward = layer.self_attention, layer.feed_forward
        _copy_norm(layer_spec.self_attention.layer_norm, layer.self_residual.norm)
        _copy_linear(layer_spec.self_attention.linear[0], own.to_query, own.to_key, own.to_value)
        _copy_linear(layer_spec.self_attention.linear[1], own.to_output)
        if hasattr(layer_spec.self_attention, "relative_attention_bias"):
            layer_spec.self_attention.relative_attention_bias = own.positions.table.numpy().T.copy()
            layer_spec.self_attention.relative_attention_max_distance = np.int32(own.positions.max_distance)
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
    if projections[0].use_bias:
        spec.bias = np.concatenate([projection.bias.numpy() for projection in projections])


def _copy_norm(spec: Any, norm: Any) -> None:
    spec.gamma = norm.scale.numpy()
    if hasattr(norm, "offset"):
        spec.beta = norm.offset.numpy()
