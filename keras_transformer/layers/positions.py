"""Ways to tell the model where a token stands (section 3.5, and two later ones)."""

from typing import Any

import keras
import numpy as np
from keras import ops

from keras_transformer.layers.common import Shape, Tensor, check_sizes, register, reshape, sequence_width


def _positions(start: Tensor, length: Tensor) -> Tensor:
    return ops.arange(length, dtype="int32") + start


def sinusoids(length: Tensor, width: int, start: Tensor = 0) -> Tensor:
    """`[length, width]`: sin(pos / 10000^(2i / width)) in column 2i, and its cosine in column 2i + 1.

    Always float32, because bfloat16 cannot tell position 256 from 257.
    """
    columns = np.arange(width)
    rates = ops.convert_to_tensor(10000.0 ** (-(columns - columns % 2) / width), "float32")
    angles = ops.cast(_positions(start, length), "float32")[:, None] * rates
    return ops.where(columns % 2 == 0, ops.sin(angles), ops.cos(angles))


@register
class PositionalEncoding(keras.Layer):
    """Adds a vector for each position to `[batch, length, width]`: tokens, patches or frames.

    Call it as `layer(x)`, or as `layer(x, start=n)` when n positions came before.

    Args:
        learned: Learn the vectors. By default they are the paper's sinusoids, which fit any length.
        max_length: How many positions are learned.
    """

    def __init__(self, *, learned: bool = False, max_length: int = 1024, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check_sizes(max_length=max_length)
        self.supports_masking = True
        self.learned, self.max_length = learned, max_length

    def build(self, shape: Shape) -> None:
        self.width = sequence_width(self, shape)
        if self.learned:
            initializer = keras.initializers.RandomNormal(stddev=self.width**-0.5)
            self.table = self.add_weight((self.max_length, self.width), initializer, name="table")

    def call(self, x: Tensor, start: Tensor = 0, mask: Tensor | None = None) -> Tensor:
        length = ops.shape(x)[1]
        if not self.learned:
            return x + ops.cast(sinusoids(length, self.width, start), x.dtype)
        end = start + length
        if isinstance(end, int) and end > self.max_length:
            raise ValueError(
                f"The input has {end} positions, but max_length={self.max_length} are learned. "
                "Raise max_length, or use sinusoidal positions."
            )
        # A slice fails past the table's end, where a gather on a GPU would give zeros.
        return x + ops.slice(ops.convert_to_tensor(self.table), (start, 0), (length, self.width))

    def compute_output_shape(self, shape: Shape) -> Shape:
        return shape

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "learned": self.learned, "max_length": self.max_length}


class AttentionPositions(keras.Layer):
    """The two places where positions can enter attention. By itself it changes neither."""

    def encode(self, heads: Tensor, start: Tensor) -> Tensor:
        """Mark queries or keys, `[batch, heads, length, key_dim]`, whose first position is `start`."""
        return heads

    def bias(self, queries: Tensor, keys: Tensor) -> Tensor | None:
        """What to add to the scores, given how many there are. The queries are the last of the keys."""
        return None


@register
class RotaryPositions(AttentionPositions):
    """Turns pairs of query and key features by an angle that grows with position (Su et al. 2021).

    Pass it as `MultiHeadAttention(..., positions=RotaryPositions())`.
    """

    def build(self, shape: Shape) -> None:
        if (shape[-1] or 0) % 2:
            raise ValueError(f"Rotary positions turn pairs of features, so key_dim must be even, not {shape[-1]}.")

    def encode(self, heads: Tensor, start: Tensor) -> Tensor:
        width = heads.shape[-1]
        table = ops.cast(sinusoids(ops.shape(heads)[2], width, start), heads.dtype)
        sin, cos = (ops.tile(table[:, column::2], (1, 2)) for column in (0, 1))
        # Feature i pairs with feature i + width / 2. One product turns every (x, y) into (-y, x).
        quarter_turn = ops.convert_to_tensor(np.eye(width, k=width // 2) - np.eye(width, k=-width // 2), heads.dtype)
        turned = reshape(ops.matmul(ops.reshape(heads, (-1, width)), quarter_turn), ops.shape(heads))
        return heads * cos + turned * sin


@register
class RelativePositions(AttentionPositions):
    """Adds to each score a number learned for the head and for the distance from query to key.

    Pass it as `MultiHeadAttention(..., positions=RelativePositions())`.

    Args:
        max_distance: Keys further away than this share one number on each side.
    """

    def __init__(self, max_distance: int = 16, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check_sizes(max_distance=max_distance)
        self.max_distance = max_distance

    def build(self, shape: Shape) -> None:
        # With equal numbers a new encoder would be blind to order.
        initializer = keras.initializers.RandomNormal(stddev=1.0)
        self.table = self.add_weight((shape[1], 2 * self.max_distance + 1), initializer, autocast=False, name="table")

    def bias(self, queries: Tensor, keys: Tensor) -> Tensor:
        distance = _positions(0, keys)[None, :] - _positions(keys - queries, queries)[:, None]
        columns = ops.clip(distance, -self.max_distance, self.max_distance) + self.max_distance
        return ops.take(self.table, columns, axis=1)  # [heads, queries, keys]

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "max_distance": self.max_distance}


ATTENTION_POSITIONS = {"rotary": RotaryPositions, "relative": RelativePositions}
