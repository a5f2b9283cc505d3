"""The one place that chooses between the fast training step and the plain one."""

import os
from typing import Any, NamedTuple

import keras

from keras_transformer.layers.names import named_layers
from keras_transformer.layers.subclasses import overrides
from keras_transformer.support.cores import LANES, usable_cores
from keras_transformer.support.lanes import on_cpu
from keras_transformer.training.keras_private import has_regularizers
from keras_transformer.training.loss import MaskedCrossentropy, SkipsPadding
from keras_transformer.training.metrics import MaskedAccuracy, Perplexity
from keras_transformer.training.tensorflow.cpu.process import WIDE
from keras_transformer.training.tensorflow.strategies import on_tpu

# Keras's layers that give the same on slices of a batch, and change no state. BatchNormalization does neither.
ROW_WISE = {
    *("Functional", "Sequential", "InputLayer", "Dense", "Conv1D", "Conv2D", "Embedding", "LayerNormalization"),
    *("Activation", "Dropout", "Masking", "Reshape", "Rescaling", "ZeroPadding1D", "MaxPooling1D", "MaxPooling2D"),
}


class Choice(NamedTuple):
    fast: bool
    reason: str

    def __str__(self) -> str:
        return f"Training takes the {'fast' if self.fast else 'plain'} step, as {self.reason}."


def choose_step(model: keras.Model, *, weighted: bool = False) -> Choice:
    """The fast step pays in float32 on a CPU. It never forms the logits, so nothing else may need them.

    Without AMX, it took a third more time in mixed bfloat16, even on a processor with bfloat16 instructions.

    Args:
        weighted: Whether batches come with a `sample_weight`.
    """
    updates = model._updates
    computes_own_loss = any(overrides(model, keras.Model, name) for name in ("compute_loss", "compute_metrics"))
    scales_loss = any(getattr(model.optimizer, name, None) for name in ("inner_optimizer", "loss_scale_factor"))
    has_other_metric = any(type(metric) not in (MaskedAccuracy, Perplexity) for metric in updates.metrics)
    has_other_pad_id = any(_has_other_pad_id(metric, updates.pad_id) for metric in updates.metrics)
    obstacles = {
        "there is an accelerator": not on_cpu() or on_tpu(updates.strategy),
        "the model's call is not that of Transformer": model._forward_pass_behind_call() is None,
        "the model has layers of your own, which may add a loss or keep state": getattr(model, "has_own_layers", False),
        "the front end has a layer that may keep state or mix rows": not _front_end_is_row_wise(model),
        f"it computes in {model.compute_dtype}": model.compute_dtype != "float32",
        "the optimizer scales the loss": scales_loss,
        "XLA compiles it": model.jit_compile or updates.compiles_each_replica,
        "the loss is not MaskedCrossentropy": type(model.loss) is not MaskedCrossentropy or computes_own_loss,
        "a metric needs the whole logits": has_other_metric,
        "a metric has another pad_id than the loss": has_other_pad_id,
        "the loss or a metric is weighted": weighted or updates.weighted,
        "the model has a regularizer": has_regularizers(model),
    }
    for reason, applies in obstacles.items():
        if applies:
            return Choice(fast=False, reason=reason)
    return Choice(fast=True, reason="it computes in float32 on a CPU")


def choose_lanes(d_model: int) -> int:
    """How many slices the fast step runs at once.

    A wide model's ops are large enough to share between all cores, unless the process has forbidden that.
    """
    threads_of_one_op = int(os.environ.get("TF_NUM_INTRAOP_THREADS") or 0)  # 0 is no limit
    leaves_cores_idle = 0 < threads_of_one_op * LANES <= usable_cores()
    return LANES if d_model < WIDE or leaves_cores_idle else 1


def _has_other_pad_id(metric: Any, pad_id: int | None) -> bool:
    return isinstance(metric, SkipsPadding) and not metric.follows_model and metric.pad_id != pad_id


def _front_end_is_row_wise(model: keras.Model) -> bool:
    front_end = getattr(model, "front_end", None)
    if front_end is None:
        return True
    kinds = [type(layer) for layer in named_layers(front_end).values()]
    return all(kind.__name__ in ROW_WISE or kind.__module__.startswith("keras_transformer.") for kind in kinds)
