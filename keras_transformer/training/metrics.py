"""Metrics that are exact means over real tokens, however the tokens are batched."""

from typing import Any

import keras
from keras import ops

from keras_transformer.layers.saving import register
from keras_transformer.layers.tensors import Tensor
from keras_transformer.training.loss import TokenScores, score_tokens, token_weights


class TokenMean(keras.metrics.Metric):
    """The mean of one of `TokenScores`. Keras's `Mean` would weigh a token by 1 / padded length."""

    score: str

    def __init__(self, name: str, **kwargs: Any) -> None:
        super().__init__(name=name, **kwargs)
        self.total = self.add_variable((), "zeros", name="total")
        self.count = self.add_variable((), "zeros", name="count")

    def update_state(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor | None = None) -> None:
        # Keras passes a metric no mask, so it comes from the labels.
        labels, logits = ops.convert_to_tensor(y_true), ops.convert_to_tensor(y_pred)
        weights = token_weights(labels, sample_weight)
        self.add_totals(
            TokenScores(*(ops.sum(each * weights) for each in score_tokens(labels, logits))), ops.sum(weights)
        )

    def add_totals(self, totals: TokenScores, count: Tensor) -> None:
        self.total.assign_add(getattr(totals, self.score))
        self.count.assign_add(count)

    def result(self) -> Tensor:
        return ops.divide_no_nan(self.total, self.count)


@register
class MaskedAccuracy(TokenMean):
    """The share of real tokens whose label has the highest logit."""

    score = "correct"

    def __init__(self, name: str = "masked_accuracy", **kwargs: Any) -> None:
        super().__init__(name, **kwargs)
        self._direction = "up"  # lets EarlyStopping(mode="auto") monitor it


@register
class Perplexity(TokenMean):
    """exp of the mean cross-entropy of the real tokens, without label smoothing."""

    score = "log_prob"

    def __init__(self, name: str = "perplexity", **kwargs: Any) -> None:
        super().__init__(name, **kwargs)
        self._direction = "down"

    def result(self) -> Tensor:
        return ops.exp(-super().result())
