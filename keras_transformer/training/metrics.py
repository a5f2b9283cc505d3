"""Metrics that are exact means over real tokens, however the tokens are batched."""

from collections.abc import Callable
from typing import Any, Self

import keras
from keras import ops

from keras_transformer.layers.saving import register
from keras_transformer.layers.tensors import Tensor
from keras_transformer.training.loss import PadId, SkipsPadding, TokenScores, score_tokens, token_weights


class TokenMean(SkipsPadding, keras.metrics.Metric):
    """The mean of one of `TokenScores`. Keras's `Mean` would weigh a token by 1 / padded length."""

    score: str

    def __init__(self, name: str, pad_id: PadId, **kwargs: Any) -> None:
        super().__init__(name=name, **kwargs)
        self.set_pad_id(pad_id)
        self.total = self.add_variable((), "zeros", name="total")
        self.count = self.add_variable((), "zeros", name="count")

    def update_state(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor | None = None) -> None:
        # Keras passes a metric no mask, so it comes from the labels.
        labels, logits = ops.convert_to_tensor(y_true), ops.convert_to_tensor(y_pred)
        weights = token_weights(labels, self.pad_id, sample_weight)
        scores = score_tokens(labels, logits, self.pad_id)
        totals = TokenScores(*(ops.sum(score * weights) for score in scores))
        self.add_totals(totals, ops.sum(weights))

    def add_totals(self, totals: TokenScores, count: Tensor) -> None:
        self.total.assign_add(getattr(totals, self.score))
        self.count.assign_add(count)

    def result(self) -> Tensor:
        return ops.divide_no_nan(self.total, self.count)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), **self.pad_id_config()}


@register
class MaskedAccuracy(TokenMean):
    """The share of real tokens whose label has the highest logit. `pad_id` is as in `MaskedCrossentropy`."""

    score = "correct"

    def __init__(self, name: str = "masked_accuracy", *, pad_id: PadId = "auto", **kwargs: Any) -> None:
        super().__init__(name, pad_id, **kwargs)
        self._direction = "up"  # lets EarlyStopping(mode="auto") monitor it


@register
class Perplexity(TokenMean):
    """exp of the mean cross-entropy of the real tokens, without label smoothing. `pad_id` is as in the loss."""

    score = "log_prob"

    def __init__(self, name: str = "perplexity", *, pad_id: PadId = "auto", **kwargs: Any) -> None:
        super().__init__(name, pad_id, **kwargs)
        self._direction = "down"

    def result(self) -> Tensor:
        return ops.exp(-super().result())


@register
class FunctionMetric(SkipsPadding, keras.metrics.MeanMetricWrapper):
    """What `compile` makes of a user's function of the labels and the logits.

    Keras lays the logits' mask over the function's result, and so fails unless that has a value for each token.
    A value for the whole batch, or for each row, is taken here as a mean over the real tokens in it.
    """

    def __init__(self, fn: Callable[[Tensor, Tensor], Tensor], name: str, dtype: Any = None) -> None:
        super().__init__(fn, name=name, dtype=dtype)
        self.function = fn
        self.set_pad_id("auto")

    def update_state(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor | None = None) -> None:
        values = ops.convert_to_tensor(self.function(y_true, y_pred))
        if len(y_true.shape) != 2 or len(values.shape) >= 2:
            return super().update_state(y_true, y_pred, sample_weight)
        tokens = ops.sum(token_weights(y_true, self.pad_id, sample_weight), axis=1)  # [batch]
        values = ops.where(tokens > 0, ops.cast(values, self.dtype), 0)  # a mean over no tokens is NaN
        return keras.metrics.Mean.update_state(self, values, sample_weight=tokens)

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        """Keras would also look the name up in `custom_objects`, and find the function there."""
        return cls(**{**config, "fn": keras.saving.deserialize_keras_object(config["fn"])})
