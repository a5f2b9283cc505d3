"""Learning rates (section 5.3). Keras counts updates from 0 and the paper from 1, so both schedules add 1."""

from typing import Any

import keras
from keras import ops

from keras_transformer.layers.checks import check_sizes
from keras_transformer.layers.saving import register
from keras_transformer.layers.tensors import Tensor


@register
class WarmupSchedule(keras.optimizers.schedules.LearningRateSchedule):
    """Equation 3, the paper's rate: scale · d_model^-0.5 · min(step^-0.5, step · warmup_steps^-1.5)."""

    def __init__(self, d_model: int, warmup_steps: int = 4000, *, scale: float = 1.0) -> None:
        check_sizes(d_model=d_model, warmup_steps=warmup_steps)
        self.d_model = d_model
        self.warmup_steps = warmup_steps
        self.scale = scale

    def __call__(self, step: Tensor) -> Tensor:
        step = ops.cast(step, "float32") + 1
        rising = step * self.warmup_steps**-1.5
        falling = ops.rsqrt(step)
        return self.scale * self.d_model**-0.5 * ops.minimum(rising, falling)

    def get_config(self) -> dict[str, Any]:
        return {"d_model": self.d_model, "warmup_steps": self.warmup_steps, "scale": self.scale}


@register
class LinearSchedule(keras.optimizers.schedules.LearningRateSchedule):
    """Rises to `peak` at update `warmup_steps`, then falls in a line to 0 just after update `total_steps`."""

    def __init__(self, peak: float, *, warmup_steps: int, total_steps: int) -> None:
        check_sizes(warmup_steps=warmup_steps, total_steps=total_steps)
        if warmup_steps > total_steps:
            raise ValueError(
                f"warmup_steps={warmup_steps} is more than total_steps={total_steps}. Shorten the warm-up."
            )
        self.peak = peak
        self.warmup_steps = warmup_steps
        self.total_steps = total_steps

    def __call__(self, step: Tensor) -> Tensor:
        step = ops.cast(step, "float32") + 1
        rising = step / self.warmup_steps
        falling = (self.total_steps + 1 - step) / (self.total_steps + 1 - self.warmup_steps)
        return self.peak * ops.maximum(ops.minimum(rising, falling), 0.0)

    def get_config(self) -> dict[str, Any]:
        return {"peak": self.peak, "warmup_steps": self.warmup_steps, "total_steps": self.total_steps}
