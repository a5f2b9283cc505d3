"""A script that loads a SavedModel as a server does, runs its warm-up requests, and prints the scores.

It uses a session over the saved graph, because `tf.saved_model.load` accepts models that the server rejects.
"""

import json
import sys

import tensorflow as tf
import tensorflow_text  # noqa: F401 (registers the SentencePiece ops)
from tensorflow_serving.apis import prediction_log_pb2


def main(folder: str) -> None:
    scores: list[float] = []
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        signatures = tf.compat.v1.saved_model.load(session, ["serve"], folder).signature_def
        for record in tf.compat.v1.io.tf_record_iterator(f"{folder}/assets.extra/tf_serving_warmup_requests"):
            request = prediction_log_pb2.PredictionLog.FromString(record).predict_log.request
            name = request.model_spec.signature_name
            feeds = {signatures[name].inputs[key].name: tf.make_ndarray(value) for key, value in request.inputs.items()}
            outputs = session.run({key: tensor.name for key, tensor in signatures[name].outputs.items()}, feeds)
            scores = outputs["score"].tolist() if "score" in outputs else scores
    print(json.dumps({"score": scores}))


if __name__ == "__main__":
    main(sys.argv[1])
