"""What encoder and decoder have in common: a layer's options and parts, and a stack of layers."""

from typing import Any, ClassVar

import keras

from keras_transformer.layers.attention import MultiHeadAttention
from keras_transformer.layers.common import Shape, Tensor, check_choice, check_sizes, sequence_width
from keras_transformer.layers.feed_forward import FeedForward
from keras_transformer.layers.norm import NORMS
from keras_transformer.layers.positions import ATTENTION_POSITIONS
from keras_transformer.layers.residual import Residual

KERAS_ARGUMENTS = ("name", "dtype", "trainable", "activity_regularizer")


class Block(keras.Layer):
    """Self-attention and a feed-forward network, each inside a residual connection."""

    def __init__(
        self,
        d_model: int,
        num_heads: int,
        d_ff: int,
        *,
        dropout: float = 0.1,
        norm_first: bool = False,
        key_dim: int | None = None,
        value_dim: int | None = None,
        num_key_value_heads: int | None = None,
        positions: str | None = None,
        norm: str = "layer",
        activation: str = "relu",
        gated: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        check_sizes(d_model=d_model, num_heads=num_heads, d_ff=d_ff, key_dim=key_dim)
        check_choice("norm", norm, NORMS)
        check_choice("positions", positions, (None, *ATTENTION_POSITIONS))
        if key_dim is None and d_model % num_heads:
            raise ValueError(f"num_heads={num_heads} must divide d_model={d_model}. Change one, or give key_dim.")
        self.supports_masking = True
        self.d_model, self.num_heads, self.d_ff = d_model, num_heads, d_ff
        self.key_dim, self.value_dim, self.num_key_value_heads = key_dim, value_dim, num_key_value_heads
        self.dropout, self.norm, self.norm_first = dropout, norm, norm_first
        self.positions, self.activation, self.gated = positions, activation, gated

        self.self_attention = self._new_attention("self_attention", positions)
        self.self_residual = self._new_residual("self_residual")
        self.feed_forward = FeedForward(
            d_model, d_ff, activation=activation, gated=gated, dtype=self.dtype_policy, name="feed_forward"
        )
        self.feed_forward_residual = self._new_residual("feed_forward_residual")

    def options(self) -> dict[str, Any]:
        """The arguments that make a layer like this one."""
        names = "d_model num_heads d_ff dropout norm_first key_dim value_dim num_key_value_heads positions norm"
        return {name: getattr(self, name) for name in (*names.split(), "activation", "gated")}

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), **self.options()}

    def _build_parts(self, shape: Shape) -> None:
        sequence_width(self, shape, self.d_model)
        self.self_attention.build(shape, shape)
        for part in (self.self_residual, self.feed_forward, self.feed_forward_residual):
            part.build(shape)

    def _apply_feed_forward(self, x: Tensor, training: bool | None) -> Tensor:
        update = self.feed_forward(self.feed_forward_residual.branch(x, training))
        return self.feed_forward_residual.join(x, update, training)

    def _new_attention(self, name: str, positions: str | None = None) -> MultiHeadAttention:
        return MultiHeadAttention(
            self.num_heads,
            self.key_dim or self.d_model // self.num_heads,
            value_dim=self.value_dim,
            num_key_value_heads=self.num_key_value_heads,
            positions=ATTENTION_POSITIONS[positions](dtype=self.dtype_policy, name="positions") if positions else None,
            dtype=self.dtype_policy,
            name=name,
        )

    def _new_residual(self, name: str) -> Residual:
        return Residual(
            dropout=self.dropout, norm=self.norm, norm_first=self.norm_first, dtype=self.dtype_policy, name=name
        )


class Stack(keras.Layer):
    """`num_layers` layers of one kind. Pre-norm layers leave their sum unnormalized, so a norm follows them."""

    layer_class: ClassVar[type[Block]]

    def __init__(self, num_layers: int, d_model: int, num_heads: int, d_ff: int, **options: Any) -> None:
        super().__init__(**{name: options.pop(name) for name in KERAS_ARGUMENTS if name in options})
        check_sizes(num_layers=num_layers)
        self.supports_masking = True
        self.layers = [
            self.layer_class(d_model, num_heads, d_ff, **options, dtype=self.dtype_policy, name=f"layer_{index}")
            for index in range(num_layers)
        ]
        first = self.layers[0]
        self.final_norm = NORMS[first.norm](dtype=self.dtype_policy, name="final_norm") if first.norm_first else None

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "num_layers": len(self.layers), **self.layers[0].options()}

    def _build_parts(self, shape: Shape, *other_shapes: Shape | None) -> None:
        for layer in self.layers:
            layer.build(shape, *other_shapes)
        if self.final_norm is not None:
            self.final_norm.build(shape)

    def _finish(self, x: Tensor, training: bool | None = None) -> Tensor:
        return x if self.final_norm is None else self.final_norm(x, training=training)
