"""Cross-entropy with label smoothing (section 5.4), as a mean over real tokens.

The fast step of `tensorflow/cpu/` gets the same `TokenScores` and their gradients without forming the logits.
"""

from numbers import Integral
from typing import Any, Literal, NamedTuple

import keras
from keras import ops

from keras_transformer.layers.saving import register
from keras_transformer.layers.tensors import Tensor
from keras_transformer.support.special_ids import PAD

PadId = int | Literal["auto"] | None


class TokenScores(NamedTuple):
    """All that the loss and the metrics need of the logits, with one value for each token."""

    log_prob: Tensor  # of the label
    mean_log_prob: Tensor  # over the vocabulary
    correct: Tensor  # 1 where the label has the highest logit

    def crossentropy(self, label_smoothing: float) -> Tensor:
        return -(1 - label_smoothing) * self.log_prob - label_smoothing * self.mean_log_prob


def score_tokens(labels: Tensor, logits: Tensor, pad_id: int | None) -> TokenScores:
    """Scores of ids `[batch, length]` under logits `[batch, length, vocab]`. Those of padding mean nothing."""
    if len(logits.shape) != len(labels.shape) + 1:
        raise ValueError(
            f"Labels must be ids [batch, length] and logits [batch, length, vocab], but they are "
            f"{tuple(labels.shape)} and {tuple(logits.shape)}. Do not one-hot encode the labels."
        )
    labels = ops.cast(labels, "int32")
    labels = ops.where(is_real(labels, pad_id), labels, 0)  # padding may lie outside the vocabulary, as -100 does
    log_probs = ops.log_softmax(ops.cast(logits, "float32"))  # [batch, length, vocab]
    of_label = ops.take_along_axis(log_probs, labels[..., None], axis=-1)
    # Keras's argmax of floats compares their bits as int32, for which a GPU sends all the logits to the host.
    is_highest = ops.equal(log_probs, ops.max(log_probs, axis=-1, keepdims=True))
    is_likeliest = ops.equal(ops.argmax(is_highest, axis=-1), labels)
    return TokenScores(
        log_prob=ops.squeeze(of_label, -1),
        mean_log_prob=ops.mean(log_probs, axis=-1),
        correct=ops.cast(is_likeliest, "float32"),
    )


def is_real(labels: Tensor, pad_id: int | None) -> Tensor:
    """False for padding. With no `pad_id`, every label is real."""
    return ops.ones_like(labels, "bool") if pad_id is None else ops.not_equal(labels, pad_id)


def token_weights(labels: Tensor, pad_id: int | None, sample_weight: Tensor | None = None) -> Tensor:
    """1 for a real token and 0 for padding, times a weight for each row or each token."""
    weights = ops.cast(is_real(labels, pad_id), "float32")
    return weights if sample_weight is None else weights * _per_token(sample_weight)


def _per_token(sample_weight: Tensor) -> Tensor:
    sample_weight = ops.convert_to_tensor(sample_weight, "float32")
    return sample_weight[:, None] if len(sample_weight.shape) == 1 else sample_weight


class SkipsPadding:
    """The argument `pad_id` of a loss or a metric. `padding.py` fills in the model's where it is "auto"."""

    def set_pad_id(self, pad_id: PadId) -> None:
        if not (pad_id in ("auto", None) or isinstance(pad_id, Integral)):
            raise ValueError(f'pad_id must be an id, None or "auto", but is {pad_id!r}.')
        self.follows_model = pad_id == "auto"
        self.pad_id: int | None = PAD if pad_id == "auto" else pad_id

    def pad_id_config(self) -> dict[str, Any]:
        return {} if self.follows_model else {"pad_id": self.pad_id}


@register
class MaskedCrossentropy(SkipsPadding, keras.losses.Loss):
    """Cross-entropy from logits, summed over the labels that are not padding and divided by their number.

    Args:
        label_smoothing: The share of the target's probability that is spread over the whole vocabulary.
        pad_id: The label that is padding, or None if none is. "auto" is the `pad_id` of a model that has
            `ExactTraining`, such as `Transformer`, and 0 anywhere else.
    """

    def __init__(
        self, label_smoothing: float = 0.0, *, pad_id: PadId = "auto", name: str = "masked_crossentropy"
    ) -> None:
        if not 0 <= label_smoothing < 1:
            raise ValueError(f"label_smoothing must be at least 0 and below 1, but is {label_smoothing}.")
        super().__init__(name=name, dtype="float32")
        self.label_smoothing = label_smoothing
        self.set_pad_id(pad_id)

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        # Keras goes on to average over every position, so scale up by the share that is real.
        real = token_weights(y_true, self.pad_id)
        losses = score_tokens(y_true, y_pred, self.pad_id).crossentropy(self.label_smoothing)
        return ops.divide_no_nan(losses * real, ops.mean(real))

    def __call__(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor | None = None) -> Tensor:
        weights = None if sample_weight is None else _per_token(sample_weight)
        # Only the labels say what is padding. A copy is without the logits' own Keras mask.
        return super().__call__(y_true, ops.copy(y_pred), weights)

    def get_config(self) -> dict[str, Any]:
        return {"name": self.name, "label_smoothing": self.label_smoothing, **self.pad_id_config()}
