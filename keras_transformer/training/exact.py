"""`compile` and `fit` that take the same update on any number of devices."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, TypeAlias

import keras
import tensorflow as tf

from keras_transformer.layers.common import Tensor, check_sizes
from keras_transformer.training import keras_private
from keras_transformer.training.checkpoints import Checkpoints
from keras_transformer.training.gradients import Accumulator, apply_weighted, own_dropout_masks
from keras_transformer.training.loss import MaskedCrossentropy
from keras_transformer.training.metrics import MaskedAccuracy, Perplexity
from keras_transformer.training.resume import Checkpointing
from keras_transformer.training.steps import measure, step_logs, traced_once

if TYPE_CHECKING:
    from keras import Model as _Model
else:
    _Model = object  # Keras rewrites the bases of a functional model's class, so a mixin must not have one

ON_TENSORFLOW = keras.backend.backend() == "tensorflow"
FactoredLogits: TypeAlias = Callable[[Any, bool], tuple[Tensor, Tensor]]


class _Setup:
    """What `compile` and `fit` decide. It is a plain object, so that Keras neither tracks nor saves it."""

    accumulation_steps = 1
    accumulator: Accumulator | None = None
    apply_accumulated: Callable[[], None]
    token_metrics: list[Any] | None = None  # None if the loss or a metric needs the whole logits
    batches_left: int | None = None  # in an epoch that was resumed part-way


class ExactTraining(keras_private.BuildsFromShapes, _Model):
    """The training of `Transformer`, for any model whose labels are token ids padded with 0.

    Put it first: `class MyModel(ExactTraining, keras.Model)`. Every real token then counts once,
    across replicas and accumulated batches. On other back ends than TensorFlow, Keras's own steps run.
    """

    def compile(
        self,
        optimizer: Any = "rmsprop",
        loss: Any = None,
        loss_weights: Any = None,
        metrics: Any = None,
        weighted_metrics: Any = None,
        run_eagerly: bool = False,
        steps_per_execution: int = 1,
        jit_compile: bool | str = "auto",
        auto_scale_loss: bool = True,
        *,
        accumulation_steps: int = 1,
    ) -> None:
        """Keras's `compile`, with one more argument.

        Args:
            accumulation_steps: Batches that make up one update. An epoch's last update takes what is left.
            jit_compile: "auto" means no XLA, which would compile again for each batch shape. Pass
                True with `make_dataset(static_shapes=True)`.
        """
        check_sizes(accumulation_steps=accumulation_steps)
        if steps := getattr(keras_private.inner(optimizer), "gradient_accumulation_steps", None):
            raise ValueError(
                "The optimizer's gradient_accumulation_steps does not weigh batches by their tokens. "
                f"Remove it, and call compile(accumulation_steps={steps})."
            )
        if accumulation_steps > 1 and not ON_TENSORFLOW:
            raise ValueError("accumulation_steps needs the TensorFlow back end. Set KERAS_BACKEND=tensorflow.")
        if accumulation_steps > 1 and accumulation_steps % steps_per_execution:
            raise ValueError(f"steps_per_execution={steps_per_execution} must divide {accumulation_steps=}.")
        if jit_compile == "auto" and ON_TENSORFLOW:
            jit_compile = False
        with self._scope():
            super().compile(
                *(optimizer, loss, loss_weights, metrics, weighted_metrics),
                *(run_eagerly, steps_per_execution, jit_compile, auto_scale_loss),
            )
        self._setup = _Setup()
        self._setup.accumulation_steps = accumulation_steps
        flat = list(metrics) if isinstance(metrics, list | tuple) else [] if metrics is None else [metrics]
        ours = type(loss) is MaskedCrossentropy and all(type(m) in (MaskedAccuracy, Perplexity) for m in flat)
        if ours and loss_weights is None and not weighted_metrics:
            self._setup.token_metrics = flat

    def get_compile_config(self) -> dict[str, Any]:
        config = super().get_compile_config()
        return config and {**config, "accumulation_steps": self._setup.accumulation_steps}

    def compile_from_config(self, config: dict[str, Any]) -> None:
        self.compile(**keras.saving.deserialize_keras_object(config))
        if self.optimizer is not None and self.built:
            self.optimizer.build(self.trainable_variables)

    def fit(self, *args: Any, checkpoint_dir: Any = None, checkpoint_every: int = 1000, **kwargs: Any) -> Any:
        """Keras's `fit`, with two more arguments.

        Args:
            checkpoint_dir: Save checkpoints here, and go on from the last one. The data must come
                from `make_dataset`.
            checkpoint_every: Updates between checkpoints. One is also saved after each epoch.
        """
        if checkpoint_dir is not None and not ON_TENSORFLOW:
            raise ValueError("checkpoint_dir needs the TensorFlow back end. Set KERAS_BACKEND=tensorflow.")
        if not (ON_TENSORFLOW and self.compiled):
            return super().fit(*args, **kwargs)
        kwargs.update(zip(("x", "y", "batch_size", "epochs", "verbose", "callbacks"), args, strict=False))
        kwargs.update(zip(_LATER_FIT_ARGUMENTS, args[6:], strict=False))
        self._setup.batches_left = None
        if (accumulator := self._setup.accumulator) is not None and accumulator.pending:  # left by a fit that crashed
            self.distribute_strategy.run(accumulator.clear)
            accumulator.pending = 0
        with ExitStack() as stack:
            callbacks = list(keras.tree.flatten(kwargs.get("callbacks") or []))
            if checkpoint_dir is not None:
                folder = checkpoint_dir if isinstance(checkpoint_dir, Checkpoints) else Checkpoints(checkpoint_dir)
                checkpointing = Checkpointing(folder, checkpoint_every, self._setup, callbacks)
                kwargs.update(stack.enter_context(checkpointing.resuming(self, kwargs)))
                kwargs["callbacks"] = callbacks = [*callbacks, checkpointing]
            if self._setup.accumulation_steps > 1:
                kwargs["callbacks"] = [_FinishUpdate(), *callbacks]
            return super().fit(**kwargs)

    def train_step(self, *args: Any) -> Any:
        if not ON_TENSORFLOW:
            return super().train_step(*args)
        variables = self.trainable_variables
        with own_dropout_masks(self):
            sums, weight = measure(self, args[0], variables, True, self._setup.token_metrics)
        if self._setup.accumulator is not None:
            self._setup.accumulator.add(sums, weight)
        elif used := [index for index, total in enumerate(sums) if total is not None]:
            apply_weighted(self.optimizer, [variables[i] for i in used], [sums[i] for i in used], weight)
        return step_logs(self)

    def test_step(self, *args: Any) -> Any:
        if not ON_TENSORFLOW:
            return super().test_step(*args)
        measure(self, args[0], [], False, self._setup.token_metrics)
        return step_logs(self)

    def make_train_function(self, force: bool = False) -> None:
        if self.train_function is not None and not force:
            return
        super().make_train_function(force)
        if not ON_TENSORFLOW:
            return
        setup, strategy = self._setup, self.distribute_strategy
        run_batches = traced_once(self, self.train_step) or self.train_function
        if setup.accumulation_steps > 1:
            with strategy.scope():
                accumulator = setup.accumulator = Accumulator(self.trainable_variables)
            setup.apply_accumulated = tf.function(lambda: strategy.run(accumulator.apply, args=(self.optimizer,)))

        def train_function(iterator: Any) -> Any:
            if setup.batches_left == 0:
                raise StopIteration
            logs = run_batches(iterator)
            if setup.batches_left is not None:
                setup.batches_left -= 1
            if setup.accumulator is not None:
                setup.accumulator.pending += self.steps_per_execution
                if setup.accumulator.pending >= setup.accumulation_steps:
                    self._finish_update()
            return logs

        self.train_function: Any = train_function

    def make_test_function(self, force: bool = False) -> None:
        if self.test_function is None or force:
            super().make_test_function(force)
            self.test_function: Any = (ON_TENSORFLOW and traced_once(self, self.test_step)) or self.test_function

    def _finish_update(self) -> None:
        if (accumulator := self._setup.accumulator) is not None and accumulator.pending:
            self._setup.apply_accumulated()
            accumulator.pending = 0

    def _factored_logits(self) -> FactoredLogits | None:
        """If the model's output is `hidden @ tableᵀ`, a function from its input to those two."""
        return None

    def _scope(self) -> Any:
        """The model's strategy, so that `compile` works outside `strategy.scope()` too."""
        return self.distribute_strategy.scope() if ON_TENSORFLOW and not tf.distribute.has_strategy() else ExitStack()


_LATER_FIT_ARGUMENTS = (
    *("validation_split", "validation_data", "shuffle", "class_weight", "sample_weight", "initial_epoch"),
    *("steps_per_epoch", "validation_steps", "validation_batch_size", "validation_freq"),
)


class _FinishUpdate(keras.callbacks.Callback):
    """Applies the batches left at an epoch's end, before validation and before other callbacks."""

    def on_test_begin(self, logs: Any = None) -> None:
        self.model._finish_update()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.model._finish_update()
