"""The one place that chooses between the fast training step and the plain one."""

from typing import Any, NamedTuple

import keras

from keras_transformer.layers.names import named_layers
from keras_transformer.layers.subclasses import overrides
from keras_transformer.support.lanes import on_cpu
from keras_transformer.training.keras_private import has_regularizers
from keras_transformer.training.loss import MaskedCrossentropy, SkipsPadding
from keras_transformer.training.metrics import MaskedAccuracy, Perplexity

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
    compiled = model._updates
    own_loss = any(overrides(model, keras.Model, name) for name in ("compute_loss", "compute_metrics"))
    scales_loss = any(getattr(model.optimizer, name, None) for name in ("inner_optimizer", "loss_scale_factor"))
    obstacles = {
        "there is an accelerator": not on_cpu(),
        "the model's call is not that of Transformer": model._forward_pass_behind_call() is None,
        "the model has layers of your own, which may add a loss or keep state": getattr(model, "has_own_layers", False),
        "the front end has a layer that may keep state or mix rows": not _treats_rows_alone(model),
        f"it computes in {model.compute_dtype}": model.compute_dtype != "float32",
        "the optimizer scales the loss": scales_loss,
        "XLA compiles it": model.jit_compile,
        "the loss is not MaskedCrossentropy": type(model.loss) is not MaskedCrossentropy or own_loss,
        "a metric needs the whole logits": any(type(m) not in (MaskedAccuracy, Perplexity) for m in compiled.metrics),
        "a metric has another pad_id than the loss": any(
            _has_other_pad_id(m, compiled.pad_id) for m in compiled.metrics
        ),
        "the loss or a metric is weighted": weighted or compiled.weighted,
        "the model has a regularizer": has_regularizers(model),
    }
    reason = next((reason for reason, applies in obstacles.items() if applies), None)
    return Choice(reason is None, reason or "it computes in float32 on a CPU")


def _has_other_pad_id(metric: Any, pad_id: int | None) -> bool:
    return isinstance(metric, SkipsPadding) and not metric.follows_model and metric.pad_id != pad_id


def _treats_rows_alone(model: keras.Model) -> bool:
    front_end = getattr(model, "front_end", None)
    kinds = [] if front_end is None else [type(layer) for layer in named_layers(front_end).values()]
    return all(kind.__name__ in ROW_WISE or kind.__module__.startswith("keras_transformer.") for kind in kinds)
