"""The connection around each sublayer (sections 3.1 and 5.4)."""

from collections.abc import Callable
from typing import Any

import keras

from keras_transformer.layers.dropout import Dropout
from keras_transformer.layers.tensors import Shape, Tensor


class Residual(keras.Layer):
    """Owns where the norm goes.

    Post-norm, the paper's: norm(x + dropout(sublayer(x))).
    Pre-norm: x + dropout(sublayer(norm(x))).
    """

    def __init__(self, norm: keras.Layer, *, dropout: float, norm_first: bool, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.norm, self.norm_first = norm, norm_first
        self.dropout = Dropout(dropout, dtype=self.dtype_policy, name="dropout")

    def build(self, shape: Shape) -> None:
        self.norm.build(shape)

    def around(self, x: Tensor, sublayer: Callable[[Tensor], Any], training: bool | None = False) -> Any:
        """If the sublayer returns a pair, its second half, such as attention weights, is handed on as it is."""
        result = sublayer(self.norm(x, training=training) if self.norm_first else x)
        update = result[0] if isinstance(result, tuple) else result
        x = x + self.dropout(update, training=training)
        if not self.norm_first:
            x = self.norm(x, training=training)
        return (x, *result[1:]) if isinstance(result, tuple) else x
