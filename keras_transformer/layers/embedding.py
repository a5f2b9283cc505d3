"""Token ids to vectors, and vectors back to logits (section 3.4)."""

from functools import partial
from typing import Any, NamedTuple

import keras
from keras import ops

from keras_transformer.layers.blank import unless_blank
from keras_transformer.layers.checks import check_choice, check_sizes
from keras_transformer.layers.dropout import Dropout
from keras_transformer.layers.norm import EPSILON, NORMS
from keras_transformer.layers.positions import PositionalEncoding
from keras_transformer.layers.saving import Composite, register
from keras_transformer.layers.tensors import Shape, Tensor


class OutputProjection(NamedTuple):
    """The linear map before the softmax, from `PositionalEmbedding.output_weights`."""

    table: Tensor  # [vocab, d_model]
    matrix: Tensor  # its transpose, which a search makes only once: thin products with the table are far slower
    bias: Tensor | None  # [vocab]

    def __call__(self, rows: Tensor) -> Tensor:
        """`[rows, d_model]` to logits `[rows, vocab]`."""
        logits = ops.matmul(rows, self.matrix)
        return logits if self.bias is None else ops.add(logits, self.bias)


@register
class PositionalEmbedding(Composite):
    """dropout(table[ids] * sqrt(d_model) + positions). Padding starts the Keras mask.

    `layer(ids)` maps `[batch, length]` to `[batch, length, d_model]`; pass `start=n` when n positions
    came before. `layer(x, reverse=True)` maps vectors to logits with the same table.

    Args:
        vocab_size: Number of ids, padding included.
        d_model: Width of the vectors.
        positions: "sinusoidal", "learned", or None where attention supplies them.
        max_length: How many positions are learned.
        dropout: Rate applied to the sum.
        scale: False leaves out the factor sqrt(d_model).
        tie_output: False gives `reverse=True` a table of its own.
        output_bias: Add a bias to the logits.
        train_output_bias: False keeps that bias as it was set.
        sinusoids: As in `PositionalEncoding`.
        first_position: As in `PositionalEncoding`.
        norm: "layer" or "rms" normalizes the sum, before the dropout.
        norm_epsilon: Added to the variance.
        pad_id: The id that is padding, or None if none is.
    """

    def __init__(
        self,
        vocab_size: int,
        d_model: int,
        *,
        positions: str | None = "sinusoidal",
        max_length: int = 1024,
        dropout: float = 0.1,
        scale: bool = True,
        tie_output: bool = True,
        output_bias: bool = False,
        train_output_bias: bool = True,
        sinusoids: str = "interleaved",
        first_position: int = 0,
        norm: str | None = None,
        norm_epsilon: float = EPSILON,
        pad_id: int | None = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{**kwargs, "autocast": False})  # float16 would round ids that come as floats
        check_sizes(vocab_size=vocab_size, d_model=d_model)
        check_choice("positions", positions, ("sinusoidal", "learned", None))
        check_choice("norm", norm, (*NORMS, None))
        self.vocab_size, self.d_model, self.positions, self.max_length = vocab_size, d_model, positions, max_length
        self.scale, self.tie_output, self.output_bias = scale, tie_output, output_bias
        self.train_output_bias, self.sinusoids, self.first_position = train_output_bias, sinusoids, first_position
        self.dropout = Dropout(dropout, dtype=self.dtype_policy, name="dropout")
        self.norm, self.norm_epsilon, self.pad_id = norm, norm_epsilon, pad_id
        self.normalize = NORMS[norm](epsilon=norm_epsilon, dtype=self.dtype_policy, name="norm") if norm else None
        self.encoding = None
        if positions is not None:
            self.encoding = PositionalEncoding(
                learned=positions == "learned",
                max_length=max_length,
                sinusoids=sinusoids,
                first_position=first_position,
                dtype=self.dtype_policy,
                name="positions",
            )

    def build(self, shape: Shape | None = None) -> None:
        normal = partial(keras.initializers.RandomNormal, stddev=self.d_model**-0.5)
        if not hasattr(self, "table"):
            self.table = self.add_weight((self.vocab_size, self.d_model), unless_blank(normal()), name="table")
        if not self.tie_output:
            self.output_table = self.add_weight(self.table.shape, unless_blank(normal()), name="output_table")
        if self.output_bias:
            self.bias = self.add_weight(
                (self.vocab_size,), "zeros", trainable=self.train_output_bias, name="output_bias"
            )
        for part in (self.encoding, self.normalize):
            if part is not None:
                part.build((None, None, self.d_model))
        self._pass_on_freezing()

    def borrow_table(self, owner: "PositionalEmbedding") -> None:
        """Read the tokens from another's table, which stays that layer's to save and to freeze."""
        if not owner.built:
            owner.build((None, None))
        object.__setattr__(self, "table", owner.table)  # past Keras, which would store it twice

    def call(self, inputs: Tensor, start: Tensor = 0, reverse: bool = False, training: bool | None = None) -> Tensor:
        self._check_rank(inputs, reverse)
        if reverse:
            rows = ops.reshape(ops.cast(inputs, self.compute_dtype), (-1, self.d_model))
            return ops.reshape(self.output_projection()(rows), (*ops.shape(inputs)[:2], self.vocab_size))
        x = ops.take(self.table, ops.cast(inputs, "int32"), axis=0)
        x = ops.cast(x * self.d_model**0.5 if self.scale else x, self.compute_dtype)
        if self.encoding is not None:
            x = self.encoding(x, start=start)
        if self.normalize is not None:
            x = self.normalize(x, training=training)
        return self.dropout(x, training=training)

    def output_weights(self) -> tuple[keras.Variable, keras.Variable | None]:
        """The output's table, which is the embeddings' own if they are tied, and its bias or None."""
        return self.table if self.tie_output else self.output_table, self.bias if self.output_bias else None

    def output_projection(self) -> OutputProjection:
        table, bias = self.output_weights()
        table = ops.cast(table, self.compute_dtype)
        bias = None if bias is None else ops.cast(bias, self.compute_dtype)
        return OutputProjection(table, ops.transpose(table), bias)

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor | None = None) -> Tensor | None:
        if len(inputs.shape) != 2:  # vectors to logits
            return previous_mask
        return None if self.pad_id is None else ops.not_equal(inputs, self.pad_id)

    def compute_output_spec(self, inputs: Tensor, start: Tensor = 0, reverse: bool = False, **_: Any) -> Tensor:
        self._check_rank(inputs, reverse)
        return keras.KerasTensor((*inputs.shape[:2], self.vocab_size if reverse else self.d_model), self.compute_dtype)

    def get_config(self) -> dict[str, Any]:
        names = "vocab_size d_model positions max_length scale tie_output output_bias sinusoids first_position".split()
        names += ["train_output_bias", "norm", "norm_epsilon", "pad_id"]
        return {**super().get_config(), **{name: getattr(self, name) for name in names}, "dropout": self.dropout.rate}

    def _check_rank(self, inputs: Tensor, reverse: bool) -> None:
        if len(inputs.shape) != (3 if reverse else 2):
            raise ValueError(
                "PositionalEmbedding takes ids of shape [batch, length], or with reverse=True vectors of shape "
                f"[batch, length, d_model], but got {tuple(inputs.shape)}. For vectors, use PositionalEncoding."
            )
