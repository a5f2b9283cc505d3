"""`compile` and `fit` that take the same update on any number of devices."""

import inspect
import logging
from contextlib import ExitStack, nullcontext
from typing import TYPE_CHECKING, Any

import keras

from keras_transformer.layers.checks import check_sizes
from keras_transformer.training import keras_private
from keras_transformer.training.keras_private import ON_TENSORFLOW

if ON_TENSORFLOW:  # the model itself needs only Keras
    import tensorflow as tf

    from keras_transformer.training.resume import Checkpointing
    from keras_transformer.training.strategies import on_tpu

if TYPE_CHECKING:
    from keras import Model as _Model
else:
    _Model = object  # Keras rewrites the bases of a functional model's class, so a mixin must not have one

logger = logging.getLogger(__name__)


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
        recompute: bool = False,
    ) -> None:
        """Keras's `compile`, with two more arguments.

        Args:
            accumulation_steps: Batches that make up one update. An epoch's last update takes what is left.
            recompute: Keep only the input of each layer of an `Encoder` or a `Decoder`, and run the layer again
                for its gradient. The update is the same, in less memory and more time.
            jit_compile: "auto" means no XLA, which would compile again for each batch shape. Pass
                True with `make_dataset(static_shapes=True)`. XLA works on one device only.
        """
        check_sizes(accumulation_steps=accumulation_steps)
        steps = getattr(keras_private.inner(optimizer), "gradient_accumulation_steps", None)
        if steps and ON_TENSORFLOW:
            raise ValueError(
                "The optimizer's gradient_accumulation_steps does not weigh batches by their tokens. "
                f"Remove it, and call compile(accumulation_steps={steps})."
            )
        if accumulation_steps > 1 and not ON_TENSORFLOW:
            raise ValueError(
                "accumulation_steps needs the TensorFlow back end. On this one, give the optimizer "
                f"gradient_accumulation_steps={accumulation_steps}, which weighs each batch alike, whatever its tokens."
            )
        if recompute and not ON_TENSORFLOW:
            raise ValueError("recompute needs the TensorFlow back end. Set KERAS_BACKEND=tensorflow.")
        if accumulation_steps > 1 and accumulation_steps % steps_per_execution:
            raise ValueError(f"steps_per_execution={steps_per_execution} must divide {accumulation_steps=}.")
        if ON_TENSORFLOW:
            jit_compile = jit_compile != "auto" and bool(jit_compile) and self._can_use_xla()
        with self._scope():
            super().compile(
                *(optimizer, loss, loss_weights, metrics, weighted_metrics),
                *(run_eagerly, steps_per_execution, jit_compile, auto_scale_loss),
            )
        if ON_TENSORFLOW:
            from keras_transformer.training.tensorflow.updates import Updates  # only now, as it brings in all of `cpu`

            flat = list(metrics) if isinstance(metrics, list | tuple) else [] if metrics is None else [metrics]
            weighted = loss_weights is not None or bool(weighted_metrics)
            earlier = getattr(self, "_updates", None)
            self._updates: Updates = Updates(accumulation_steps, recompute, flat, weighted, earlier)

    def get_compile_config(self) -> dict[str, Any]:
        config = super().get_compile_config()
        if not (config and ON_TENSORFLOW):
            return config
        return {**config, "accumulation_steps": self._updates.accumulation_steps, "recompute": self._updates.recompute}

    def compile_from_config(self, config: dict[str, Any]) -> None:
        self.compile(**keras.saving.deserialize_keras_object(config))
        if self.optimizer is not None and self.built:
            self.optimizer.build(self.trainable_variables)

    def fit(self, *args: Any, checkpoint_dir: Any = None, checkpoint_every: int = 1000, **kwargs: Any) -> Any:
        """Keras's `fit`, with two more arguments.

        Args:
            checkpoint_dir: Save checkpoints here, and go on from the last one. The data may come from
                `make_dataset`, or be arrays, or be a `tf.data.Dataset` of known length.
            checkpoint_every: Updates between checkpoints. One is also saved after each epoch.
        """
        if checkpoint_dir is not None and not ON_TENSORFLOW:
            raise ValueError("checkpoint_dir needs the TensorFlow back end. Set KERAS_BACKEND=tensorflow.")
        if not (ON_TENSORFLOW and self.compiled):
            return super().fit(*args, **kwargs)
        _self, *names = inspect.signature(keras.Model.fit).parameters
        kwargs.update(zip(names, args, strict=False))
        callbacks = [*self._updates.first_callbacks(), *keras.tree.flatten(kwargs.get("callbacks") or [])]
        with self._updates.fitting(self), ExitStack() as stack:
            if checkpoint_dir is not None:
                checkpointing = Checkpointing(checkpoint_dir, checkpoint_every, self._updates, callbacks)
                kwargs.update(stack.enter_context(checkpointing.resuming(self, kwargs)))
                callbacks.append(checkpointing)
            if checkpoint_dir is not None or self._updates.accumulation_steps > 1:  # else a CallbackList stays one
                kwargs["callbacks"] = callbacks
            return super().fit(**kwargs)

    def evaluate(self, *args: Any, **kwargs: Any) -> Any:
        if not (ON_TENSORFLOW and self.compiled):
            return super().evaluate(*args, **kwargs)
        from keras_transformer.training.tensorflow.updates import tuned_memory

        self._updates.build_without_tracing(self)
        with tuned_memory():
            return super().evaluate(*args, **kwargs)

    def train_step(self, *args: Any) -> Any:
        return self._updates.train_step(self, *args) if ON_TENSORFLOW else super().train_step(*args)

    def test_step(self, *args: Any) -> Any:
        return self._updates.test_step(self, *args) if ON_TENSORFLOW else super().test_step(*args)

    def make_train_function(self, force: bool = False) -> None:
        if self.train_function is None or force:
            super().make_train_function(force)
            if ON_TENSORFLOW:
                self.train_function: Any = self._updates.train_function(self, self.train_function)

    def make_test_function(self, force: bool = False) -> None:
        if self.test_function is None or force:
            super().make_test_function(force)
            if ON_TENSORFLOW:
                from keras_transformer.training.tensorflow.updates import traced_once

                self.test_function: Any = traced_once(self, self.test_step) or self.test_function

    def _forward_pass_behind_call(self) -> Any:
        """If `call` is a Transformer's forward pass and no more, that pass, which the fast step takes apart."""
        return None

    def _can_use_xla(self) -> bool:
        """Keras compiles the replicas and their sum as one program, which works on one device only."""
        strategy = self.distribute_strategy
        if strategy.num_replicas_in_sync > 1 and not on_tpu(strategy):
            logger.warning(
                f"XLA works on one device only, so training on {strategy.num_replicas_in_sync} goes without."
            )
        return strategy.num_replicas_in_sync == 1 and not on_tpu(strategy)  # a TPU compiles the step itself

    def _scope(self) -> Any:
        """The model's strategy, so that `compile` works outside `strategy.scope()` too."""
        return self.distribute_strategy.scope() if ON_TENSORFLOW and not tf.distribute.has_strategy() else nullcontext()
