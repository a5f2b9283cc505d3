"""The encoder (section 3.1)."""

from typing import Any

import keras

from keras_transformer.layers.block import Block, Stack
from keras_transformer.layers.common import Shape, Tensor, first_given, register
from keras_transformer.layers.masks import all_of, padding_mask


@register
class EncoderLayer(Block):
    """Self-attention, then a feed-forward network, over `[batch, length, d_model]`.

    Call it as `layer(x)`. A padding mask arrives the Keras way, or as `mask=`, `[batch, length]`.
    `attention_mask=`, `[batch, length, length]`, hides more. With `return_attention_scores=True` it
    also returns the weights, `[batch, heads, length, length]`.

    Args:
        d_model: Width of the input and the output.
        num_heads: Number of attention heads.
        d_ff: Width of the feed-forward network's hidden layer.
        dropout: Rate applied to each sublayer's output.
        norm_first: Normalize before each sublayer (pre-norm). The paper normalizes after it.
        key_dim: d_k. By default `d_model / num_heads`.
        value_dim: d_v. By default d_k.
        num_key_value_heads: Fewer than `num_heads` gives grouped-query attention.
        positions: "rotary" or "relative" puts positions into self-attention.
        norm: "layer" or "rms".
        activation: The feed-forward network's activation.
        gated: Use a gated feed-forward network.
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
    ) -> Tensor:
        visible = all_of(padding_mask(first_given(mask, x_mask)), attention_mask)
        branch = self.self_residual.branch(x, training)
        update, weights = self.self_attention.attend(branch, self.self_attention.project(branch), visible, training)
        x = self._apply_feed_forward(self.self_residual.join(x, update, training), training)
        return (x, weights) if return_attention_scores else x

    def compute_output_spec(self, x: Tensor, *_: Any, return_attention_scores: bool = False, **__: Any) -> Tensor:
        output = keras.KerasTensor(x.shape, self.compute_dtype)
        return (output, self.self_attention.weights_spec(x, x)) if return_attention_scores else output


@register
class Encoder(Stack):
    """`num_layers` of `EncoderLayer`, with the same options and the same call.

    `return_attention_scores=True` also returns a list with each layer's weights.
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
    ) -> Tensor:
        mask, all_weights = first_given(mask, x_mask), []
        for layer in self.layers:
            x, weights = layer(
                x, mask=mask, attention_mask=attention_mask, return_attention_scores=True, training=training
            )
            all_weights.append(weights)
        x = self._finish(x, training)
        return (x, all_weights) if return_attention_scores else x

    def compute_output_spec(self, x: Tensor, *_: Any, return_attention_scores: bool = False, **__: Any) -> Tensor:
        outputs, weights = zip(
            *(layer.compute_output_spec(x, return_attention_scores=True) for layer in self.layers), strict=True
        )
        return (outputs[-1], list(weights)) if return_attention_scores else outputs[-1]
