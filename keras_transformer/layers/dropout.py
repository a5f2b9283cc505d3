"""Dropout from one random byte a value."""

import math
from typing import Any

import keras
from keras import ops

from keras_transformer.layers.tensors import Tensor


class Dropout(keras.layers.Dropout):
    """On a CPU, random bits are most of dropout's cost, and Keras draws 32 for each value.

    A value is dropped if its byte is below 256 * rate. That threshold is rounded up or down at random
    for each vector, so that the chance of a drop is `rate` exactly.
    """

    def __init__(self, rate: float, **kwargs: Any) -> None:
        if not 0 <= rate < 1:
            raise ValueError(f"dropout must be at least 0 and below 1, but is {rate}.")
        super().__init__(rate, **kwargs)

    def call(self, x: Tensor, training: bool | None = False) -> Tensor:
        width = x.shape[-1]
        fills_words = width is not None and width % 4 == 0
        can_split_words = hasattr(ops, "view")  # older Keras cannot
        if not (training and self.rate and fills_words and can_split_words):
            return super().call(x, training=training)
        shape = ops.shape(x)
        random_bytes = ops.cast(self._random_bytes(shape), x.dtype)
        rounding = keras.random.uniform((*shape[:-1], 1), dtype="float32", seed=self.seed_generator)
        threshold = ops.cast(ops.floor(256 * self.rate + rounding), x.dtype)
        # Arithmetic on whole numbers gives 0 or 1, and runs several times faster than a comparison.
        kept = ops.minimum(ops.relu(random_bytes - (threshold - 1)), 1)
        return x * (kept * (1 / (1 - self.rate)))

    def _random_bytes(self, shape: tuple[Tensor, ...]) -> Tensor:
        *leading, width = shape
        words_shape = (math.prod(leading), width // 4)
        words = keras.random.randint(words_shape, -(2**31), 2**31 - 1, "int32", seed=self.seed_generator)
        # The second view reshapes, and TensorFlow reshapes a GPU's int32 in the host's memory.
        words = ops.view(words, "float32")
        return ops.reshape(ops.view(words, "uint8"), shape)
