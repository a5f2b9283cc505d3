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


def _standardize(x: Tensor, epsilon: float) -> tuple[Tensor, Tensor]:
    centered = x - _mean(x)
    inverse_std = ops.rsqrt(_mean(ops.square(centered)) + epsilon)
    return centered * inverse_std, inverse_std


def _standardize_with_short_gradient(x: Tensor, epsilon: float) -> Tensor:
    """The closed-form gradient passes over the activations half as often as the automatic one."""

    @ops.custom_gradient
    def standardize(x: Tensor) -> tuple[Tensor, Callable[..., Tensor]]:
        y, inverse_std = _standardize(x, epsilon)

        def gradient(*args: Tensor, upstream: Tensor | None = None) -> Tensor:
            dy = args[0] if upstream is None else upstream  # PyTorch passes it by name
            return (dy - _mean(dy) - y * _mean(dy * y)) * inverse_std

        return y, gradient

    return standardize(x)


def _rescale(x: Tensor, epsilon: float) -> tuple[Tensor, Tensor]:
    inverse_rms = ops.rsqrt(_mean(ops.square(x)) + epsilon)
    return x * inverse_rms, inverse_rms


def _rescale_with_short_gradient(x: Tensor, epsilon: float) -> Tensor:
    """The closed-form gradient needs only the output, so the input need not be kept for it."""

    @ops.custom_gradient
    def rescale(x: Tensor) -> tuple[Tensor, Callable[..., Tensor]]:
        y, inverse_rms = _rescale(x, epsilon)

        def gradient(*args: Tensor, upstream: Tensor | None = None) -> Tensor:
            dy = args[0] if upstream is None else upstream  # PyTorch passes it by name
            return (dy - y * _mean(dy * y)) * inverse_rms

        return y, gradient

    return rescale(x)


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
        y = _standardize_with_short_gradient(x, self.epsilon) if training else _standardize(x, self.epsilon)[0]
        return ops.cast(ops.add(y * self.scale, self.offset), self.compute_dtype)


@register
class RMSNorm(Norm):
    """x / rms(x) * scale."""

    def build(self, shape: Shape) -> None:
        self.scale = self.add_weight(shape[-1:], "ones", name="scale")

    def call(self, x: Tensor, training: bool | None = None) -> Tensor:
        x = ops.cast(x, self.variable_dtype)
        y = _rescale_with_short_gradient(x, self.epsilon) if training else _rescale(x, self.epsilon)[0]
        return ops.cast(y * self.scale, self.compute_dtype)


NORMS: dict[str, type[Norm]] = {"layer": LayerNorm, "rms": RMSNorm}
