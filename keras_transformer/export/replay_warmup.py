"""A script that loads a SavedModel as a server does, runs its warm-up requests, and prints the scores.

It reads the folder's path from standard input. It uses a session over the saved graph, because `tf.saved_model.load`
accepts models that the server rejects.
"""

import gc
import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import tensorflow as tf
import tensorflow_text  # noqa: F401 (registers the SentencePiece ops)
from tensorflow_serving.apis import prediction_log_pb2


def unoptimized() -> tf.compat.v1.ConfigProto:
    """Optimizing the graph would take several times as long as all the rest. Inlined, each op still gets its kernel."""
    config = tf.compat.v1.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    config.graph_options.optimizer_options.opt_level = tf.compat.v1.OptimizerOptions.L0
    config.graph_options.optimizer_options.do_function_inlining = True
    return config


def warmup_scores(folder: str) -> list[float]:
    """The output "score" of the last request that has one."""

    def answer(record: bytes) -> dict[str, Any]:
        request = prediction_log_pb2.PredictionLog.FromString(record).predict_log.request
        signature = signatures[request.model_spec.signature_name]
        feeds = {signature.inputs[key].name: tf.make_ndarray(value) for key, value in request.inputs.items()}
        return session.run({key: tensor.name for key, tensor in signature.outputs.items()}, feeds)

    with tf.compat.v1.Session(graph=tf.Graph(), config=unoptimized()) as session, ThreadPoolExecutor() as threads:
        signatures = tf.compat.v1.saved_model.load(session, ["serve"], folder).signature_def
        records = tf.compat.v1.io.tf_record_iterator(f"{folder}/assets.extra/tf_serving_warmup_requests")
        return [outputs["score"].tolist() for outputs in threads.map(answer, records) if "score" in outputs][-1]


if __name__ == "__main__":
    gc.disable()
    print(json.dumps({"score": warmup_scores(os.fsdecode(sys.stdin.buffer.read()))}), flush=True)
    os._exit(0)  # freeing the graphs would take seconds
