"""An engine has a copy of the weights, so before each search it must know whether the model's own have changed."""

import numpy as np
import tensorflow as tf

from keras_transformer.model import Transformer


class WeightWatch:
    """Reading all of t5-small's weights takes as long as several steps of a search, so they are read only in doubt.

    TensorFlow never writes to a variable's memory while a tensor shares it: it moves the variable. So weights that
    are still where we hold them are unchanged.
    """

    def __init__(self, model: Transformer) -> None:
        self._model = model
        self._held: list[np.ndarray] = []
        self._addresses: list[int] = []
        self._fingerprint = b""
        read = tf.function(lambda: list(map(tf.convert_to_tensor, model.weights)), autograph=False)
        self._read = read.get_concrete_function()

    def fingerprint(self) -> bytes:
        views = [np.asarray(memoryview(tensor)) for tensor in self._read()]
        if (addresses := [view.ctypes.data for view in views]) != self._addresses:
            self._fingerprint = weights_fingerprint(self._model).numpy()
            self._held, self._addresses = views, addresses
        return self._fingerprint


def weights_fingerprint(model: Transformer) -> tf.Tensor:
    """One string that depends on every number of every weight. It costs one reading of them, and no copy."""
    hashes = [tf.fingerprint(tf.reshape(weight, [1, -1])) for weight in model.weights]
    return tf.io.serialize_tensor(tf.concat(hashes, axis=0))
