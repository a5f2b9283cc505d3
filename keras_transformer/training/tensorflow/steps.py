"""One batch on one replica: its gradients and its metrics. `plain_step` is the one to read."""

from typing import Any

import keras
import tensorflow as tf

from keras_transformer.layers.tensors import Tensor
from keras_transformer.training import keras_private
from keras_transformer.training.loss import MaskedCrossentropy, token_weights
from keras_transformer.training.tensorflow.cpu.fast_step import fast_step
from keras_transformer.training.tensorflow.forward import logits_of


def run_batch(model: keras.Model, data: Any, *, training: bool, fast: bool) -> tuple[list[Tensor | None], Tensor]:
    """Update the metrics, and give this replica's share of the update.

    Returns:
        For each trainable variable, the gradient of the loss times the batch's weight. Then that weight, which is the
        number of real tokens. Without `training` there are no gradients.
    """
    pad_id = model._updates.pad_id
    variables = model.trainable_variables if training else []
    x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
    if getattr(model, "front_end", None) is not None and model.distribute_strategy.num_replicas_in_sync > 1:
        x, y, sample_weight = _with_a_row(x, y, sample_weight, pad_id)

    tokens = tf.reduce_sum(token_weights(y, pad_id))
    is_summed = getattr(model.loss, "reduction", None) == "sum"
    weight = tf.constant(1.0) if is_summed else tokens
    if fast:
        loss, gradients = fast_step(model, x, y, tokens, variables, training)
    else:
        loss, gradients = plain_step(model, x, y, sample_weight, weight, variables, training)

    # Any other loss is logged as Keras logs it, by rows.
    weight_in_log = tokens if isinstance(model.loss, MaskedCrossentropy) else tf.shape(y)[0]
    keras_private.loss_tracker(model).update_state(loss, sample_weight=weight_in_log)
    return gradients, weight


def plain_step(
    model: keras.Model,
    x: Any,
    y: Tensor,
    sample_weight: Tensor | None,
    weight: Tensor,
    variables: list[keras.Variable],
    training: bool,
) -> tuple[Tensor, list[Tensor | None]]:
    """The mean loss, and its gradients times `weight`."""
    with tf.GradientTape() as tape:
        logits = logits_of(model, x, training)
        loss = model.compute_loss(x, y, logits, sample_weight, training)
        loss *= model.distribute_strategy.num_replicas_in_sync  # Keras has divided by it
        scaled_loss = model.optimizer.scale_loss(loss) if variables else loss
    model.compute_metrics(x, y, logits, sample_weight)
    gradients = tape.gradient(scaled_loss, variables)
    # Weighted only now, as a summed loss would overflow float16.
    return loss, [None if gradient is None else _dense_times(gradient, weight) for gradient in gradients]


def _dense_times(gradient: Tensor, weight: Tensor) -> Tensor:
    """Dense, because Keras's Adam takes a wrong step on a sparse gradient with repeated ids."""
    return tf.convert_to_tensor(gradient) * tf.cast(weight, gradient.dtype)


def _with_a_row(x: Any, y: Tensor, sample_weight: Tensor | None, pad_id: int | None) -> tuple[Any, Tensor, Tensor]:
    """A replica may get no rows, and a convolution then fails on a CPU. A row of padding weighs nothing."""

    def filled(rows: Tensor | None, value: int = 0) -> Tensor | None:
        if rows is None:
            return None
        missing = tf.cast(tf.shape(rows)[0] == 0, tf.int32)
        other_axes = [[0, 0]] * (len(rows.shape) - 1)
        return tf.pad(rows, [[0, missing], *other_axes], constant_values=value)

    if pad_id is None:  # then no row weighs nothing
        return x, y, sample_weight
    return tf.nest.map_structure(filled, x), filled(y, pad_id), filled(sample_weight)
