"""The connection around each sublayer (sections 3.1 and 5.4)."""

from typing import Any

import keras

from keras_transformer.layers.common import Shape, Tensor
from keras_transformer.layers.dropout import Dropout
from keras_transformer.layers.norm import NORMS


class Residual(keras.Layer):
    """Owns where the norm goes. Use it as `residual.join(x, sublayer(residual.branch(x)))`.

    Post-norm, the paper's: norm(x + dropout(sublayer(x))).
    Pre-norm: x + dropout(sublayer(norm(x))).
    """

    def __init__(self, *, dropout: float, norm: str, norm_first: bool, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.norm_first = norm_first
        self.norm = NORMS[norm](dtype=self.dtype_policy, name="norm")
        self.dropout = Dropout(dropout, dtype=self.dtype_policy, name="dropout")

    def build(self, shape: Shape) -> None:
        self.norm.build(shape)

    def branch(self, x: Tensor, training: bool | None = None) -> Tensor:
        """What the sublayer reads."""
        return self.norm(x, training=training) if self.norm_first else x

    def join(self, x: Tensor, update: Tensor, training: bool | None = None) -> Tensor:
        """The input with the sublayer's output added."""
        x = x + self.dropout(update, training=training)
        return x if self.norm_first else self.norm(x, training=training)
