"""`compile` and `fit` that take the same update on any number of devices."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, TypeAlias

import keras
import tensorflow as tf

from keras_transformer.layers.common import Tensor, check_sizes
from keras_transformer.training import keras_private
from keras_transformer.training.checkpoints import Checkpoints
from keras_transformer.training.cpu_step import cpu_step
from keras_transformer.training.gradients import Accumulator, apply_weighted, own_dropout_masks
from keras_transformer.training.loss import MaskedCrossentropy, token_weights
from keras_transformer.training.metrics import MaskedAccuracy, Perplexity
from keras_transformer.training.resume import Checkpointing
from keras_transformer.training.strategies import spans_workers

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
            sums, weight = self._measure(*args, variables, training=True)
        if self._setup.accumulator is not None:
            self._setup.accumulator.add(sums, weight)
        elif used := [index for index, total in enumerate(sums) if total is not None]:
            apply_weighted(self.optimizer, [variables[i] for i in used], [sums[i] for i in used], weight)
        return self._logs()

    def test_step(self, *args: Any) -> Any:
        if not ON_TENSORFLOW:
            return super().test_step(*args)
        self._measure(*args, [], training=False)
        return self._logs()

    def make_train_function(self, force: bool = False) -> None:
        if self.train_function is not None and not force:
            return
        super().make_train_function(force)
        if not ON_TENSORFLOW:
            return
        setup, strategy = self._setup, self.distribute_strategy
        run_batches = self._traced_once(self.train_step) or self.train_function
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
            self.test_function: Any = self._traced_once(self.test_step) or self.test_function

    def _traced_once(self, step: Callable[[Any], Any]) -> Callable[[Any], Any] | None:
        """Runs `step` on an iterator's next batch. Keras would trace it again for each axis that it sees vary."""
        if not ON_TENSORFLOW or self.run_eagerly or self.steps_per_execution > 1:
            return None
        strategy, traces = self.distribute_strategy, {}

        @tf.function(jit_compile=self.jit_compile, reduce_retracing=True, autograph=False)
        def run(data: Any) -> Any:
            return strategy.experimental_local_results(strategy.run(step, args=(data,)))[0]

        def run_next(iterator: Any) -> Any:
            data = next(iterator)
            if not hasattr(iterator, "element_spec"):  # from `train_on_batch`
                return run(data)
            if (key := repr(iterator.element_spec)) not in traces:
                traces[key] = run.get_concrete_function(iterator.element_spec)
            return traces[key](data)

        return run_next

    def _finish_update(self) -> None:
        if (accumulator := self._setup.accumulator) is not None and accumulator.pending:
            self._setup.apply_accumulated()
            accumulator.pending = 0

    def _factored_logits(self) -> FactoredLogits | None:
        """If the model's output is `hidden @ tableᵀ`, a function from its input to those two."""
        return None

    def _measure(self, data: Any, variables: list[keras.Variable], training: bool) -> tuple[list[Tensor], Tensor]:
        """Update the metrics. Return the gradients of this replica's mean loss times its weight, and the weight."""
        x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
        weight = tokens = tf.reduce_sum(token_weights(y))
        scale = self.optimizer.scale_loss if variables else tf.identity
        if sample_weight is None and self._suits_cpu_step() and (factors := self._factored_logits()):
            smoothing = self.loss.label_smoothing
            sums, totals = cpu_step(lambda part: factors(part, training), x, y, variables, smoothing, scale)
            loss = tf.math.divide_no_nan(totals.crossentropy(smoothing), tokens)
            for metric in self._setup.token_metrics or []:
                metric.add_totals(totals, tokens)
        else:
            with tf.GradientTape() as tape:
                logits = self(x, training=training)
                loss = self.compute_loss(x, y, logits, sample_weight, training)
                loss *= self.distribute_strategy.num_replicas_in_sync  # Keras has divided by it
                scaled = scale(loss)
            self.compute_metrics(x, y, logits, sample_weight)
            if getattr(self.loss, "reduction", None) == "sum":
                weight = tf.constant(1.0)
            # Weighted only now, as a summed loss would overflow float16. Dense, because Keras's Adam
            # takes a wrong step on a sparse gradient with repeated ids.
            sums = [
                None if gradient is None else tf.convert_to_tensor(gradient) * tf.cast(weight, gradient.dtype)
                for gradient in tape.gradient(scaled, variables)
            ]
        by_tokens = isinstance(self.loss, MaskedCrossentropy)  # any other loss is logged as Keras logs it
        keras_private.loss_tracker(self).update_state(loss, sample_weight=tokens if by_tokens else tf.shape(y)[0])
        return sums, weight

    def _suits_cpu_step(self) -> bool:
        """It pays in float32 on a CPU, and needs nothing else to read the logits or add to the loss."""
        stock = all(getattr(type(self), name) is getattr(keras.Model, name) for name in _LOGIT_READERS)
        on_cpu = all(device.device_type == "CPU" for device in tf.config.list_logical_devices())
        plain = self.compute_dtype == "float32" and not self.jit_compile and not keras_private.has_regularizers(self)
        return self._setup.token_metrics is not None and stock and on_cpu and plain

    def _logs(self) -> dict[str, Tensor]:
        """The metrics over all replicas. Read inside a replica, they would be that replica's alone."""
        strategy = self.distribute_strategy
        if strategy.num_replicas_in_sync == 1:
            return self.get_metrics_result()
        logs = tf.distribute.get_replica_context().merge_call(lambda _: self.get_metrics_result())
        if spans_workers(strategy) and (self.run_eagerly or self.steps_per_execution > 1):
            return {name: value[None] for name, value in logs.items()}  # across workers Keras reduces axis 0
        return logs

    def _scope(self) -> Any:
        """The model's strategy, so that `compile` works outside `strategy.scope()` too."""
        return self.distribute_strategy.scope() if ON_TENSORFLOW and not tf.distribute.has_strategy() else ExitStack()


_LOGIT_READERS = ("compute_loss", "compute_metrics")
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
