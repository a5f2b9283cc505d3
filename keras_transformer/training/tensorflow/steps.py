"""One batch on TensorFlow: its gradients and its metrics. `plain_step` is the one to read."""

import logging
from typing import Any

import keras
import tensorflow as tf

from keras_transformer.layers.tensors import Tensor
from keras_transformer.training import keras_private
from keras_transformer.training.loss import MaskedCrossentropy, token_weights
from keras_transformer.training.tensorflow.cpu.choice import choose_step
from keras_transformer.training.tensorflow.cpu.fast_step import fast_step
from keras_transformer.training.tensorflow.strategies import spans_workers

logger = logging.getLogger(__name__)


def run_batch(
    model: keras.Model, data: Any, variables: list[keras.Variable], training: bool
) -> tuple[list[Tensor], Tensor]:
    """Update the metrics. Return the gradients of this replica's mean loss times its weight, and the weight."""
    if getattr(model, "front_end", None) is not None and model.distribute_strategy.num_replicas_in_sync > 1:
        data = _with_a_row(data, model._updates.pad_id)
    x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
    tokens = tf.reduce_sum(token_weights(y, model._updates.pad_id))
    weight = tf.constant(1.0) if getattr(model.loss, "reduction", None) == "sum" else tokens
    choice = choose_step(model, weighted=sample_weight is not None)
    if training and choice != model._updates.choice:
        model._updates.choice = choice
        logger.info(str(choice))
    if choice.fast:
        loss, sums = fast_step(model, x, y, tokens, variables, training)
    else:
        loss, sums = plain_step(model, x, y, sample_weight, weight, variables, training)
    by_tokens = isinstance(model.loss, MaskedCrossentropy)  # any other loss is logged as Keras logs it
    keras_private.loss_tracker(model).update_state(loss, sample_weight=tokens if by_tokens else tf.shape(y)[0])
    return sums, weight


def plain_step(
    model: keras.Model,
    x: Any,
    y: Tensor,
    sample_weight: Tensor | None,
    weight: Tensor,
    variables: list[keras.Variable],
    training: bool,
) -> tuple[Tensor, list[Tensor]]:
    """The mean loss, and its gradients times `weight`."""
    with tf.GradientTape() as tape:
        logits = model(x, training=training)
        loss = model.compute_loss(x, y, logits, sample_weight, training)
        loss *= model.distribute_strategy.num_replicas_in_sync  # Keras has divided by it
        scaled = model.optimizer.scale_loss(loss) if variables else loss
    model.compute_metrics(x, y, logits, sample_weight)
    # Weighted only now, as a summed loss would overflow float16. Dense, because Keras's Adam
    # takes a wrong step on a sparse gradient with repeated ids.
    return loss, [
        None if gradient is None else tf.convert_to_tensor(gradient) * tf.cast(weight, gradient.dtype)
        for gradient in tape.gradient(scaled, variables)
    ]


def _with_a_row(data: Any, pad_id: int | None) -> Any:
    """A replica may get no rows, and a convolution then fails on a CPU. A row of padding weighs nothing."""

    def filled(rows: Tensor | None, value: int = 0) -> Tensor | None:
        if rows is None:
            return None
        missing = tf.cast(tf.shape(rows)[0] == 0, tf.int32)
        return tf.pad(rows, [[0, missing]] + [[0, 0]] * (len(rows.shape) - 1), constant_values=value)

    if pad_id is None:  # then every row counts
        return data
    x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
    return tf.nest.map_structure(filled, x), filled(y, pad_id), filled(sample_weight)


def step_logs(model: keras.Model) -> dict[str, Tensor]:
    """The metrics over all replicas. Read inside a replica, they would be that replica's alone."""
    strategy = model.distribute_strategy
    if strategy.num_replicas_in_sync == 1:
        return model.get_metrics_result()
    logs = tf.distribute.get_replica_context().merge_call(lambda _: model.get_metrics_result())
    if spans_workers(strategy) and (model.run_eagerly or model.steps_per_execution > 1):
        return {name: value[None] for name, value in logs.items()}  # across workers Keras reduces axis 0
    return logs
