"""A model's ONNX graphs in a folder, which is published only if they compute what the model does."""

import json
from collections.abc import Mapping
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from keras_transformer.decoding.cache_check import can_use_cache, logits_agree
from keras_transformer.export.onnx import import_onnx_runtime
from keras_transformer.export.probes import Live, servable_copy
from keras_transformer.layers.long_attention import LONG
from keras_transformer.model import Transformer
from keras_transformer.support.errors import InputError
from keras_transformer.support.files import draft_folder, require_empty

MOST_MOVED = 0.25
REMEDY = "Use the engine tensorflow, or export a SavedModel."


def write_onnx(graph: Live, folder: Path, quantization: str) -> Path:
    """With the tokenizers, and the ids of their pieces."""
    if graph.models[1:]:
        raise InputError("An ensemble cannot be exported as ONNX. Export each of its translators, or a SavedModel.")
    source, target = graph.tokenizer, graph.target_tokenizer
    vocabulary = {
        "source_pieces": source.pieces(range(source.vocab_size)),
        "target_pieces": target.pieces(range(target.vocab_size)),
        "source_prefix": [*source.source_prefix, *graph.tag_ids],
        "source_suffix": source.source_suffix,
        "target_prefix": target.target_prefix,
    }
    name = "merges.txt" if source.is_byte_level else "tokenizer.model"
    files = {name: source.model, "vocabulary.json": json.dumps(vocabulary).encode()}
    if target.model != source.model:
        files["target_tokenizer.model"] = target.model
    return write_model(graph.models[0], folder, quantization, long_sources=graph.max_pieces > LONG, files=files)


def write_model(
    model: Transformer,
    folder: Path,
    quantization: str,
    long_sources: bool,
    cache_in_place: bool = False,
    files: Mapping[str, bytes] = {},
) -> Path:
    import_onnx_runtime()
    from keras_transformer.export.onnx import conversion, graph_files

    require_empty(folder)
    if not can_use_cache(model):
        raise InputError(f"ONNX Runtime decodes with a cache, and this model's own classes cannot. {REMEDY}")
    copy = servable_copy(model)
    try:
        graphs = conversion.graphs_of(copy, quantization, long_sources, cache_in_place)
    except (ValueError, RuntimeError) as error:
        raise InputError(f"This model cannot be converted to ONNX ({error!s:.200}). {REMEDY}") from error
    with draft_folder(folder.resolve().parent) as draft:
        draft.mkdir()
        graph_files.write_graphs(graphs, draft)
        for name, content in files.items():
            (draft / name).write_bytes(content)
        _check(draft, copy, quantization)
        draft.rename(folder.resolve())
    return folder


def _check(folder: Path, model: Transformer, quantization: str) -> None:
    """On two sources with two hypotheses each, as in a beam search."""
    runtime, (source, target) = import_onnx_runtime(), model.example_inputs()
    sources = keras.tree.map_structure(lambda part: tf.repeat(part, 2, axis=0), source)
    decoding = runtime.Decoding(runtime.Sessions(folder, 1), [part.numpy() for part in tf.nest.flatten(sources)])
    parents, steps = np.array([0, 0, 1, 1], np.int32), []
    for position, token in enumerate(target.numpy()[0]):
        steps.append(decoding.sessions.logits(decoding.hidden(np.full(4, token, np.int32), position, parents)))
        parents = np.array([1, 0, 3, 3], np.int32)
    found = np.concatenate(steps)
    expected = np.repeat(model((source, target), training=False)[0], 4, axis=0)
    # Rounding moves the logits of unlikely pieces far, so int8 is judged by the probability that has moved.
    moved = np.abs(tf.nn.softmax(found) - tf.nn.softmax(expected)).sum(axis=1).mean() / 2
    if not (moved < MOST_MOVED if quantization == "int8" else logits_agree(found, expected, quantization)):
        raise InputError(f"In ONNX Runtime this model gives other logits than its own, in {quantization}. {REMEDY}")
