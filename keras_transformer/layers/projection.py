"""A linear map applied at every position."""

import keras
from keras import ops

from keras_transformer.layers.common import Tensor, register, reshape


@register
class Projection(keras.layers.Dense):
    """`Dense` as one matrix product over all positions.

    On `[batch, length, width]`, TensorFlow would take the kernel's gradient once a row and sum them.
    """

    def call(self, x: Tensor, training: bool | None = None) -> Tensor:
        rows = super().call(ops.reshape(x, (-1, x.shape[-1])))
        return reshape(rows, (*ops.shape(x)[:-1], self.units))
