"""The private Keras names that training uses. `test_keras_private.py` fails by name when one goes away."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import keras

from keras_transformer.layers.long_attention import LONG, expecting_at_most

ON_TENSORFLOW = keras.backend.backend() == "tensorflow"
if ON_TENSORFLOW:
    import tensorflow as tf


class BuildsFromShapes:
    def _maybe_symbolic_build(self, iterator: Any = None, data_batch: Any = None) -> None:
        """Build the loss, metrics and optimizer from the batches' shapes, before the first step.

        Keras would average the replicas' first batches. That uses one up, and it crashes on an uneven
        split and under MultiWorkerMirroredStrategy.
        """
        model: Any = self
        if not ON_TENSORFLOW:
            return super()._maybe_symbolic_build(iterator, data_batch)  # type: ignore[misc]
        if data_batch is None:
            specs = iterator.data_adapter.get_tf_dataset().element_spec
            # A data set that the user has distributed has one spec for each replica.
            data_batch = tf.nest.map_structure(lambda spec: getattr(spec, "_value_specs", [spec])[0], specs)
        with model.distribute_strategy.scope(), expecting_at_most(LONG):  # only the output's shape is wanted
            model._symbolic_build(data_batch=data_batch)
        return None


def build_loss_and_metrics(model: keras.Model) -> None:
    """For a functional model's output. Keras would trace the whole model, only to learn that output's shape."""
    labels = keras.KerasTensor((None, None), "int32")
    with model.distribute_strategy.scope():
        for part in (model._compile_loss, model._compile_metrics):
            if part is not None and not part.built:
                part.build(labels, model.output)


def build_for_batches(model: keras.Model, specs: Any) -> None:
    """Build the loss, metrics and optimizer from the shapes and dtypes of a batch, without reading one."""
    model._symbolic_build(data_batch=specs)


def loss_tracker(model: keras.Model) -> keras.metrics.Mean:
    return model._loss_tracker


def has_regularizers(model: keras.Model) -> bool:
    on_outputs = any(layer.activity_regularizer for layer in model._flatten_layers())
    return on_outputs or any(variable.regularizer for variable in model.trainable_weights)


def inner(optimizer: keras.Optimizer) -> keras.Optimizer:
    """The optimizer inside a loss-scaling one."""
    return getattr(optimizer, "inner_optimizer", optimizer)


def moving_averages(optimizer: keras.Optimizer) -> list[keras.Variable]:
    """With `use_ema`, the average of each trainable variable."""
    return inner(optimizer)._model_variables_moving_average


def has_current_muon() -> bool:
    """Before Keras 3.13, Muon has no decay for Adam's share, keeps other state, and scales its updates otherwise."""
    return {"adam_weight_decay", "rms_rate"} <= inspect.signature(keras.optimizers.Muon).parameters.keys()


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
    moments = adam._momentums[index], adam._velocities[index]
    _fused_adam(adam, adam.beta_1, adam.beta_2, gradient, variable, rate, *moments)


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
