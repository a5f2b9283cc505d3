"""One vector for a whole sequence."""

from typing import Any

import keras
from keras import ops

from keras_transformer.layers.saving import register
from keras_transformer.layers.tensors import Shape, Tensor


@register
class MeanPooling(keras.Layer):
    """The mean over the real positions of `[batch, length, width]`.

    A row with none, as an empty text has, gives zeros. Keras's `GlobalAveragePooling1D` gives it NaN.
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.supports_masking = True

    def call(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        real = ops.ones_like(x[:, :, :1]) if mask is None else ops.cast(mask, x.dtype)[:, :, None]
        return ops.sum(x * (real / ops.maximum(ops.sum(real, axis=1, keepdims=True), 1)), axis=1)

    def compute_mask(self, x: Tensor, previous_mask: Tensor | None = None) -> None:
        return None

    def compute_output_shape(self, shape: Shape) -> Shape:
        return shape[0], shape[2]
