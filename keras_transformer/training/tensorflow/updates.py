"""From batches to updates on TensorFlow: the functions that `fit` calls, and what they remember between calls."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from keras_transformer.layers.long_attention import bound_on_length, expecting_at_most
from keras_transformer.support.lanes import on_cpu
from keras_transformer.training.keras_private import build_loss_and_metrics
from keras_transformer.training.loss import MaskedCrossentropy
from keras_transformer.training.metrics import MaskedAccuracy, Perplexity
from keras_transformer.training.strategies import on_tpu, spans_workers
from keras_transformer.training.tensorflow.cpu import allocator
from keras_transformer.training.tensorflow.cpu.choice import Choice
from keras_transformer.training.tensorflow.gradients import Accumulator, apply_weighted, own_dropout_masks
from keras_transformer.training.tensorflow.recompute import recomputing
from keras_transformer.training.tensorflow.steps import run_batch, step_logs


class Updates:
    """One for each `compile`. It is a plain object, so that Keras neither tracks nor saves it."""

    def __init__(
        self, accumulation_steps: int, recompute: bool, metrics: list[Any], weighted: bool, earlier: "Updates | None"
    ) -> None:
        self.accumulation_steps, self.recompute = accumulation_steps, recompute
        self.metrics, self.weighted = metrics, weighted
        self.accumulator: Accumulator | None = None
        self.choice: Choice | None = None
        self.batches_left: int | None = None  # in an epoch that was resumed part-way
        self.batches_to_drop = 0  # those that it has had, if its data cannot seek
        self.batches: int = earlier.batches if earlier else 0  # how far these weights have been trained
        self.saving_to: Path | None = None  # the checkpoints of the `fit` that is running
        self.covered_by: Path | None = None  # the checkpoints from which the weights can be reached again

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

    def train_function(self, model: keras.Model, stock: Callable[[Any], Any]) -> Callable[[Any], Any]:
        strategy, run_batches = model.distribute_strategy, traced_once(model, model.train_step) or stock
        if self.accumulation_steps > 1:
            with strategy.scope():
                accumulator = self.accumulator = Accumulator(model.trainable_variables)
            self._apply = tf.function(lambda: strategy.run(accumulator.apply, args=(model.optimizer,)), autograph=False)

        def train_function(iterator: Any) -> Any:
            if self.batches_left == 0:
                raise StopIteration
            while self.batches_to_drop:
                next(iterator)
                self.batches_to_drop -= 1
            logs = run_batches(iterator)
            self.batches, self.covered_by = self.batches + model.steps_per_execution, self.saving_to
            if self.batches_left is not None:
                self.batches_left -= 1
            if self.accumulator is not None:
                self.accumulator.pending += model.steps_per_execution
                if self.accumulator.pending >= self.accumulation_steps:
                    self.finish_update()
            return logs

        return train_function

    def finish_update(self) -> None:
        if self.accumulator is not None and self.accumulator.pending:
            self._apply()
            self.accumulator.pending = 0

    def first_callbacks(self) -> list[keras.callbacks.Callback]:
        """The batches left at an epoch's end are applied before validation, and before the user's callbacks."""
        hooks = dict.fromkeys(("on_test_begin", "on_epoch_end"), lambda *_, **__: self.finish_update())
        return [keras.callbacks.LambdaCallback(**hooks)] if self.accumulation_steps > 1 else []

    def build_without_tracing(self, model: keras.Model) -> None:
        """Another loss or metric may make its variables when it is first called, so Keras must build those."""
        ours = {type(each) for each in (model.loss, *self.metrics)} <= {MaskedCrossentropy, MaskedAccuracy, Perplexity}
        if ours and not self.weighted and model._forward_pass_behind_call() is not None:
            build_loss_and_metrics(model)

    @contextmanager
    def fitting(self, model: keras.Model) -> Iterator[None]:
        """Around one `fit`."""
        if self.accumulator is not None and self.accumulator.pending:  # left by a fit that crashed
            model.distribute_strategy.run(self.accumulator.clear)
            self.accumulator.pending = 0
        self.build_without_tracing(model)
        try:
            with tuned_memory():
                yield
        finally:
            self.batches_left = self.saving_to = None
            self.batches_to_drop = 0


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
