"""A linear map applied at every position."""

from typing import Any

import keras
from keras import ops

from keras_transformer.layers.blank import unless_blank
from keras_transformer.layers.saving import register
from keras_transformer.layers.tensors import Tensor, reshape


def kernel_options(initializer: Any, regularizer: Any) -> dict[str, Any]:
    """Those that are given, as configs under the names that `Dense` takes."""
    options = {"kernel_initializer": initializer, "kernel_regularizer": regularizer}
    return keras.saving.serialize_keras_object({name: value for name, value in options.items() if value is not None})


def fresh_objects(options: dict[str, Any]) -> dict[str, Any]:
    """New objects from their configs. Each projection needs its own, as one initializer repeats its numbers."""
    return keras.saving.deserialize_keras_object(dict(options))


@register
class Projection(keras.layers.Dense):
    """`Dense` as one matrix product over all positions.

    On `[batch, length, width]`, TensorFlow would take the kernel's gradient once a row and sum them.
    """

    def add_weight(self, *args: Any, **options: Any) -> keras.Variable:
        if options.get("name") == "kernel":
            options["initializer"] = unless_blank(options["initializer"])
        return super().add_weight(*args, **options)

    def call(self, x: Tensor, training: bool | None = None) -> Tensor:
        rows = ops.reshape(x, (-1, x.shape[-1]))
        rows = self._with_adapters(rows) if self.lora_enabled else super().call(rows)
        return reshape(rows, (*ops.shape(x)[:-1], self.units))

    def _with_adapters(self, rows: Tensor) -> Tensor:
        """x W + (x A) B. Keras forms W + A B first, and so pays for a gradient as large as the frozen W."""
        frozen = next(weight for weight in self.weights if weight.name == "kernel")
        low_rank = ops.matmul(rows, self.lora_kernel_a) * (self.lora_alpha / self.lora_rank)
        rows = ops.matmul(rows, frozen) + ops.matmul(low_rank, self.lora_kernel_b)
        return self.activation(rows if self.bias is None else rows + self.bias)

    def quantize(self, mode: str | None = None, type_check: bool = True, **options: Any) -> None:
        super().quantize(mode, type_check=False, **options)  # Keras would skip a subclass of Dense

    def load_own_variables(self, store: Any) -> None:
        super().load_own_variables(store)
        if self.lora_enabled:  # Keras has merged the adapters and set both to 0, where neither gets a gradient
            self.lora_kernel_a.assign(keras.initializers.HeUniform()(self.lora_kernel_a.shape))
