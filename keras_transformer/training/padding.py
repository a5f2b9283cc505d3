"""How `compile` tells the loss and the metrics which label is padding, so that a user says it only once."""

import re
from typing import Any

import keras

from keras_transformer.support.special_ids import PAD
from keras_transformer.training.loss import SkipsPadding
from keras_transformer.training.metrics import FunctionMetric


def pad_id_of_labels(model: keras.Model, loss: Any) -> int | None:
    """The one that the loss was given, or else the model's."""
    for part in keras.tree.flatten(loss):
        if isinstance(part, SkipsPadding) and not part.follows_model:
            return part.pad_id
    return getattr(model, "pad_id", PAD)


def loss_for(pad_id: int | None, loss: Any) -> Any:
    return keras.tree.map_structure(lambda part: _following(pad_id, part), loss)


def metrics_for(pad_id: int | None, metrics: Any) -> Any:
    def prepare(metric: Any) -> Any:
        metric = _following(pad_id, metric)
        if _is_own_function(metric):
            return _following(pad_id, FunctionMetric(metric, _name_in_logs(metric)))
        return metric

    return keras.tree.map_structure(prepare, metrics)


def _following(pad_id: int | None, part: Any) -> Any:
    """A copy where the id differs, as another model may have the same loss or metric. It shares the variables."""
    if not isinstance(part, SkipsPadding) or not part.follows_model or part.pad_id == pad_id:
        return part
    copy = object.__new__(type(part))  # `copy.copy` would have Keras save it and load it again
    vars(copy).update(vars(part), pad_id=pad_id)
    return copy


def _is_own_function(metric: Any) -> bool:
    """Keras's functions give a value for each token, and so can stay as they are."""
    is_function = callable(metric) and not isinstance(metric, keras.metrics.Metric | type)
    return is_function and not getattr(metric, "__module__", "").startswith("keras.")


def _name_in_logs(function: Any) -> str:
    """The one that Keras would give, such as "masked_accuracy" for `maskedAccuracy`."""
    name = getattr(function, "name", None) or getattr(function, "__name__", type(function).__name__)
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name.strip("<>")).lower()
