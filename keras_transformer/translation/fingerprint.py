"""Telling whether a model's weights have changed. TensorFlow keeps no count of the writes to a variable."""

import tensorflow as tf

from keras_transformer.model import Transformer


def weights_fingerprint(model: Transformer) -> tf.Tensor:
    """One string that depends on every number of every weight. It costs one reading of them, and no copy."""
    hashes = [tf.fingerprint(tf.reshape(weight, [1, -1])) for weight in model.weights]
    return tf.io.serialize_tensor(tf.concat(hashes, axis=0))
