"""Dropout from one random byte a value."""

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
        if not training or not self.rate or width is None or width % 4 or not hasattr(ops, "view"):  # older Keras
            return super().call(x, training=training)
        vectors, seed = ops.shape(x)[:-1], self.seed_generator
        words = keras.random.randint((*vectors, width // 4), -(2**31), 2**31 - 1, dtype="int32", seed=seed)
        random_bytes = ops.cast(ops.reshape(ops.view(words, "uint8"), ops.shape(x)), x.dtype)
        rounding = keras.random.uniform((*vectors, 1), dtype="float32", seed=seed)
        threshold = ops.cast(ops.floor(256 * self.rate + rounding), x.dtype)
        # Arithmetic on whole numbers gives 0 or 1, and runs several times faster than a comparison.
        kept = ops.minimum(ops.relu(random_bytes - (threshold - 1)), 1)
        return x * (kept * (1 / (1 - self.rate)))
