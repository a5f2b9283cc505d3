"""One batch on JAX, and one update, as pure functions of the variables' values.

They see the whole batch. XLA divides it between the devices and sums their gradients, so a mean over the real tokens
is the same on any number of devices.
"""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple, TypeAlias

import jax
import keras
from keras import ops

from keras_transformer.training import keras_private
from keras_transformer.training.jax.recompute import recomputing
from keras_transformer.training.loss import MaskedCrossentropy, token_weights

Values: TypeAlias = Sequence[jax.Array]  # one for each variable of a group, in its order


class State(NamedTuple):
    """What Keras's trainer passes from step to step."""

    trainable: Values
    non_trainable: Values
    optimizer: Values
    metrics: Values


def variables_of(model: keras.Model) -> State:
    optimizer = [] if model.optimizer is None else model.optimizer.variables
    return State(model.trainable_variables, model.non_trainable_variables, optimizer, model.metrics_variables)


class Outcome(NamedTuple):
    """What a batch gives, beside its loss."""

    logs: dict[str, jax.Array]
    non_trainable: Values  # such as dropout's seeds
    metrics: Values
    weight: jax.Array  # of this batch in an update


def run_batch(
    model: keras.Model, state: State, data: Any, training: bool, recompute: bool = False
) -> tuple[jax.Array, Outcome]:
    """The mean loss, times float16's loss scale in training, and the rest of the batch's outcome."""
    x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
    variables = variables_of(model)
    values = [pair for group in zip(variables, state, strict=True) for pair in zip(*group, strict=False)]
    with keras.StatelessScope(values, collect_losses=True) as scope:
        with recomputing(model, scope) if recompute else nullcontext():
            logits = model(x, training=training)
        loss = model.compute_loss(x, y, logits, sample_weight, training)
        tokens = ops.sum(token_weights(y, model._updates.pad_id))
        by_tokens = isinstance(model.loss, MaskedCrossentropy)  # any other loss is logged as Keras logs it
        keras_private.loss_tracker(model).update_state(loss, sample_weight=tokens if by_tokens else len(y))
        logs = model.compute_metrics(x, y, logits, sample_weight)
        if training:
            loss = model.optimizer.scale_loss(loss)
    is_a_sum = getattr(model.loss, "reduction", None) == "sum"
    return loss, Outcome(
        logs,
        non_trainable=[scope.get_current_value(variable) for variable in variables.non_trainable],
        metrics=[scope.get_current_value(variable) for variable in variables.metrics],
        weight=ops.ones(()) if is_a_sum else tokens,
    )


def batch_gradients(model: keras.Model, state: State, data: Any, recompute: bool) -> tuple[Values, Outcome]:
    """Those of the batch's mean loss."""

    def loss_of(trainable: Values) -> tuple[jax.Array, Outcome]:
        return run_batch(model, state._replace(trainable=trainable), data, training=True, recompute=recompute)

    return jax.grad(loss_of, has_aux=True)(state.trainable)


def apply_gradients(model: keras.Model, state: State, gradients: Values) -> State:
    pairs = zip(gradients, model.trainable_variables, strict=True)
    gradients = [_without_frozen_rows(gradient, variable) for gradient, variable in pairs]
    trainable, optimizer = model.optimizer.stateless_apply(state.optimizer, gradients, state.trainable)
    return state._replace(trainable=trainable, optimizer=optimizer)


def _without_frozen_rows(gradient: jax.Array, variable: keras.Variable) -> jax.Array:
    count = getattr(variable, "frozen_rows", 0)
    return gradient.at[:count].set(0) if count else gradient


class Totals(NamedTuple):
    """The batches since the last update. Keras's `gradient_accumulation_steps` would average their means."""

    gradients: Values  # each batch's, times its weight
    weight: jax.Array

    def plus(self, gradients: Values, weight: jax.Array) -> "Totals":
        pairs = zip(self.gradients, gradients, strict=True)
        sums = [total + gradient * weight.astype(gradient.dtype) for total, gradient in pairs]
        return Totals(sums, self.weight + weight)

    def mean(self) -> Values:
        scale = ops.divide_no_nan(1.0, self.weight)
        return [total * scale.astype(total.dtype) for total in self.gradients]
