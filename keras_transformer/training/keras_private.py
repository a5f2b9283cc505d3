"""The private Keras names that training uses. `test_keras_private.py` fails by name when one goes away."""

from __future__ import annotations

import inspect
from typing import Any

import keras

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
            data_batch = tf.nest.map_structure(_spec_of_one_replica, specs)
        with model.distribute_strategy.scope():
            model._symbolic_build(data_batch=data_batch)
        return None


def _spec_of_one_replica(spec: tf.TypeSpec) -> tf.TypeSpec:
    """A data set that the user has distributed has a spec for each replica."""
    return getattr(spec, "_value_specs", [spec])[0]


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
