"""Before an export is published, it must score a few pairs as the live model does."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
import tensorflow as tf

from keras_transformer.data.tokenizer.tokenizer import Tokenizer
from keras_transformer.decoding.options import DecodingOptions
from keras_transformer.decoding.step import NO_SCORE
from keras_transformer.model import Transformer
from keras_transformer.storage.model_copy import plain_copy
from keras_transformer.support.errors import InputError

PROBES = ["A dog runs.", "", "Two people stand in front of a small house."]


class Live(Protocol):
    """What an export reads of the translator that it is made from."""

    models: Sequence[Transformer]
    tokenizer: Tokenizer
    target_tokenizer: Tokenizer
    options: DecodingOptions
    tag_ids: list[int]
    max_pieces: int

    def limits(self, source_lengths: int) -> tf.Tensor: ...

    def score(self, source_texts: tf.Tensor, target_texts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]: ...


def servable_copy(model: Transformer) -> Transformer:
    if not all(np.isfinite(weight.numpy()).all() for weight in model.weights):
        raise InputError("The model's weights hold NaN or infinity, so it cannot be served. Train it again.")
    return plain_copy(model)


def check_scores(exported: Sequence[float], live: Live, texts: Sequence[str], *, rounded: bool = False) -> None:
    """Each text was scored as its own translation. `rounded` is for an export with fewer bits than float32."""
    expected = live.score(tf.constant(texts), tf.constant(texts))[0].numpy()
    rounded = rounded or any(model.compute_dtype != "float32" for model in live.models)
    tolerance = 0.15 if rounded else 5e-3 if tf.config.list_logical_devices("GPU") else 1e-3
    for found, wanted in zip(exported, expected, strict=True):
        if wanted > NO_SCORE and not abs(found - wanted) <= tolerance * (10 + abs(wanted)):
            raise InputError(
                f"The export scores a pair {found:.3f} where the model gives {wanted:.3f}, so it was not published. "
                "It does not compute what the model does: keep to `save`, or try the other format."
            )
