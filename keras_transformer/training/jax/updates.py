"""From batches to updates on JAX: the functions that Keras's trainer calls, and what they remember between calls."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import keras

from keras_transformer.training import keras_private
from keras_transformer.training.jax import steps
from keras_transformer.training.jax.distribution import (
    distributing,
    distribution_of,
    move_to_mesh,
    split_rows,
    warn_if_rows_do_not_divide,
)
from keras_transformer.training.jax.steps import State, Totals, Values
from keras_transformer.training.updates import Updates


class Accumulating(NamedTuple):
    """Stands for the optimizer's values in a state, and asks `train_step` to add to the totals and update nothing."""

    optimizer: Values
    totals: Totals


class JaxUpdates(Updates):
    exact = True

    def __init__(self, model: keras.Model, *options: Any) -> None:
        super().__init__(model, *options)
        self.strategy = distribution_of(model)
        self.totals: Totals | None = None

    def check(self, optimizer: Any, steps_per_execution: int) -> None:
        if self.accumulation_steps == 1:
            return
        if getattr(keras_private.inner(optimizer), "gradient_accumulation_steps", None):
            raise ValueError("accumulation_steps replaces the optimizer's gradient_accumulation_steps. Remove that.")
        if steps_per_execution > 1:
            raise ValueError("On JAX, accumulation_steps takes one batch at a time. Leave out steps_per_execution.")

    def scope(self) -> AbstractContextManager[Any]:
        return distributing(self.strategy)

    def fitting(self, model: keras.Model, data: Any) -> AbstractContextManager[Any]:
        self.totals = None  # a fit that crashed may have left some
        self.batches_accumulated = 0
        return self.evaluating(model, data)

    @contextmanager
    def evaluating(self, model: keras.Model, data: Any) -> Iterator[None]:
        with self.scope():
            if hasattr(data, "element_spec"):  # Keras would begin a pass, and the first epoch would get the second's
                keras_private.build_for_batches(model, data.element_spec)
            yield

    def train_step(self, model: keras.Model, *args: Any) -> Any:
        (trainable, non_trainable, optimizer, metrics), data = args
        if self.batches_trained == 0:  # an epoch's last batch may well be uneven
            warn_if_rows_do_not_divide(data, self.strategy)
        totals = None
        if isinstance(optimizer, Accumulating):
            optimizer, totals = optimizer
        state = State(trainable, non_trainable, optimizer, metrics)
        gradients, outcome = steps.batch_gradients(model, state, split_rows(data, self.strategy), self.recompute)
        if totals is None:
            trainable, _, optimizer, _ = steps.apply_gradients(model, state, gradients)
        else:
            optimizer = Accumulating(optimizer, totals.plus(gradients, outcome.weight))
        return outcome.logs, (trainable, outcome.non_trainable, optimizer, outcome.metrics)

    def test_step(self, model: keras.Model, *args: Any) -> Any:
        (trainable, non_trainable, metrics), data = args
        state = State(trainable, non_trainable, [], metrics)
        _, outcome = steps.run_batch(model, state, split_rows(data, self.strategy), training=False)
        return outcome.logs, (trainable, outcome.non_trainable, outcome.metrics)

    def train_function(self, model: keras.Model, make_stock: Callable[[], Any]) -> Callable[..., Any]:
        move_to_mesh(keras.tree.flatten(steps.variables_of(model)), self.strategy)
        with self.scope():
            run_batches = make_stock() if self.accumulation_steps == 1 else self._accumulating_function(model)

        def train_function(state: Any, iterator: Any) -> Any:
            self.before_batches(iterator)
            logs, state = run_batches(state, iterator)
            self.after_batches(model.steps_per_execution)
            if self.update_is_due:
                state = self._apply_totals(State(*state))
            return logs, tuple(state)

        return train_function

    def test_function(self, model: keras.Model, make_stock: Callable[[], Any]) -> Callable[..., Any]:
        move_to_mesh(keras.tree.flatten(steps.variables_of(model)), self.strategy)
        with self.scope():
            return make_stock()

    def finish_update(self, model: keras.Model) -> None:
        """Between epochs, when the variables hold their own values again."""
        if not self.batches_accumulated:
            return
        variables = steps.variables_of(model)
        state = self._apply_totals(jax.tree.map(lambda variable: variable.value, variables))
        jax.tree.map(lambda variable, value: variable.assign(value), variables, state)

    def _accumulating_function(self, model: keras.Model) -> Callable[..., Any]:
        """Two programs: one for each batch shape that adds to the totals, and one that applies them."""
        shardings = jax.tree.map(lambda variable: variable.value.sharding, steps.variables_of(model))
        of_totals = Totals(shardings.trainable, weight=None)
        with_totals = shardings._replace(optimizer=Accumulating(shardings.optimizer, of_totals))
        add_batch = _compiled(model, model.train_step, out_shardings=(None, tuple(with_totals)))
        self._update = _compiled(model, partial(_update_by_mean, model), out_shardings=shardings)
        zero_totals = jax.jit(_zero_totals, out_shardings=of_totals)

        def run_batch(state: Any, iterator: Any) -> Any:
            data = next(iterator)
            trainable, non_trainable, optimizer, metrics = state
            totals = zero_totals(trainable) if self.totals is None else self.totals
            logs, state = add_batch((trainable, non_trainable, Accumulating(optimizer, totals), metrics), data)
            trainable, non_trainable, (optimizer, self.totals), metrics = state
            return logs, (trainable, non_trainable, optimizer, metrics)

        return run_batch

    def _apply_totals(self, state: State) -> State:
        state = self._update(state, self.totals)
        self.totals = None
        self.batches_accumulated = 0
        return state


def _zero_totals(trainable: Values) -> Totals:
    return Totals([jnp.zeros_like(value) for value in trainable], weight=jnp.zeros((), "float32"))


def _update_by_mean(model: keras.Model, state: State, totals: Totals) -> State:
    return steps.apply_gradients(model, state, totals.mean())


def _compiled(model: keras.Model, function: Callable[..., Any], out_shardings: Any) -> Callable[..., Any]:
    """As Keras compiles a step: the new state takes the old one's memory, and its places on the devices."""
    if not model.jit_compile:
        return function
    return jax.jit(function, donate_argnums=0, out_shardings=out_shardings)
