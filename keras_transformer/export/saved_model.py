"""A SavedModel for stock TensorFlow Serving: text in and text out, with the batch as every tensor's first axis."""

import errno
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow_serving.apis import predict_pb2, prediction_log_pb2

from keras_transformer.errors import InputError
from keras_transformer.model import Transformer
from keras_transformer.text_graph import TextGraph, output_matrix

PROBES = ["A dog runs.", "", "Two people stand in front of a small house."]
WARMUP_REQUESTS = {
    "serving_default": {"text": PROBES},
    "n_best": {"text": PROBES},
    "score": {"source": PROBES, "target": PROBES},
}


def write_saved_model(graph: TextGraph, folder: Path) -> Path:
    """Write, check, and only then rename to the next version. The server ignores names that are no number."""
    if (folder / "saved_model.pb").exists():
        raise InputError(f"{folder} is itself a SavedModel. Give the folder that holds the numbered versions.")
    models = [_plain_copy(model) for model in graph.models]
    matrices = [tf.Variable(output_matrix(model), trainable=False) for model in models]
    graph = TextGraph(models, graph.tokenizer, graph.target_tokenizer, graph.options, matrices)
    # The server's loader cannot find the variables of a Keras model held by a module, so hold them directly.
    module = tf.Module()
    module.weights = [weight.value for model in models for weight in model.weights] + matrices
    module.tokenizers = [graph.tokenizer.trackable, graph.target_tokenizer.trackable]

    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as staging:
        draft = Path(staging, "model")
        tf.saved_model.save(module, str(draft), signatures=_signatures(graph))
        _write_warmup(draft)
        _check_in_new_process(draft, graph)
        return _publish(draft, folder)


def _plain_copy(model: Transformer) -> Transformer:
    """In float32, on one device, without an optimizer."""
    copy = Transformer(model.config, dtype="float32")
    copy.set_weights(weights := model.get_weights())
    if not all(np.isfinite(weight).all() for weight in weights):
        raise InputError("The model's weights hold NaN or infinity, so it cannot be served. Train it again.")
    return copy


def _signatures(graph: TextGraph) -> dict[str, Any]:
    def n_best(text: tf.Tensor, count: int = graph.options.list_length) -> dict[str, tf.Tensor]:
        found = graph.translate(text, count)
        decoded = found.decoded
        return {
            "translation": found.texts,
            "score": decoded.scores,
            "finished": decoded.finished,
            "status": found.status,
        }

    def best(text: tf.Tensor) -> dict[str, tf.Tensor]:
        return {name: value if name == "status" else value[:, 0] for name, value in n_best(text, 1).items()}

    def score(source: tf.Tensor, target: tf.Tensor) -> dict[str, tf.Tensor]:
        return dict(zip(("score", "status"), graph.score(source, target), strict=True))

    return {
        name: tf.function(function, autograph=False).get_concrete_function(
            *(tf.TensorSpec([None], tf.string, name=key) for key in WARMUP_REQUESTS[name])
        )
        for name, function in (("serving_default", best), ("n_best", n_best), ("score", score))
    }


def _write_warmup(draft: Path) -> None:
    (draft / "assets.extra").mkdir()
    with tf.io.TFRecordWriter(str(draft / "assets.extra" / "tf_serving_warmup_requests")) as writer:
        for signature, inputs in WARMUP_REQUESTS.items():
            request = predict_pb2.PredictRequest()
            request.model_spec.signature_name = signature
            for name, texts in inputs.items():
                request.inputs[name].CopyFrom(tf.make_tensor_proto(texts, tf.string))
            log = prediction_log_pb2.PredictionLog(predict_log=prediction_log_pb2.PredictLog(request=request))
            writer.write(log.SerializeToString())


def _check_in_new_process(draft: Path, graph: TextGraph) -> None:
    """The export must answer its warm-up requests there, and score them as the model does here."""
    command = [sys.executable, "-P", str(Path(__file__).with_name("replay_warmup.py")), str(draft)]
    environment = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}  # this process may hold the GPU's memory
    result = subprocess.run(command, capture_output=True, text=True, errors="replace", env=environment, check=False)
    if result.returncode:
        cause = result.stderr.strip().splitlines()[-1:] or [f"exit status {result.returncode}"]
        raise InputError(f"The export did not load in a new process, so it was not published: {cause[0]:.300}")
    scores = json.loads(result.stdout.splitlines()[-1])
    expected = graph.score(tf.constant(PROBES), tf.constant(PROBES))[0].numpy()
    if not np.allclose(scores["score"], expected, rtol=1e-2):
        raise InputError("The export scores differently in a new process, so it was not published.")


def _publish(draft: Path, folder: Path) -> Path:
    while True:
        versions = [int(path.name) for path in folder.iterdir() if path.name.isascii() and path.name.isdigit()]
        try:
            return draft.rename(folder / str(max(versions, default=0) + 1))
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):  # else another export took that number
                raise
