"""A SavedModel for stock TensorFlow Serving. `translation/signatures.py` says what a translator's takes and gives."""

import errno
import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import tensorflow as tf
from tensorflow_serving.apis import predict_pb2, prediction_log_pb2

from keras_transformer.support.errors import InputError
from keras_transformer.support.files import draft_folder
from keras_transformer.support.progress import stages

DESCRIPTION = "assets.extra/keras_transformer.json"  # for `serve`. TensorFlow Serving does not read it
Requests: TypeAlias = Mapping[str, Mapping[str, Sequence[str | bytes]]]  # for each signature, a value of each input


class Servable(NamedTuple):
    module: tf.Module  # holds all that the signatures use
    signatures: dict[str, Any]
    warmup_requests: Requests
    description: Mapping[str, Any]


def write_saved_model(build: Callable[[], Servable], check: Callable[[list[float]], None], folder: Path) -> Path:
    """Write, check, and only then rename to the next version. The server ignores names that are no number.

    `check` gets the output "score" of the last warm-up request that has one, as a new process computed it.
    """
    if (folder / "saved_model.pb").exists():
        raise InputError(f"{folder} is itself a SavedModel. Give the folder that holds the numbered versions.")
    with _new_process() as scores_of, stages(3) as begin:
        begin("Tracing the model")
        servable = build()
        with draft_folder(folder) as draft:
            begin("Writing the SavedModel")
            tf.saved_model.save(servable.module, str(draft), signatures=servable.signatures)
            _write_warmup(draft, servable.warmup_requests)
            (draft / DESCRIPTION).write_text(json.dumps(servable.description))
            begin("Checking it in a new process")
            check(scores_of(draft))
            return _publish(draft, folder)


def _write_warmup(draft: Path, requests: Requests) -> None:
    (draft / "assets.extra").mkdir()
    with tf.io.TFRecordWriter(str(draft / "assets.extra" / "tf_serving_warmup_requests")) as writer:
        for signature, inputs in requests.items():
            request = predict_pb2.PredictRequest()
            request.model_spec.signature_name = signature
            for name, texts in inputs.items():
                request.inputs[name].CopyFrom(tf.make_tensor_proto(texts, tf.string))
            log = prediction_log_pb2.PredictionLog(predict_log=prediction_log_pb2.PredictLog(request=request))
            writer.write(log.SerializeToString())


@contextmanager
def _new_process() -> Iterator[Callable[[Path], list[float]]]:
    """An export must answer all its warm-up requests there. It starts now, to load TensorFlow in the meantime."""
    command = [sys.executable, "-P", str(Path(__file__).with_name("replay_warmup.py"))]
    environment = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}  # this process may hold the GPU's memory
    pipes: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)

    def scores_of(draft: Path) -> list[float]:
        output, errors = process.communicate(os.fsencode(draft.absolute()))
        if process.returncode:
            cause = errors.decode(errors="replace").strip().splitlines()[-1:] or [f"exit status {process.returncode}"]
            raise InputError(f"The export did not load in a new process, so it was not published: {cause[0]:.300}")
        return json.loads(output.splitlines()[-1])["score"]

    with subprocess.Popen(command, env=environment, **pipes) as process:
        try:
            yield scores_of
        finally:
            process.kill()


def _publish(draft: Path, folder: Path) -> Path:
    while True:
        versions = [int(path.name) for path in folder.iterdir() if path.name.isascii() and path.name.isdigit()]
        try:
            return draft.rename(folder / str(max(versions, default=0) + 1))
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):  # else another export took that number
                raise
