"""`compile` and `fit` that take the same update on any number of devices.

This is only the front. `updates.py` has the interface behind it, which `tensorflow/` and `jax/` fulfil.
"""

import inspect
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import keras

from keras_transformer.layers.checks import check_sizes
from keras_transformer.training import keras_private, padding
from keras_transformer.training.updates import Updates

if TYPE_CHECKING:
    from keras import Model as _Model
else:
    _Model = object  # Keras rewrites the bases of a functional model's class, so a mixin must not have one


class ExactTraining(keras_private.BuildsFromShapes, _Model):
    """The training of `Transformer`, for any model whose labels are padded token ids.

    Put it first: `class MyModel(ExactTraining, keras.Model)`. On TensorFlow and JAX, every real token then counts
    once, across devices and accumulated batches. On PyTorch, Keras's own steps run.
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
            jit_compile: Whether XLA compiles the step, which it does once for each batch shape. "auto" means yes
                on JAX, and no on TensorFlow.
        """
        check_sizes(accumulation_steps=accumulation_steps)
        pad_id = padding.pad_id_of_labels(self, loss)
        loss = padding.loss_for(pad_id, loss)
        weighted = loss_weights is not None or bool(weighted_metrics)
        updates = _updates_class()(self, accumulation_steps, recompute, _as_list(metrics), weighted)
        updates.pad_id = pad_id
        updates.check(optimizer, steps_per_execution)
        with updates.scope():
            super().compile(
                optimizer=optimizer,
                loss=loss,
                loss_weights=loss_weights,
                metrics=padding.metrics_for(pad_id, metrics),
                weighted_metrics=padding.metrics_for(pad_id, weighted_metrics),
                run_eagerly=run_eagerly,
                steps_per_execution=steps_per_execution,
                jit_compile=updates.resolve_jit_compile(jit_compile),
                auto_scale_loss=auto_scale_loss,
            )
        self._updates: Updates = updates
        self._jit_compile_as_given = jit_compile

    def get_compile_config(self) -> dict[str, Any]:
        config = super().get_compile_config()
        if not config:
            return config
        config["jit_compile"] = self._jit_compile_as_given  # "auto" is decided anew on another back end
        # Only those in use, as `clone_model` may hand this to a plain model.
        if self._updates.accumulation_steps > 1:
            config["accumulation_steps"] = self._updates.accumulation_steps
        if self._updates.recompute:
            config["recompute"] = True
        return config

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
        if not self.compiled:
            return super().fit(*args, **kwargs)  # which says so
        arguments = _by_name(keras.Model.fit, args, kwargs)
        for name in ("x", "validation_data"):
            arguments[name] = self._in_suitable_shapes(arguments.get(name))
        if self._updates.accumulation_steps > 1:
            arguments["callbacks"] = [self._finishing_each_epoch(), *_callbacks(arguments)]
        with ExitStack() as stack:
            stack.enter_context(self._updates.fitting(self, arguments["x"]))
            if checkpoint_dir is not None:
                from keras_transformer.training.resume import Checkpointing

                callbacks = _callbacks(arguments)
                checkpointing = Checkpointing(checkpoint_dir, checkpoint_every, self._updates, callbacks)
                arguments.update(stack.enter_context(checkpointing.resuming(self, arguments)))
                arguments["callbacks"] = [*callbacks, checkpointing]
            return super().fit(**arguments)

    def evaluate(self, x: Any = None, *args: Any, **kwargs: Any) -> Any:
        if not self.compiled:
            return super().evaluate(x, *args, **kwargs)  # which says so
        x = self._in_suitable_shapes(x)
        with self._updates.evaluating(self, x):
            return super().evaluate(x, *args, **kwargs)

    def train_step(self, *args: Any) -> Any:
        return self._updates.train_step(self, *args)

    def test_step(self, *args: Any) -> Any:
        return self._updates.test_step(self, *args)

    def make_train_function(self, force: bool = False) -> None:
        def make_stock() -> Any:
            super(ExactTraining, self).make_train_function(force=True)
            return self.train_function

        if self.train_function is None or force:
            self.train_function: Any = self._updates.train_function(self, make_stock)

    def make_test_function(self, force: bool = False) -> None:
        def make_stock() -> Any:
            super(ExactTraining, self).make_test_function(force=True)
            return self.test_function

        if self.test_function is None or force:
            self.test_function: Any = self._updates.test_function(self, make_stock)

    def _forward_pass_behind_call(self) -> Any:
        """If `call` is a Transformer's forward pass and no more, that pass, which the fast step takes apart."""
        return None

    def _in_suitable_shapes(self, data: Any) -> Any:
        """`make_dataset` cannot know of `jit_compile=True`, so it leaves that choice until now."""
        with_fixed_shapes = getattr(data, "with_fixed_shapes", None)
        is_compiled = self.jit_compile or self._updates.compiles_each_replica
        return with_fixed_shapes() if is_compiled and with_fixed_shapes is not None else data

    def _finishing_each_epoch(self) -> keras.callbacks.Callback:
        """The batches left at an epoch's end are applied before validation, and before the user's callbacks."""

        def finish_update(*_: Any, **__: Any) -> None:
            self._updates.finish_update(self)

        return keras.callbacks.LambdaCallback(on_test_begin=finish_update, on_epoch_end=finish_update)


def _updates_class() -> type[Updates]:
    """Imported only now, so that a model that never trains loads none of it."""
    if keras.backend.backend() == "tensorflow":
        from keras_transformer.training.tensorflow.updates import TensorFlowUpdates

        return TensorFlowUpdates
    if keras.backend.backend() == "jax":
        from keras_transformer.training.jax.updates import JaxUpdates

        return JaxUpdates
    return Updates


def _by_name(method: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """All the arguments of a call of `method`, as keywords."""
    _self, *names = inspect.signature(method).parameters
    return {**dict(zip(names, args, strict=False)), **kwargs}


def _callbacks(arguments: dict[str, Any]) -> list[keras.callbacks.Callback]:
    return keras.tree.flatten(arguments.get("callbacks") or [])


def _as_list(metrics: Any) -> list[Any]:
    if metrics is None:
        return []
    return list(metrics) if isinstance(metrics, list | tuple) else [metrics]
