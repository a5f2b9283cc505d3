"""Layer normalization (Ba et al. 2016) and RMSNorm (Zhang and Sennrich 2019)."""

from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from keras_transformer.layers.saving import register
from keras_transformer.layers.tensors import Shape, Tensor

EPSILON = 1e-6


def _mean(x: Tensor) -> Tensor:
    return ops.mean(x, axis=-1, keepdims=True)


def _normalize(x: Tensor, epsilon: float, center: bool) -> tuple[Tensor, Tensor]:
    """x over its root mean square, and the inverse of that. With `center`, the mean is taken off first."""
    if center:
        x = x - _mean(x)
    inverse_rms = ops.rsqrt(_mean(ops.square(x)) + epsilon)
    return x * inverse_rms, inverse_rms


def _normalized(x: Tensor, epsilon: float, center: bool, training: bool | None) -> Tensor:
    """In training, with a closed-form gradient. It takes half the passes of the automatic one, and keeps no input."""

    def with_gradient(x: Tensor) -> tuple[Tensor, Callable[..., Tensor]]:
        y, inverse_rms = _normalize(x, epsilon, center)

        def gradient(*args: Tensor, upstream: Tensor | None = None) -> Tensor:
            dy = args[0] if upstream is None else upstream  # PyTorch passes it by name
            centered = dy - _mean(dy) if center else dy
            return (centered - y * _mean(dy * y)) * inverse_rms

        return y, gradient

    return ops.custom_gradient(with_gradient)(x) if training else _normalize(x, epsilon, center)[0]


class Norm(keras.Layer):
    """Over the last axis, computed in the weights' precision."""

    def __init__(self, *, epsilon: float = EPSILON, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "autocast": False})
        self.supports_masking = True
        self.epsilon = epsilon

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "epsilon": self.epsilon}


@register
class LayerNorm(Norm):
    """(x - mean) / std * scale + offset."""

    def build(self, shape: Shape) -> None:
        self.scale = self.add_weight(shape[-1:], "ones", name="scale")
        self.offset = self.add_weight(shape[-1:], "zeros", name="offset")

    def call(self, x: Tensor, training: bool | None = None) -> Tensor:
        x = ops.cast(x, self.variable_dtype)
        y = _normalized(x, self.epsilon, center=True, training=training)
        return ops.cast(ops.add(y * self.scale, self.offset), self.compute_dtype)


@register
class RMSNorm(Norm):
    """x / rms(x) * scale."""

    def build(self, shape: Shape) -> None:
        self.scale = self.add_weight(shape[-1:], "ones", name="scale")

    def call(self, x: Tensor, training: bool | None = None) -> Tensor:
        x = ops.cast(x, self.variable_dtype)
        y = _normalized(x, self.epsilon, center=False, training=training)
        return ops.cast(y * self.scale, self.compute_dtype)


NORMS: dict[str, type[Norm]] = {"layer": LayerNorm, "rms": RMSNorm}
