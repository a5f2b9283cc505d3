"""The decoder (section 3.1), over a whole sequence or one position at a time."""

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import keras
from keras import ops

from keras_transformer.layers.attention import KeyValues, MultiHeadAttention, with_weights
from keras_transformer.layers.block import Block, Stack
from keras_transformer.layers.masks import Sight, first_given, padding_mask
from keras_transformer.layers.saving import register
from keras_transformer.layers.tensors import Shape, Tensor, reshape


class Memory(NamedTuple):
    """The encoder's output as one decoder layer reads it: projected once, and then used at every step."""

    key_values: KeyValues
    mask: Tensor | None  # [batch, 1, source length]


@register
class DecoderLayer(Block):
    """Causal self-attention, attention over `memory`, then a feed-forward network.

    It takes the arguments of `EncoderLayer`. Call it as `layer(x, memory)`, or as `layer(x)` for a
    decoder-only model. Padding masks arrive the Keras way, or as `mask=` and `memory_mask=`. With
    `return_attention_scores=True` it also returns a dict of weights under "self" and "cross".

    `attention_mask=`, `[batch, length, length]`, hides more from self-attention, as packed sequences need.
    `cross_attention_mask=`, `[batch, length, memory length]`, does the same for the memory.

    A subclass may set `self_attention_class` and `cross_attention_class`. One that overrides `call` must override
    `step` to match, or else translators decode it without a cache.
    """

    cross_attention_class: ClassVar[type[MultiHeadAttention]] = MultiHeadAttention
    cross_attention: Any

    def build(self, x_shape: Shape, memory_shape: Shape | None = None) -> None:
        self._build_parts(x_shape)
        self.cross_attention = None
        if memory_shape is not None:
            self.cross_attention = self._new_attention(self.cross_attention_class, "cross_attention")
            self.cross_attention.build(x_shape, memory_shape)
            self.cross_residual = self._new_residual("cross_residual")
            self.cross_residual.build(x_shape)
            self._pass_on_freezing()

    def call(
        self,
        x: Tensor,
        memory: Tensor | None = None,
        mask: Tensor | None = None,
        x_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        return_attention_scores: bool = False,
        training: bool | None = None,
        attention_mask: Tensor | None = None,
        cross_attention_mask: Tensor | None = None,
    ) -> Tensor:
        self._check_memory(memory)
        weights, options = {}, {"return_attention_scores": return_attention_scores, "training": training}
        past = {"value_mask": first_given(mask, x_mask), "attention_mask": attention_mask, "use_causal_mask": True}
        source = {"value_mask": memory_mask, "attention_mask": cross_attention_mask}

        x = self.self_residual.around(x, lambda x: self.self_attention(x, x, **past, **options), training)
        x, weights["self"] = with_weights(x)
        if memory is not None:
            x = self.cross_residual.around(x, lambda x: self.cross_attention(x, memory, **source, **options), training)
            x, weights["cross"] = with_weights(x)
        x = self.feed_forward_residual.around(x, self.feed_forward, training)

        return (x, weights) if return_attention_scores else x

    def step(self, x: Tensor, cache: KeyValues, memory: Memory | None = None) -> tuple[Tensor, KeyValues]:
        """The output for new positions `[rows, new, d_model]`, none of them padding, and the longer cache.

        `x` may have k rows for each row of `memory`, as a sentence's k beams do.
        """
        self._check_memory(memory)
        x = ops.cast(x, self.compute_dtype)

        x, cache = self.self_residual.around(x, lambda x: self._attend_to_past(x, cache))
        if memory is not None:
            x = self.cross_residual.around(x, lambda x: self._attend_to_memory(x, memory))
        x = self.feed_forward_residual.around(x, self.feed_forward)

        return x, cache

    def project_memory(self, memory: Tensor, mask: Tensor | None = None) -> Memory:
        """Prepare the encoder's output, and its padding mask, for `step`."""
        self._check_memory(memory)
        return Memory(self.cross_attention.project(memory), padding_mask(mask))

    def empty_cache(self, batch_size: Tensor) -> KeyValues:
        """The cache for the first `step`."""
        return self.self_attention.empty_cache(batch_size)

    def compute_output_spec(
        self, x: Tensor, memory: Tensor | None = None, *_: Any, return_attention_scores: bool = False, **__: Any
    ) -> Tensor:
        self._check_memory(memory)
        output, weights = keras.KerasTensor(x.shape, self.compute_dtype), {}
        weights["self"] = self.self_attention.weights_spec(x, x)
        if memory is not None:
            weights["cross"] = self.cross_attention.weights_spec(x, memory)
        return (output, weights) if return_attention_scores else output

    def _attend_to_past(self, x: Tensor, cache: KeyValues) -> tuple[Tensor, KeyValues]:
        cache = self.self_attention.project(x, past=cache)
        if x.shape[1] == 1:  # a single new position sees everything
            return self.self_attention.attend(x, cache, None, False)[0], cache
        causal = Sight(first=ops.shape(cache.keys)[2] - ops.shape(x)[1])
        return self.self_attention._attend_at_any_length(x, cache, causal, False), cache

    def _attend_to_memory(self, x: Tensor, memory: Memory) -> Tensor:
        # A sentence's beams become further queries, so that they share one copy of its memory.
        queries = ops.reshape(x, (ops.shape(memory.key_values.keys)[0], -1, self.d_model))
        return reshape(self.cross_attention.attend(queries, memory.key_values, memory.mask, False)[0], ops.shape(x))

    def _check_memory(self, memory: object) -> None:
        if (memory is None) != (self.cross_attention is None):
            built, form = ("with", "layer(x, memory)") if memory is None else ("without", "layer(x)")
            raise ValueError(f"This DecoderLayer was built {built} a memory, so call it as {form}.")


@register
class Decoder(Stack):
    """`num_layers` of `DecoderLayer`, with the same options, call and methods.

    Attention weights, caches and projected memories are lists, with one entry for each layer.

    Args:
        layer: A subclass of `DecoderLayer` to stack in its place.
    """

    layer_class = DecoderLayer

    def build(self, x_shape: Shape, memory_shape: Shape | None = None) -> None:
        self._build_parts(x_shape, memory_shape)

    def call(
        self,
        x: Tensor,
        memory: Tensor | None = None,
        mask: Tensor | None = None,
        x_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        return_attention_scores: bool = False,
        training: bool | None = None,
        attention_mask: Tensor | None = None,
        cross_attention_mask: Tensor | None = None,
    ) -> Tensor:
        return self._through_layers(
            *([x] if memory is None else [x, memory]),
            mask=first_given(mask, x_mask),
            memory_mask=memory_mask,
            attention_mask=attention_mask,
            cross_attention_mask=cross_attention_mask,
            return_attention_scores=return_attention_scores,
            training=training,
        )

    def project_memory(self, memory: Tensor, mask: Tensor | None = None) -> list[Memory]:
        """Prepare the encoder's output, and its padding mask, for `step`."""
        return [layer.project_memory(memory, mask) for layer in self.layers]

    def empty_cache(self, batch_size: Tensor) -> list[KeyValues]:
        """The cache for the first `step`."""
        return [layer.empty_cache(batch_size) for layer in self.layers]

    def step(
        self, x: Tensor, cache: Sequence[KeyValues], memory: Sequence[Memory] | None = None
    ) -> tuple[Tensor, list[KeyValues]]:
        """The output for new positions `[rows, new, d_model]`, and the longer cache."""
        longer = []
        for index, layer in enumerate(self.layers):
            x, key_values = layer.step(x, cache[index], None if memory is None else memory[index])
            longer.append(key_values)
        return self._finish(x), longer
