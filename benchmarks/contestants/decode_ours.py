"""The SavedModel, text to text, in a session with default options, as the stock server runs it."""

import tensorflow as tf
import tensorflow_text  # noqa: F401
from turns import TASK, requests, take_turns

session = tf.compat.v1.Session(graph=tf.Graph())
with session.graph.as_default():
    signature = tf.compat.v1.saved_model.load(session, ["serve"], TASK["savedmodel"]).signature_def["serving_default"]
translate = session.make_callable(signature.outputs["translation"].name, [signature.inputs["text"].name])
take_turns(lambda size: sum(len(text.split()) for texts in requests(size, "texts") for text in translate(texts)))
