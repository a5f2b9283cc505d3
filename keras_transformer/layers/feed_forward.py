"""The position-wise feed-forward network (section 3.3)."""

from typing import Any

import keras

from keras_transformer.layers.common import Shape, Tensor, check_sizes, register, sequence_width
from keras_transformer.layers.projection import Projection


@register
class FeedForward(keras.Layer):
    """FFN(x) = activation(x W1 + b1) W2 + b2.

    Args:
        d_model: Width of the input and the output.
        d_ff: Width of the hidden layer.
        activation: Any Keras activation, such as "relu", "gelu" or "silu".
        gated: Multiply the hidden layer by a second projection of x (Shazeer 2020).
            With "gelu" that is GEGLU, and with "silu" it is SwiGLU.
    """

    def __init__(self, d_model: int, d_ff: int, *, activation: str = "relu", gated: bool = False, **kwargs: Any):
        super().__init__(**kwargs)
        check_sizes(d_model=d_model, d_ff=d_ff)
        self.supports_masking = True
        self.d_model, self.d_ff = d_model, d_ff
        self.expand = Projection(d_ff, activation=activation, dtype=self.dtype_policy, name="expand")
        self.gate = Projection(d_ff, dtype=self.dtype_policy, name="gate") if gated else None
        self.contract = Projection(d_model, dtype=self.dtype_policy, name="contract")

    def build(self, shape: Shape) -> None:
        sequence_width(self, shape, self.d_model)
        self.expand.build(shape)
        if self.gate is not None:
            self.gate.build(shape)
        self.contract.build((*shape[:-1], self.d_ff))

    def call(self, x: Tensor) -> Tensor:
        hidden = self.expand(x)
        if self.gate is not None:
            hidden = hidden * self.gate(x)
        return self.contract(hidden)

    def compute_output_shape(self, shape: Shape) -> Shape:
        return shape

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "d_model": self.d_model,
            "d_ff": self.d_ff,
            "activation": keras.activations.serialize(self.expand.activation),
            "gated": self.gate is not None,
        }
