"""One vector for a whole sequence."""

from typing import Any

from keras import ops

from keras_transformer.layers.base import PaddedLayer
from keras_transformer.layers.saving import register
from keras_transformer.layers.tensors import Shape, Tensor


@register
class MeanPooling(PaddedLayer):
    """The mean over the real positions of `[batch, length, width]`.

    A row with none, as an empty text has, gives zeros. Keras's `GlobalAveragePooling1D` gives it NaN.
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.supports_masking = True

    def call(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        if mask is None:
            return ops.sum(x / ops.cast(ops.maximum(ops.shape(x)[1], 1), x.dtype), axis=1)
        real = ops.expand_dims(ops.cast(mask, x.dtype), 2)  # LiteRT cannot add an axis by indexing
        count = ops.maximum(ops.sum(real, axis=1, keepdims=True), 1)
        return ops.sum(x * (real / count), axis=1)

    def compute_mask(self, x: Tensor, previous_mask: Tensor | None = None) -> None:
        return None

    def compute_output_shape(self, shape: Shape) -> Shape:
        return shape[0], shape[2]
