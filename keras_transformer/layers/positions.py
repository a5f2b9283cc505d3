"""Ways to tell the model where a token stands (section 3.5, and some later ones)."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_transformer.layers.base import PaddedLayer
from keras_transformer.layers.checks import check_choice, check_sizes, sequence_width
from keras_transformer.layers.saving import register
from keras_transformer.layers.tensors import Shape, Tensor, reshape

BASE = 10000.0
SINUSOIDS = ("interleaved", "halves", "halves_inclusive")


def _positions(start: Tensor, length: Tensor) -> Tensor:
    """`[length]`, or `[batch, length]` if `start` is `[batch, 1]`."""
    return ops.arange(length, dtype="int32") + start


def sinusoids(length: Tensor, width: int, start: Tensor = 0, layout: str = "interleaved", base: float = BASE) -> Tensor:
    """`[length, width]`: sin(pos / 10000^(2i / width)) in column 2i, and its cosine in column 2i + 1.

    Always float32, because bfloat16 cannot tell position 256 from 257.
    """
    columns = np.arange(width)
    half = (width + 1) // 2
    exponents: np.ndarray
    if layout == "interleaved":  # the paper's
        is_sine, exponents = columns % 2 == 0, 2 * (columns // 2) / width
    else:
        step = 1 / max(half - 1, 1) if layout == "halves_inclusive" else 2 / width
        is_sine, exponents = columns < half, step * (columns % half)
    rates = ops.convert_to_tensor(base**-exponents, "float32")
    angles = ops.cast(_positions(start, length), "float32")[..., None] * rates
    return ops.where(is_sine, ops.sin(angles), ops.cos(angles))


@register
class PositionalEncoding(PaddedLayer):
    """Adds a vector for each position to `[batch, length, width]`: tokens, patches or frames.

    Call it as `layer(x)`, or as `layer(x, start=n)` when n positions came before. `start` may also be
    `[batch, 1]`, and negative for a row that is padded on the left.

    Args:
        learned: Learn the vectors. By default they are the paper's sinusoids, which fit any length.
        max_length: How many positions are learned.
        sinusoids: "interleaved" is the paper's. "halves" puts all sines before all cosines. "halves_inclusive" also
            stretches the wavelengths, so that the last is 10000 · 2π exactly.
        first_position: The position of the sinusoids' first vector.
    """

    def __init__(
        self,
        *,
        learned: bool = False,
        max_length: int = 1024,
        sinusoids: str = "interleaved",
        first_position: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        check_sizes(max_length=max_length)
        check_choice("sinusoids", sinusoids, SINUSOIDS)
        self.supports_masking = True
        self.learned, self.max_length = learned, max_length
        self.sinusoids, self.first_position = sinusoids, first_position

    def build(self, shape: Shape) -> None:
        self.width = sequence_width(self, shape)
        if self.learned:
            initializer = keras.initializers.RandomNormal(stddev=self.width**-0.5)
            self.table = self.add_weight((self.max_length, self.width), initializer, name="table")

    def call(self, x: Tensor, start: Tensor = 0, mask: Tensor | None = None) -> Tensor:
        length = ops.shape(x)[1]
        if not self.learned:
            return x + ops.cast(self.fixed_vectors(length, start), x.dtype)
        if len(getattr(start, "shape", ())) == 2:
            return x + ops.take(self.table, ops.maximum(_positions(start, length), 0), axis=0)
        end = start + length
        if isinstance(end, int) and end > self.max_length:
            raise ValueError(
                f"The input has {end} positions, but max_length={self.max_length} are learned. "
                "Raise max_length, or use sinusoidal positions."
            )
        # A slice fails past the table's end, where a gather on a GPU would give zeros.
        return x + ops.slice(ops.convert_to_tensor(self.table), (start, 0), (length, self.width))

    def fixed_vectors(self, length: Tensor, start: Tensor = 0) -> Tensor:
        return sinusoids(length, self.width, start + self.first_position, self.sinusoids)

    def compute_output_shape(self, shape: Shape) -> Shape:
        return shape

    def get_config(self) -> dict[str, Any]:
        names = ("learned", "max_length", "sinusoids", "first_position")
        return {**super().get_config(), **{name: getattr(self, name) for name in names}}


class AttentionPositions(keras.Layer):
    """The two places where positions can enter attention. By itself it changes neither."""

    def encode(self, heads: Tensor, start: Tensor) -> Tensor:
        """Mark queries or keys, `[batch, heads, length, key_dim]`, whose first position is `start`."""
        return heads

    def bias(self, queries: Tensor, keys: Tensor, start: Tensor | None = None) -> Tensor | None:
        """What to add to the scores of that many queries and keys.

        The first query stands at key `start`. By default the queries are the last of the keys.
        """
        return None


@register
class RotaryPositions(AttentionPositions):
    """Turns pairs of query and key features by an angle that grows with position (Su et al. 2021).

    Pass it as `MultiHeadAttention(..., positions=RotaryPositions())`.

    Args:
        base: The slowest pair turns once in about 2π times this many positions.
    """

    def __init__(self, base: float = BASE, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if not base > 1:
            raise ValueError(f"base must be above 1, but is {base}.")
        self.base = base

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "base": self.base}

    def build(self, shape: Shape) -> None:
        if (shape[-1] or 0) % 2:
            raise ValueError(f"Rotary positions turn pairs of features, so key_dim must be even, not {shape[-1]}.")

    def encode(self, heads: Tensor, start: Tensor) -> Tensor:
        width = heads.shape[-1]
        table = ops.cast(sinusoids(ops.shape(heads)[2], width, start, base=self.base), heads.dtype)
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
        self.table = self.add_weight((shape[1], self._table_width()), initializer, autocast=False, name="table")

    def bias(self, queries: Tensor, keys: Tensor, start: Tensor | None = None) -> Tensor:
        start = keys - queries if start is None else start
        distance = _positions(0, keys)[None, :] - _positions(start, queries)[:, None]
        columns = self._columns(ops.clip(distance, -self.max_distance, self.max_distance) + self.max_distance)
        return ops.take(self.table, columns, axis=1)  # [heads, queries, keys]

    def by_distance(self) -> Tensor:
        """`[heads, 2 * max_distance + 1]`: the bias of each distance from -max_distance on."""
        return ops.take(self.table, self._columns(_positions(0, 2 * self.max_distance + 1)), axis=1)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "max_distance": self.max_distance}

    def _table_width(self) -> int:
        return 2 * self.max_distance + 1

    def _columns(self, distances: Tensor) -> Tensor:
        """The table's column for each distance, counted from -max_distance."""
        return distances


@register
class BucketedPositions(RelativePositions):
    """`RelativePositions` where distances share a number more widely the longer they are (Raffel et al. 2020).

    Args:
        buckets: Numbers for each head. Half are for single distances, and half for ranges that grow geometrically.
        max_distance: Where the last range starts to take in all that is further.
        causal: Spend no buckets on later keys, as a decoder never sees them.
    """

    def __init__(self, buckets: int = 32, max_distance: int = 128, *, causal: bool = False, **kwargs: Any) -> None:
        super().__init__(max_distance, **kwargs)
        if not 4 <= buckets < 2 * max_distance:
            raise ValueError(f"buckets must be at least 4 and below twice {max_distance=}, but is {buckets}.")
        self.buckets, self.causal = buckets, causal

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "buckets": self.buckets, "causal": self.causal}

    def _table_width(self) -> int:
        return self.buckets

    def _columns(self, distances: Tensor) -> Tensor:
        signed = np.arange(-self.max_distance, self.max_distance + 1)
        each_way = self.buckets if self.causal else self.buckets // 2
        distance = np.maximum(-signed, 0) if self.causal else np.abs(signed)
        single = each_way // 2  # distances below this have a bucket each
        # In float32, as published models were trained: rounding decides on which side of an edge a distance falls.
        growth = np.log(np.maximum(distance, single).astype("float32") / single) / math.log(self.max_distance / single)
        ranged = np.minimum(single + (growth * (each_way - single)).astype(int), each_way - 1)
        bucket = np.where(distance < single, distance, ranged)
        if not self.causal:
            bucket += each_way * (signed > 0)
        return ops.take(ops.convert_to_tensor(bucket, "int32"), distances)


ATTENTION_POSITIONS = {"rotary": RotaryPositions, "relative": RelativePositions}
