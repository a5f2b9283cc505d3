"""The encoder (section 3.1)."""

from typing import Any

import keras

from keras_transformer.layers.block import Block, Stack
from keras_transformer.layers.masks import first_given
from keras_transformer.layers.saving import register
from keras_transformer.layers.tensors import Shape, Tensor


@register
class EncoderLayer(Block):
    """Self-attention, then a feed-forward network, over `[batch, length, d_model]`.

    Call it as `layer(x)`. A padding mask arrives the Keras way, or as `mask=`, `[batch, length]`.
    `attention_mask=`, `[batch, length, length]`, hides more, and so does `use_causal_mask=True`. With
    `return_attention_scores=True` it also returns the weights, `[batch, heads, length, length]`.

    A subclass may set `self_attention_class` to its own subclass of `MultiHeadAttention`, and `feed_forward_class`
    to a layer that takes the arguments of `FeedForward`.

    Args:
        d_model: Width of the input and the output.
        num_heads: Number of attention heads.
        d_ff: Width of the feed-forward network's hidden layer.
        dropout: Rate applied to each sublayer's output.
        attention_dropout: Rate applied to the attention weights.
        norm_first: Normalize before each sublayer (pre-norm). The paper normalizes after it.
        key_dim: d_k. By default `d_model / num_heads`.
        value_dim: d_v. By default d_k.
        num_key_value_heads: Fewer than `num_heads` gives grouped-query attention.
        positions: "rotary" or "relative" puts positions into self-attention. So does a layer such as
            `BucketedPositions()`, which the layers of a stack then share.
        norm: "layer" or "rms".
        norm_epsilon: Added to the variance.
        activation: The feed-forward network's activation.
        gated: Use a gated feed-forward network.
        use_bias: False leaves the biases out of every projection.
        window: Each position sees only this far to either side, in time and memory that are linear in the length.
        kernel_initializer: For every projection. By default Glorot's.
        kernel_regularizer: For every projection.
        attention_options: More arguments for `self_attention_class`.
        feed_forward_options: More arguments for `feed_forward_class`.
    """

    def build(self, shape: Shape) -> None:
        self._build_parts(shape)

    def call(
        self,
        x: Tensor,
        mask: Tensor | None = None,
        x_mask: Tensor | None = None,
        attention_mask: Tensor | None = None,
        return_attention_scores: bool = False,
        training: bool | None = None,
        use_causal_mask: bool = False,
        length_bound: int | None = None,
    ) -> Tensor:
        attend_to_self = self._sublayer(
            self.self_attention,
            memory=None,
            value_mask=first_given(mask, x_mask),
            attention_mask=attention_mask,
            use_causal_mask=use_causal_mask,
            return_attention_scores=return_attention_scores,
            training=training,
            length_bound=length_bound,
        )

        x, weights = self.self_residual.around(x, attend_to_self, training)
        x = self.feed_forward_residual.around(x, self.feed_forward, training)

        return (x, weights) if return_attention_scores else x

    def compute_output_spec(self, x: Tensor, *_: Any, return_attention_scores: bool = False, **__: Any) -> Tensor:
        output = keras.KerasTensor(x.shape, self.compute_dtype)
        return (output, self.self_attention.weights_spec(x, x)) if return_attention_scores else output


@register
class Encoder(Stack):
    """`num_layers` of `EncoderLayer`, with the same options and the same call.

    `return_attention_scores=True` also returns a list with each layer's weights.

    Args:
        layer: A subclass of `EncoderLayer` to stack in its place. Any other keyword goes to it, and is saved.
    """

    layer_class = EncoderLayer

    def build(self, shape: Shape) -> None:
        self._build_parts(shape)

    def call(
        self,
        x: Tensor,
        mask: Tensor | None = None,
        x_mask: Tensor | None = None,
        attention_mask: Tensor | None = None,
        return_attention_scores: bool = False,
        training: bool | None = None,
        use_causal_mask: bool = False,
        length_bound: int | None = None,
    ) -> Tensor:
        return self._through_layers(
            x,
            mask=first_given(mask, x_mask),
            attention_mask=attention_mask,
            use_causal_mask=use_causal_mask,
            return_attention_scores=return_attention_scores,
            training=training,
            length_bound=length_bound,
        )
