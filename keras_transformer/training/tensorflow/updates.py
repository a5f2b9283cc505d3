"""From batches to updates on TensorFlow: the functions that `fit` calls, and what they remember between calls."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import keras
import tensorflow as tf

from keras_transformer.layers.long_attention import bound_on_length, expecting_at_most
from keras_transformer.support.lanes import on_cpu
from keras_transformer.training.keras_private import build_loss_and_metrics, inner
from keras_transformer.training.loss import MaskedCrossentropy
from keras_transformer.training.metrics import MaskedAccuracy, Perplexity
from keras_transformer.training.tensorflow.cpu import allocator
from keras_transformer.training.tensorflow.cpu.choice import Choice
from keras_transformer.training.tensorflow.gradients import Accumulator, apply_weighted, own_dropout_masks
from keras_transformer.training.tensorflow.recompute import recomputing
from keras_transformer.training.tensorflow.steps import run_batch, step_logs
from keras_transformer.training.tensorflow.strategies import on_tpu, spans_workers
from keras_transformer.training.updates import Updates

logger = logging.getLogger(__name__)


class TensorFlowUpdates(Updates):
    exact = True

    def __init__(self, model: keras.Model, *options: Any) -> None:
        super().__init__(model, *options)
        self.strategy: tf.distribute.Strategy = model.distribute_strategy
        self.accumulator: Accumulator | None = None
        self.choice: Choice | None = None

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
        """Keras compiles the replicas and their sum as one program, which works on one device only."""
        if jit_compile == "auto" or not jit_compile or on_tpu(self.strategy):  # a TPU compiles the step itself
            return False
        replicas = self.strategy.num_replicas_in_sync
        if replicas > 1:
            logger.warning(f"XLA works on one device only, so training on {replicas} goes without.")
        return replicas == 1

    def train_step(self, model: keras.Model, data: Any) -> Any:
        variables = model.trainable_variables
        with own_dropout_masks(model), recomputing(model) if self.recompute else nullcontext():
            sums, weight = run_batch(model, data, variables, training=True)
        if self.accumulator is not None:
            self.accumulator.add(sums, weight)
        elif used := [index for index, total in enumerate(sums) if total is not None]:
            apply_weighted(model.optimizer, [variables[i] for i in used], [sums[i] for i in used], weight)
        return step_logs(model)

    def test_step(self, model: keras.Model, data: Any) -> Any:
        run_batch(model, data, [], training=False)
        return step_logs(model)

    def train_function(self, model: keras.Model, make_stock: Callable[[], Any]) -> Callable[[Any], Any]:
        strategy, run_batches = model.distribute_strategy, traced_once(model, model.train_step) or make_stock()
        if self.accumulation_steps > 1:
            with strategy.scope():
                accumulator = self.accumulator = Accumulator(model.trainable_variables)
            self._apply = tf.function(lambda: strategy.run(accumulator.apply, args=(model.optimizer,)), autograph=False)

        def train_function(iterator: Any) -> Any:
            self.before_batches(iterator)
            logs = run_batches(iterator)
            self.after_batches(model.steps_per_execution)
            if self.update_is_due:
                self.finish_update(model)
            return logs

        return train_function

    def test_function(self, model: keras.Model, make_stock: Callable[[], Any]) -> Callable[[Any], Any]:
        return traced_once(model, model.test_step) or make_stock()

    def finish_update(self, model: keras.Model) -> None:
        if self.batches_accumulated:
            self._apply()
            self.batches_accumulated = 0

    def build_without_tracing(self, model: keras.Model) -> None:
        """Another loss or metric may make its variables when it is first called, so Keras must build those."""
        ours = {type(each) for each in (model.loss, *self.metrics)} <= {MaskedCrossentropy, MaskedAccuracy, Perplexity}
        if ours and not self.weighted and model._forward_pass_behind_call() is not None:
            build_loss_and_metrics(model)

    def fitting(self, model: keras.Model, data: Any) -> AbstractContextManager[Any]:
        if self.accumulator is not None and self.batches_accumulated:  # left by a fit that crashed
            self.strategy.run(self.accumulator.clear)
            self.batches_accumulated = 0
        return self.evaluating(model, data)

    def evaluating(self, model: keras.Model, data: Any) -> AbstractContextManager[Any]:
        self.build_without_tracing(model)
        return tuned_memory()


def tuned_memory() -> Any:
    return allocator.keeping_freed_memory() if on_cpu() else nullcontext()


def traced_once(model: keras.Model, step: Callable[[Any], Any]) -> Callable[[Any], Any] | None:
    """Runs `step` on an iterator's next batch. Keras would trace it again for each axis that it sees vary.

    A TPU is the exception: it gets a trace for each shape, so that every size in its programs is known.
    """
    if model.run_eagerly or model.steps_per_execution > 1:
        return None
    strategy = model.distribute_strategy
    each_shape = on_tpu(strategy)
    traces: dict[str, Any] = {}

    @tf.function(jit_compile=model.jit_compile, reduce_retracing=not each_shape, autograph=False)
    def run(data: Any, longest: int | None) -> Any:
        return strategy.experimental_local_results(strategy.run(expecting_at_most(longest)(step), args=(data,)))[0]

    def run_next(iterator: Any) -> Any:
        data = next(iterator)
        allocator.renew()
        # Short batches get a graph without the code for long ones. Workers must all run one graph, so they cannot.
        longest = None if spans_workers(strategy) else bound_on_length(strategy.experimental_local_results(data))
        if each_shape or not hasattr(iterator, "element_spec"):  # `train_on_batch` gives a plain iterator
            return run(data, longest)
        key = repr((iterator.element_spec, longest))
        if key in traces:
            return traces[key](data, longest)
        traces[key] = run.get_concrete_function(iterator.element_spec, longest)
        with allocator.giving_back_meanwhile():
            return traces[key](data, longest)

    return run_next
