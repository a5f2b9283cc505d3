"""Token ids to vectors, and vectors back to logits (section 3.4)."""

from typing import Any

import keras
from keras import ops

from keras_transformer.layers.common import Shape, Tensor, check_choice, check_sizes, register
from keras_transformer.layers.dropout import Dropout
from keras_transformer.layers.positions import PositionalEncoding


@register
class PositionalEmbedding(keras.Layer):
    """dropout(table[ids] * sqrt(d_model) + positions). Id 0 is padding, and starts the Keras mask.

    `layer(ids)` maps `[batch, length]` to `[batch, length, d_model]`; pass `start=n` when n positions
    came before. `layer(x, reverse=True)` maps vectors to logits with the same table.

    Args:
        vocab_size: Number of ids, padding included.
        d_model: Width of the vectors.
        positions: "sinusoidal", "learned", or None where attention supplies them.
        max_length: How many positions are learned.
        dropout: Rate applied to the sum.
    """

    def __init__(
        self,
        vocab_size: int,
        d_model: int,
        *,
        positions: str | None = "sinusoidal",
        max_length: int = 1024,
        dropout: float = 0.1,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{**kwargs, "autocast": False})  # float16 would round ids that come as floats
        check_sizes(vocab_size=vocab_size, d_model=d_model)
        check_choice("positions", positions, ("sinusoidal", "learned", None))
        self.vocab_size, self.d_model, self.positions, self.max_length = vocab_size, d_model, positions, max_length
        self.dropout = Dropout(dropout, dtype=self.dtype_policy, name="dropout")
        self.encoding = None
        if positions is not None:
            self.encoding = PositionalEncoding(
                learned=positions == "learned", max_length=max_length, dtype=self.dtype_policy, name="positions"
            )

    def build(self, shape: Shape | None = None) -> None:
        initializer = keras.initializers.RandomNormal(stddev=self.d_model**-0.5)
        self.table = self.add_weight((self.vocab_size, self.d_model), initializer, name="table")
        if self.encoding is not None:
            self.encoding.build((None, None, self.d_model))

    def call(self, inputs: Tensor, start: Tensor = 0, reverse: bool = False, training: bool | None = None) -> Tensor:
        self._check_rank(inputs, reverse)
        if reverse:
            rows = ops.reshape(ops.cast(inputs, self.compute_dtype), (-1, self.d_model))
            logits = ops.matmul(rows, ops.transpose(ops.cast(self.table, self.compute_dtype)))
            return ops.reshape(logits, (*ops.shape(inputs)[:2], self.vocab_size))
        x = ops.take(self.table, ops.cast(inputs, "int32"), axis=0) * self.d_model**0.5
        x = ops.cast(x, self.compute_dtype)
        if self.encoding is not None:
            x = self.encoding(x, start=start)
        return self.dropout(x, training=training)

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor | None = None) -> Tensor | None:
        return ops.not_equal(inputs, 0) if len(inputs.shape) == 2 else previous_mask

    def compute_output_spec(self, inputs: Tensor, start: Tensor = 0, reverse: bool = False, **_: Any) -> Tensor:
        self._check_rank(inputs, reverse)
        return keras.KerasTensor((*inputs.shape[:2], self.vocab_size if reverse else self.d_model), self.compute_dtype)

    def get_config(self) -> dict[str, Any]:
        names = ("vocab_size", "d_model", "positions", "max_length")
        return {**super().get_config(), **{name: getattr(self, name) for name in names}, "dropout": self.dropout.rate}

    def _check_rank(self, inputs: Tensor, reverse: bool) -> None:
        if len(inputs.shape) != (3 if reverse else 2):
            raise ValueError(
                "PositionalEmbedding takes ids of shape [batch, length], or with reverse=True vectors of shape "
                f"[batch, length, d_model], but got {tuple(inputs.shape)}. For vectors, use PositionalEncoding."
            )
