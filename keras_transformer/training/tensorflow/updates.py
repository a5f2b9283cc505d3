"""From batches to updates on TensorFlow: the functions that `fit` calls, and what they remember between calls."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import keras
import tensorflow as tf

from keras_transformer.layers.tensors import Tensor
from keras_transformer.training.keras_private import build_loss_and_metrics, inner
from keras_transformer.training.loss import MaskedCrossentropy
from keras_transformer.training.metrics import MaskedAccuracy, Perplexity
from keras_transformer.training.recompute import calling_layers_through
from keras_transformer.training.tensorflow.cpu.choice import Choice, choose_step
from keras_transformer.training.tensorflow.gradients import Accumulator, apply_weighted, own_dropout_masks
from keras_transformer.training.tensorflow.recompute import recomputed
from keras_transformer.training.tensorflow.steps import run_batch
from keras_transformer.training.tensorflow.strategies import on_tpu, spans_workers
from keras_transformer.training.tensorflow.tracing import traced_once
from keras_transformer.training.updates import Updates

logger = logging.getLogger(__name__)


class TensorFlowUpdates(Updates):
    exact = True

    def __init__(self, model: keras.Model, *options: Any) -> None:
        super().__init__(model, *options)
        self.strategy: tf.distribute.Strategy = model.distribute_strategy
        self.has_replicas = self.strategy.num_replicas_in_sync > 1
        self.accumulator: Accumulator | None = None
        self.length_bound: int | None = None  # of the batches for which a step is being traced
        self.logged_choice: Choice | None = None

    def check(self, optimizer: Any, steps_per_execution: int) -> None:
        if steps := getattr(inner(optimizer), "gradient_accumulation_steps", None):
            raise ValueError(
                "The optimizer's gradient_accumulation_steps does not weigh batches by their tokens. "
                f"Remove it, and call compile(accumulation_steps={steps})."
            )
        if self.accumulation_steps > 1 and self.accumulation_steps % steps_per_execution:
            raise ValueError(
                f"steps_per_execution={steps_per_execution} must divide accumulation_steps={self.accumulation_steps}."
            )

    def scope(self) -> AbstractContextManager[Any]:
        return nullcontext() if tf.distribute.has_strategy() else self.strategy.scope()

    def resolve_jit_compile(self, jit_compile: bool | str) -> bool:
        """Whether XLA compiles the whole step. Its programs stay on one device, so replicas each compile their pass."""
        if jit_compile == "auto" or not jit_compile or on_tpu(self.strategy):  # a TPU compiles the step itself
            return False
        self.compiles_each_replica = self.has_replicas
        return not self.has_replicas

    def fitting(self, model: keras.Model, data: Any) -> AbstractContextManager[Any]:
        if self.accumulator is not None and self.batches_accumulated:  # left by a fit that crashed
            self.accumulator.clear()
            self.batches_accumulated = 0
        return self.evaluating(model, data)

    def evaluating(self, model: keras.Model, data: Any) -> AbstractContextManager[Any]:
        # Another loss or metric may make its variables when it is first called, so Keras must build those.
        ours = (MaskedCrossentropy, MaskedAccuracy, Perplexity)
        all_ours = all(type(part) in ours for part in (model.loss, *self.metrics))
        if all_ours and not self.weighted and model._forward_pass_behind_call() is not None:
            build_loss_and_metrics(model)
        return nullcontext()

    # What each replica does with its part of a batch.

    def train_step(self, model: keras.Model, data: Any) -> dict[str, Tensor]:
        recomputing = calling_layers_through(recomputed, model) if self.recompute else nullcontext()
        with own_dropout_masks(model), recomputing:
            gradients, weight = self._run_batch(model, data, training=True)
        if self.accumulator is None:
            apply_weighted(model.optimizer, model.trainable_variables, gradients, weight)
        else:
            self.accumulator.add(gradients, weight)
        return self._logs_of_replica(model)

    def test_step(self, model: keras.Model, data: Any) -> dict[str, Tensor]:
        self._run_batch(model, data, training=False)
        return self._logs_of_replica(model)

    def _run_batch(self, model: keras.Model, data: Any, training: bool) -> tuple[list[Tensor | None], Tensor]:
        _, _, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
        choice = choose_step(model, weighted=sample_weight is not None)
        if training and choice != self.logged_choice:
            self.logged_choice = choice
            logger.info(str(choice))
        run = partial(run_batch, model, training=training, fast=choice.fast)
        if self.compiles_each_replica and not tf.executing_eagerly():
            run = tf.function(run, jit_compile=True, autograph=False)
        return run(data)

    def _logs_of_replica(self, model: keras.Model) -> dict[str, Tensor]:
        logs = model.get_metrics_result()
        if spans_workers(self.strategy) and _keras_runs_the_steps(model):  # across workers it reduces axis 0
            return {name: value[None] for name, value in logs.items()}
        return logs

    # What `fit` and `evaluate` call for each batch.

    def train_function(self, model: keras.Model, make_stock: Callable[[], Any]) -> Callable[[Any], Any]:
        run_batches = self._on_all_replicas(model, model.train_step, make_stock)
        if self.accumulation_steps > 1:
            self.accumulator = Accumulator(model)

        def train_function(iterator: Any) -> Any:
            self.before_batches(iterator)
            logs = run_batches(iterator)
            self.after_batches(model.steps_per_execution)
            if self.update_is_due:
                self.finish_update(model)
            return logs

        return train_function

    def test_function(self, model: keras.Model, make_stock: Callable[[], Any]) -> Callable[[Any], Any]:
        return self._on_all_replicas(model, model.test_step, make_stock)

    def finish_update(self, model: keras.Model) -> None:
        if self.accumulator is not None and self.batches_accumulated:
            self.accumulator.apply()
            self.batches_accumulated = 0

    def _on_all_replicas(
        self, model: keras.Model, step: Callable[[Any], Any], make_stock: Callable[[], Any]
    ) -> Callable[[Any], Any]:
        """A function that runs `step` on an iterator's next batches, and gives the logs of all replicas together."""
        run_batches = make_stock() if _keras_runs_the_steps(model) else traced_once(model, step)
        if not self.has_replicas:
            return run_batches

        # Within a step, a metric holds only its own replica's share. On a TPU, even a `merge_call` sees no more.
        def read_metrics() -> dict[str, Tensor]:
            return model.get_metrics_result()

        read = read_metrics if model.run_eagerly else tf.function(read_metrics, autograph=False)
        return lambda iterator: {**run_batches(iterator), **read()}


def _keras_runs_the_steps(model: keras.Model) -> bool:
    return model.run_eagerly or model.steps_per_execution > 1
