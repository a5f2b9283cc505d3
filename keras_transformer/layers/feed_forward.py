"""The position-wise feed-forward network (section 3.3)."""

from typing import Any

import keras

from keras_transformer.layers.checks import check_sizes, sequence_width
from keras_transformer.layers.projection import Projection, fresh_objects, kernel_options
from keras_transformer.layers.saving import Composite, register
from keras_transformer.layers.tensors import Shape, Tensor


def gelu_tanh(x: Tensor) -> Tensor:
    return keras.activations.gelu(x, approximate=True)


@register
class FeedForward(Composite):
    """FFN(x) = activation(x W1 + b1) W2 + b2, which is equation 2 when the activation is max(0, ·).

    Args:
        d_model: Width of the input and the output.
        d_ff: Width of the hidden layer.
        activation: Any Keras activation, such as "relu", "gelu" or "silu", or "gelu_tanh" for its approximation.
        gated: Multiply the hidden layer by a second projection of x (Shazeer 2020).
            With "gelu" that is GEGLU, and with "silu" it is SwiGLU.
        use_bias: False leaves out b1 and b2.
        kernel_initializer: For each W. By default Glorot's.
        kernel_regularizer: For each W.
    """

    def __init__(
        self,
        d_model: int,
        d_ff: int,
        *,
        activation: str = "relu",
        gated: bool = False,
        use_bias: bool = True,
        kernel_initializer: Any = None,
        kernel_regularizer: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        check_sizes(d_model=d_model, d_ff=d_ff)
        self.supports_masking = True
        self.d_model, self.d_ff = d_model, d_ff
        self.kernel_options = kernel_options(kernel_initializer, kernel_regularizer)

        def projection(name: str, units: int, activation: Any = None) -> Projection:
            options = fresh_objects(self.kernel_options)
            return Projection(units, activation, use_bias=use_bias, **options, dtype=self.dtype_policy, name=name)

        self.expand = projection("expand", d_ff, gelu_tanh if activation == "gelu_tanh" else activation)
        self.gate = projection("gate", d_ff) if gated else None
        self.contract = projection("contract", d_model)

    def build(self, shape: Shape) -> None:
        sequence_width(self, shape, self.d_model)
        self.expand.build(shape)
        if self.gate is not None:
            self.gate.build(shape)
        self.contract.build((*shape[:-1], self.d_ff))
        self._pass_on_freezing()

    def call(self, x: Tensor) -> Tensor:
        hidden = self.expand(x)  # activation(x W1 + b1)
        if self.gate is not None:
            hidden = hidden * self.gate(x)
        return self.contract(hidden)

    def compute_output_shape(self, shape: Shape) -> Shape:
        return shape

    def get_config(self) -> dict[str, Any]:
        activation = self.expand.activation
        return {
            **super().get_config(),
            "d_model": self.d_model,
            "d_ff": self.d_ff,
            "activation": "gelu_tanh" if activation is gelu_tanh else keras.activations.serialize(activation),
            "gated": self.gate is not None,
            "use_bias": self.expand.use_bias,
            **self.kernel_options,
        }
