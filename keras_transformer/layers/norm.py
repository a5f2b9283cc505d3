"""Layer normalization (Ba et al. 2016) and RMSNorm (Zhang and Sennrich 2019)."""

from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from keras_transformer.layers.common import Shape, Tensor, register

EPSILON = 1e-6


def _mean(x: Tensor) -> Tensor:
    return ops.mean(x, axis=-1, keepdims=True)


def _standardize(x: Tensor) -> tuple[Tensor, Tensor]:
    centered = x - _mean(x)
    inverse_std = ops.rsqrt(_mean(ops.square(centered)) + EPSILON)
    return centered * inverse_std, inverse_std


@ops.custom_gradient
def _standardize_with_short_gradient(x: Tensor) -> tuple[Tensor, Callable[..., Tensor]]:
    """The closed-form gradient passes over the activations half as often as the automatic one."""
    y, inverse_std = _standardize(x)

    def gradient(*args: Tensor, upstream: Tensor | None = None) -> Tensor:
        dy = args[0] if upstream is None else upstream  # PyTorch passes it by name
        return (dy - _mean(dy) - y * _mean(dy * y)) * inverse_std

    return y, gradient


@register
class LayerNorm(keras.Layer):
    """(x - mean) / std * scale + offset over the last axis, computed in the weights' precision."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "autocast": False})
        self.supports_masking = True

    def build(self, shape: Shape) -> None:
        self.scale = self.add_weight(shape[-1:], "ones", name="scale")
        self.offset = self.add_weight(shape[-1:], "zeros", name="offset")

    def call(self, x: Tensor, training: bool | None = None) -> Tensor:
        x = ops.cast(x, self.variable_dtype)
        y = _standardize_with_short_gradient(x) if training else _standardize(x)[0]
        return ops.cast(ops.add(y * self.scale, self.offset), self.compute_dtype)


@register
class RMSNorm(keras.Layer):
    """x / rms(x) * scale over the last axis, computed in the weights' precision."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "autocast": False})
        self.supports_masking = True

    def build(self, shape: Shape) -> None:
        self.scale = self.add_weight(shape[-1:], "ones", name="scale")

    def call(self, x: Tensor, training: bool | None = None) -> Tensor:
        x = ops.cast(x, self.variable_dtype)
        return ops.cast(x * ops.rsqrt(_mean(ops.square(x)) + EPSILON) * self.scale, self.compute_dtype)


NORMS: dict[str, type[keras.Layer]] = {"layer": LayerNorm, "rms": RMSNorm}
