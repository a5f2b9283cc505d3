"""Translate through TensorFlow Serving's gRPC API. It needs tensorflow-serving-api."""

import argparse

import grpc
import tensorflow as tf
from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("texts", nargs="+")
parser.add_argument("--server", default="localhost:8500")
arguments = parser.parse_args()

request = predict_pb2.PredictRequest()
request.model_spec.name = "translator"
request.inputs["text"].CopyFrom(tf.make_tensor_proto(arguments.texts, tf.string))
with grpc.insecure_channel(arguments.server) as channel:
    outputs = prediction_service_pb2_grpc.PredictionServiceStub(channel).Predict(request, timeout=600).outputs
for text, status in zip(tf.make_ndarray(outputs["translation"]), tf.make_ndarray(outputs["status"]), strict=True):
    print(text.decode() if status in (b"ok", b"truncated") else f"[{status.decode()}]")
