"""From each replica's gradients to one update, weighted by real tokens."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import keras
import tensorflow as tf

from keras_transformer.training.keras_private import taking_reduced_gradients


def apply_weighted(
    optimizer: keras.Optimizer, variables: Sequence[keras.Variable], sums: Sequence[tf.Tensor], weight: tf.Tensor
) -> None:
    """Update by (sum of `sums`) / (sum of `weight`) over the replicas. Keras would average their means."""
    sums = [_without_frozen_rows(total, variable) for total, variable in zip(sums, variables, strict=True)]
    weight, *sums = tf.distribute.get_replica_context().all_reduce("SUM", [weight, *sums])
    scale = tf.math.divide_no_nan(1.0, weight)
    with taking_reduced_gradients(optimizer):
        optimizer.apply([gradient * tf.cast(scale, gradient.dtype) for gradient in sums], variables)


def _without_frozen_rows(gradient: tf.Tensor, variable: keras.Variable) -> tf.Tensor:
    count = getattr(variable, "frozen_rows", 0)
    return tf.pad(gradient[count:], [[count, 0], [0, 0]]) if count else gradient


class Accumulator:
    """Sums of gradients and of their weights, kept on each replica until `apply`.

    Keras's `gradient_accumulation_steps` averages means, moves the schedule on at each batch, and
    crashes under a strategy.
    """

    def __init__(self, variables: Sequence[keras.Variable]) -> None:
        def local(shape: Sequence[int], dtype: str) -> tf.Variable:
            return tf.Variable(
                tf.zeros(shape, dtype),
                trainable=False,
                synchronization=tf.VariableSynchronization.ON_READ,
                aggregation=tf.VariableAggregation.SUM,
            )

        self.variables = list(variables)
        self.sums = [local(variable.shape, variable.dtype) for variable in variables]
        self.weight = local((), "float32")

    def add(self, sums: Sequence[tf.Tensor | None], weight: tf.Tensor) -> None:
        for total, addend in zip([self.weight, *self.sums], [weight, *sums], strict=True):
            if addend is not None:
                total.assign_add(addend)

    def apply(self, optimizer: keras.Optimizer) -> None:
        apply_weighted(optimizer, self.variables, [total.read_value() for total in self.sums], self.weight.read_value())
        self.clear()

    def clear(self) -> None:
        for total in [self.weight, *self.sums]:
            total.assign(tf.zeros(total.shape, total.dtype))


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
    shift = tf.stack([context.replica_id_in_sync_group * 1_000_003, 0])
    for seed in seeds:
        seed.assign(seed.value + tf.cast(shift, seed.dtype))
    yield
    for seed in seeds:
        seed.assign(seed.value - tf.cast(shift, seed.dtype))
