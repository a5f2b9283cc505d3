"""Two changes to Keras's optimizers, which need private names. `test_keras_private.py` fails by each name."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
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
        overrides["update_step"] = partial(_adam_step, optimizer)
    elif type(optimizer) is keras.optimizers.Muon and has_current_muon():  # it leaves embeddings and vectors to Adam
        overrides["_adamw_update_step"] = partial(_fused_adam, optimizer, optimizer.adam_beta_1, optimizer.adam_beta_2)
    vars(optimizer).update(overrides)
    try:
        yield
    finally:
        for name in overrides:
            vars(optimizer).pop(name, None)  # replicas' threads take turns inside this block


def _adam_step(adam: keras.optimizers.Adam, gradient: tf.Tensor, variable: tf.Variable, rate: tf.Tensor) -> None:
    index = adam._get_variable_index(variable)
    momentum, velocity = adam._momentums[index], adam._velocities[index]
    _fused_adam(adam, adam.beta_1, adam.beta_2, gradient, variable, rate, momentum, velocity)


def _fused_adam(
    optimizer: keras.Optimizer,
    beta_1: float,
    beta_2: float,
    gradient: tf.Tensor,
    variable: tf.Variable,
    rate: tf.Tensor,
    momentum: keras.Variable,
    velocity: keras.Variable,
) -> None:
    cast = partial(tf.cast, dtype=variable.dtype)
    step = cast(optimizer.iterations + 1)
    tf.raw_ops.ResourceApplyAdam(
        var=variable.handle,
        m=momentum.value.handle,
        v=velocity.value.handle,
        beta1_power=cast(beta_1) ** step,
        beta2_power=cast(beta_2) ** step,
        lr=cast(rate),
        beta1=cast(beta_1),
        beta2=cast(beta_2),
        epsilon=cast(optimizer.epsilon),
        grad=cast(gradient),
    )
