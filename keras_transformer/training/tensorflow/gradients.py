"""From each replica's gradients to one update, weighted by real tokens."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import keras
import tensorflow as tf

from keras_transformer.training.tensorflow.optimizers import taking_reduced_gradients

SEEDS_BETWEEN_REPLICAS = 1_000_003


def apply_weighted(
    optimizer: keras.Optimizer,
    variables: Sequence[keras.Variable],
    gradients: Sequence[tf.Tensor | None],
    weight: tf.Tensor,
) -> None:
    """Update by (sum of `gradients`) / (sum of `weight`) over the replicas. Keras would average their means."""
    used_variables, sums = [], []
    for variable, gradient in zip(variables, gradients, strict=True):
        if gradient is not None:
            used_variables.append(variable)
            sums.append(_without_frozen_rows(gradient, variable))
    if not used_variables:
        return
    weight, *sums = tf.distribute.get_replica_context().all_reduce("SUM", [weight, *sums])
    scale = tf.math.divide_no_nan(1.0, weight)
    means = [total * tf.cast(scale, total.dtype) for total in sums]
    with taking_reduced_gradients(optimizer):
        optimizer.apply(means, used_variables)


def _without_frozen_rows(gradient: tf.Tensor, variable: keras.Variable) -> tf.Tensor:
    count = getattr(variable, "frozen_rows", 0)
    return tf.pad(gradient[count:], [[count, 0], [0, 0]]) if count else gradient


class Accumulator:
    """Sums of gradients and of their weights, kept on each replica until `apply`.

    Each replica calls `add`. `apply` and `clear` are called from outside, and run on all of them.

    Keras's `gradient_accumulation_steps` averages means, moves the schedule on at each batch, and
    crashes under a strategy.
    """

    def __init__(self, model: keras.Model) -> None:
        self.optimizer = model.optimizer
        self.variables = model.trainable_variables
        with model.distribute_strategy.scope():
            self.sums = [_zeros_on_each_replica(variable.shape, variable.dtype) for variable in self.variables]
            self.weight = _zeros_on_each_replica((), "float32")
        self.apply = _graph_on_replicas(model.distribute_strategy, self._apply_on_replica)
        self.clear = _graph_on_replicas(model.distribute_strategy, self._clear_on_replica)

    def add(self, gradients: Sequence[tf.Tensor | None], weight: tf.Tensor) -> None:
        self.weight.assign_add(weight)
        for total, gradient in zip(self.sums, gradients, strict=True):
            if gradient is not None:
                total.assign_add(gradient)

    def _apply_on_replica(self) -> None:
        sums = [total.read_value() for total in self.sums]
        apply_weighted(self.optimizer, self.variables, sums, self.weight.read_value())
        self._clear_on_replica()

    def _clear_on_replica(self) -> None:
        for total in [self.weight, *self.sums]:
            total.assign(tf.zeros(total.shape, total.dtype))


def _zeros_on_each_replica(shape: Sequence[int], dtype: str) -> tf.Variable:
    return tf.Variable(
        tf.zeros(shape, dtype),
        trainable=False,
        synchronization=tf.VariableSynchronization.ON_READ,
        aggregation=tf.VariableAggregation.SUM,
    )


def _graph_on_replicas(strategy: tf.distribute.Strategy, function: Callable[[], None]) -> Callable[[], None]:
    """A TPU refuses an eager call, a graph whose name is "<lambda>", and an argument that is no tensor."""

    @tf.function(autograph=False)
    def run_on_replicas() -> None:
        strategy.run(function)

    return run_on_replicas


def dropout_seeds(model: keras.Model) -> list[keras.Variable]:
    return [variable for variable in model.non_trainable_variables if variable.name == "seed_generator_state"]


@contextmanager
def own_dropout_masks(model: keras.Model) -> Iterator[None]:
    """Shift this replica's seeds by its number, and back. Keras gives every replica the same masks."""
    context = tf.distribute.get_replica_context()
    if context.num_replicas_in_sync == 1:
        yield
        return
    seeds = dropout_seeds(model)
    shift = tf.stack([context.replica_id_in_sync_group * SEEDS_BETWEEN_REPLICAS, 0])
    for seed in seeds:
        seed.assign(seed.value + tf.cast(shift, seed.dtype))
    yield
    for seed in seeds:
        seed.assign(seed.value - tf.cast(shift, seed.dtype))
