"""Two changes to Keras's optimizers, which need private names. `test_keras_private.py` fails by each name."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import keras
import tensorflow as tf

from keras_transformer.training.keras_private import has_current_muon, inner


@contextmanager
def taking_reduced_gradients(optimizer: keras.Optimizer) -> Iterator[None]:
    """Within this, `optimizer.apply` does not sum over replicas, and an Adam step is one fused op a variable.

    Keras clips and looks for overflow before it sums, which is only right if the sum is already taken.
    """
    optimizer = inner(optimizer)
    overrides: dict[str, Any] = {"_all_reduce_sum_gradients": lambda pairs: pairs}
    if type(optimizer) in (keras.optimizers.Adam, keras.optimizers.AdamW) and not optimizer.amsgrad:
        overrides["update_step"] = FusedAdam(optimizer, optimizer.beta_1, optimizer.beta_2).step_with_own_moments
    elif type(optimizer) is keras.optimizers.Muon and has_current_muon():  # it leaves embeddings and vectors to Adam
        overrides["_adamw_update_step"] = FusedAdam(optimizer, optimizer.adam_beta_1, optimizer.adam_beta_2).step
    vars(optimizer).update(overrides)
    try:
        yield
    finally:
        for name in overrides:
            vars(optimizer).pop(name, None)  # replicas' threads take turns inside this block


class FusedAdam:
    """Adam's step as one op for each variable, for one update."""

    def __init__(self, optimizer: keras.Optimizer, beta_1: float, beta_2: float) -> None:
        self.optimizer = optimizer
        self.beta_1 = beta_1
        self.beta_2 = beta_2
        self.scalars: dict[tuple[str, tf.DType], dict[str, tf.Tensor]] = {}  # shared by a device's variables

    def step_with_own_moments(self, gradient: tf.Tensor, variable: tf.Variable, rate: tf.Tensor) -> None:
        index = self.optimizer._get_variable_index(variable)
        self.step(gradient, variable, rate, self.optimizer._momentums[index], self.optimizer._velocities[index])

    def step(
        self,
        gradient: tf.Tensor,
        variable: tf.Variable,
        rate: tf.Tensor,
        momentum: keras.Variable,
        velocity: keras.Variable,
    ) -> None:
        key = variable.device, variable.dtype
        if key not in self.scalars:
            self.scalars[key] = self._scalars(variable.dtype)
        tf.raw_ops.ResourceApplyAdam(
            var=variable.handle,
            m=momentum.value.handle,
            v=velocity.value.handle,
            grad=tf.cast(gradient, variable.dtype),
            lr=tf.cast(rate, variable.dtype),
            **self.scalars[key],
        )

    def _scalars(self, dtype: tf.DType) -> dict[str, tf.Tensor]:
        step = tf.cast(self.optimizer.iterations + 1, dtype)
        beta_1 = tf.cast(self.beta_1, dtype)
        beta_2 = tf.cast(self.beta_2, dtype)
        return {
            "beta1": beta_1,
            "beta2": beta_2,
            "beta1_power": beta_1**step,
            "beta2_power": beta_2**step,
            "epsilon": tf.cast(self.optimizer.epsilon, dtype),
        }
