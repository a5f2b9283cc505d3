"""One batch on TensorFlow: its gradients, its metrics, and the function that runs it."""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from keras_transformer.lanes import on_cpu
from keras_transformer.layers.common import Tensor
from keras_transformer.training import keras_private
from keras_transformer.training.allocator import keep_freed_memory
from keras_transformer.training.cpu_step import cpu_step
from keras_transformer.training.gradients import dropout_seeds
from keras_transformer.training.loss import MaskedCrossentropy, token_weights
from keras_transformer.training.strategies import spans_workers


def traced_once(model: keras.Model, step: Callable[[Any], Any]) -> Callable[[Any], Any] | None:
    """Runs `step` on an iterator's next batch. Keras would trace it again for each axis that it sees vary."""
    if model.run_eagerly or model.steps_per_execution > 1:
        return None
    strategy, traces, cpu = model.distribute_strategy, {}, on_cpu()

    @tf.function(jit_compile=model.jit_compile, reduce_retracing=True, autograph=False)
    def run(data: Any) -> Any:
        return strategy.experimental_local_results(strategy.run(step, args=(data,)))[0]

    def run_next(iterator: Any) -> Any:
        data = next(iterator)
        if cpu:
            keep_freed_memory()
        if not hasattr(iterator, "element_spec"):  # from `train_on_batch`
            return run(data)
        if (key := repr(iterator.element_spec)) not in traces:
            traces[key] = run.get_concrete_function(iterator.element_spec)
        return traces[key](data)

    return run_next


def measure(
    model: keras.Model, data: Any, variables: list[keras.Variable], training: bool, token_metrics: list[Any] | None
) -> tuple[list[Tensor], Tensor]:
    """Update the metrics. Return the gradients of this replica's mean loss times its weight, and the weight.

    `token_metrics` is None if the loss or a metric needs the whole logits.
    """
    x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
    weight = tokens = tf.reduce_sum(token_weights(y))
    scale = model.optimizer.scale_loss if variables else tf.identity
    if (
        sample_weight is None
        and token_metrics is not None
        and _suits_cpu_step(model)
        and (factors := model._factored_logits())
    ):
        smoothing, seeds = model.loss.label_smoothing, dropout_seeds(model) if training else []
        sums, totals = cpu_step(lambda part: factors(part, training), x, y, variables, seeds, smoothing, scale)
        loss = tf.math.divide_no_nan(totals.crossentropy(smoothing), tokens)
        for metric in token_metrics:
            metric.add_totals(totals, tokens)
    else:
        with tf.GradientTape() as tape:
            logits = model(x, training=training)
            loss = model.compute_loss(x, y, logits, sample_weight, training)
            loss *= model.distribute_strategy.num_replicas_in_sync  # Keras has divided by it
            scaled = scale(loss)
        model.compute_metrics(x, y, logits, sample_weight)
        if getattr(model.loss, "reduction", None) == "sum":
            weight = tf.constant(1.0)
        # Weighted only now, as a summed loss would overflow float16. Dense, because Keras's Adam
        # takes a wrong step on a sparse gradient with repeated ids.
        sums = [
            None if gradient is None else tf.convert_to_tensor(gradient) * tf.cast(weight, gradient.dtype)
            for gradient in tape.gradient(scaled, variables)
        ]
    by_tokens = isinstance(model.loss, MaskedCrossentropy)  # any other loss is logged as Keras logs it
    keras_private.loss_tracker(model).update_state(loss, sample_weight=tokens if by_tokens else tf.shape(y)[0])
    return sums, weight


def _suits_cpu_step(model: keras.Model) -> bool:
    """It pays in float32 on a CPU, and needs nothing else to read the logits or add to the loss."""
    stock = all(
        getattr(type(model), name) is getattr(keras.Model, name) for name in ("compute_loss", "compute_metrics")
    )
    plain = model.compute_dtype == "float32" and not model.jit_compile and not keras_private.has_regularizers(model)
    return stock and on_cpu() and plain


def step_logs(model: keras.Model) -> dict[str, Tensor]:
    """The metrics over all replicas. Read inside a replica, they would be that replica's alone."""
    strategy = model.distribute_strategy
    if strategy.num_replicas_in_sync == 1:
        return model.get_metrics_result()
    logs = tf.distribute.get_replica_context().merge_call(lambda _: model.get_metrics_result())
    if spans_workers(strategy) and (model.run_eagerly or model.steps_per_execution > 1):
        return {name: value[None] for name, value in logs.items()}  # across workers Keras reduces axis 0
    return logs
