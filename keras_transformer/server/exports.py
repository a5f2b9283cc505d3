"""Serving an exported SavedModel."""

import json
from functools import partial
from pathlib import Path
from typing import Any

import tensorflow as tf
import tensorflow_text  # noqa: F401 (registers the SentencePiece ops)
from tensorflow_serving.apis import prediction_log_pb2

from keras_transformer.export.probes import PROBES
from keras_transformer.export.saved_model import DESCRIPTION
from keras_transformer.server.models import Model, Signature, languages_with
from keras_transformer.support.errors import InputError


def latest_export(folder: Path) -> Path | None:
    versions = [path.parent for path in folder.glob("*/saved_model.pb") if is_version(path.parent)]
    own = folder if (folder / "saved_model.pb").exists() else None
    return max(versions, key=lambda path: int(path.name), default=own)


def is_version(folder: Path) -> bool:
    return folder.name.isascii() and folder.name.isdigit()


def open_export(name: str, folder: Path) -> Model:
    """In a session over the saved graph, as TensorFlow Serving runs it."""
    session = tf.compat.v1.Session(graph=tf.Graph())
    try:
        with session.graph.as_default():
            definitions = tf.compat.v1.saved_model.load(session, ["serve"], str(folder)).signature_def
        examples, facts = _warmup_requests(folder), folder / DESCRIPTION
        known = json.loads(facts.read_bytes()) if facts.exists() else {}
    except (tf.errors.OpError, OSError, RuntimeError, ValueError) as error:
        raise InputError(f"{folder} cannot be loaded ({error!s:.200}). Export it again.") from None

    def run(definition: Any, **columns: tf.Tensor) -> dict[str, Any]:
        feeds = {definition.inputs[key].name: column.numpy() for key, column in columns.items()}
        return session.run({key: tensor.name for key, tensor in definition.outputs.items()}, feeds)

    model = Model(name, {}, int(folder.name) if is_version(folder) else 1)
    for key, definition in definitions.items():
        specs = [tf.TensorSpec(each.tensor_shape, each.dtype) for each in definition.inputs.values()]
        if specs and all(spec.is_compatible_with(tf.TensorSpec([None], tf.string)) for spec in specs):
            example = examples.get(key) or dict.fromkeys(definition.inputs, PROBES)
            model.signatures[key] = Signature(partial(run, definition), example, definition)
    if not model.signatures:
        raise InputError(f"{folder} takes no batch of strings, as our exports do. Serve it with TensorFlow Serving.")
    model.languages = languages_with(known.get("languages", (None, None)), known.get("tag"))
    model.for_documents = model if known.get("protect") else None
    return model


def _warmup_requests(folder: Path) -> dict[str, dict[str, Any]]:
    path = folder / "assets.extra" / "tf_serving_warmup_requests"
    records = tf.data.TFRecordDataset(str(path)).as_numpy_iterator() if path.exists() else []
    requests = (prediction_log_pb2.PredictionLog.FromString(record).predict_log.request for record in records)
    return {
        each.model_spec.signature_name: {name: list(tf.make_ndarray(value)) for name, value in each.inputs.items()}
        for each in requests
    }
