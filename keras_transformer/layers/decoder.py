"""The decoder (section 3.1), over a whole sequence or one position at a time."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
from keras import ops

from keras_transformer.layers.attention import KeyValues
from keras_transformer.layers.block import Block, Stack
from keras_transformer.layers.common import Shape, Tensor, first_given, register, reshape
from keras_transformer.layers.masks import all_of, causal_mask, padding_mask


class Memory(NamedTuple):
    """The encoder's output as one decoder layer reads it: projected once, and then used at every step."""

    seen: KeyValues
    mask: Tensor | None  # [batch, 1, source length]


@register
class DecoderLayer(Block):
    """Causal self-attention, attention over `memory`, then a feed-forward network.

    It takes the arguments of `EncoderLayer`. Call it as `layer(x, memory)`, or as `layer(x)` for a
    decoder-only model. Padding masks arrive the Keras way, or as `mask=` and `memory_mask=`. With
    `return_attention_scores=True` it also returns a dict of weights under "self" and "cross".
    """

    cross_attention: Any

    def build(self, x_shape: Shape, memory_shape: Shape | None = None) -> None:
        self._build_parts(x_shape)
        self.cross_attention = None
        if memory_shape is not None:
            self.cross_attention = self._new_attention("cross_attention")
            self.cross_attention.build(x_shape, memory_shape)
            self.cross_residual = self._new_residual("cross_residual")
            self.cross_residual.build(x_shape)

    def call(
        self,
        x: Tensor,
        memory: Tensor | None = None,
        mask: Tensor | None = None,
        x_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        return_attention_scores: bool = False,
        training: bool | None = None,
    ) -> Tensor:
        length = ops.shape(x)[1]
        visible = all_of(causal_mask(length, length), padding_mask(first_given(mask, x_mask)))
        projected = None if memory is None else self.project_memory(memory, memory_mask)
        x, _, weights = self._run(x, None, visible, projected, training)
        return (x, weights) if return_attention_scores else x

    def project_memory(self, memory: Tensor, mask: Tensor | None = None) -> Memory:
        """Prepare the encoder's output, and its padding mask, for `step`."""
        self._check_memory(memory)
        return Memory(self.cross_attention.project(memory), padding_mask(mask))

    def empty_cache(self, batch_size: Tensor) -> KeyValues:
        """The cache for the first `step`."""
        return self.self_attention.empty_cache(batch_size)

    def step(self, x: Tensor, cache: KeyValues, memory: Memory | None = None) -> tuple[Tensor, KeyValues]:
        """The output for new positions `[rows, new, d_model]`, none of them padding, and the longer cache.

        `x` may have k rows for each row of `memory`, as a sentence's k beams do.
        """
        visible = None
        if x.shape[1] != 1:  # a single new position sees everything
            new, past = ops.shape(x)[1], ops.shape(cache.keys)[2]
            visible = causal_mask(new, past + new, start=past)
        x, cache, _ = self._run(ops.cast(x, self.compute_dtype), cache, visible, memory, training=False)
        return x, cache

    def compute_output_spec(
        self, x: Tensor, memory: Tensor | None = None, *_: Any, return_attention_scores: bool = False, **__: Any
    ) -> Tensor:
        self._check_memory(memory)
        output, weights = keras.KerasTensor(x.shape, self.compute_dtype), {}
        weights["self"] = self.self_attention.weights_spec(x, x)
        if memory is not None:
            weights["cross"] = self.cross_attention.weights_spec(x, memory)
        return (output, weights) if return_attention_scores else output

    def _run(
        self, x: Tensor, past: KeyValues | None, visible: Tensor | None, memory: Memory | None, training: bool | None
    ) -> tuple[Tensor, KeyValues, dict[str, Tensor]]:
        self._check_memory(memory)
        weights = {}
        branch = self.self_residual.branch(x, training)
        seen = self.self_attention.project(branch, past=past)
        update, weights["self"] = self.self_attention.attend(branch, seen, visible, training)
        x = self.self_residual.join(x, update, training)
        if memory is not None:
            branch = self.cross_residual.branch(x, training)
            if past is not None:  # beams become further queries, so that they share one copy of the memory
                branch = ops.reshape(branch, (ops.shape(memory.seen.keys)[0], -1, self.d_model))
            update, weights["cross"] = self.cross_attention.attend(branch, memory.seen, memory.mask, training)
            x = self.cross_residual.join(x, reshape(update, ops.shape(x)), training)
        return self._apply_feed_forward(x, training), seen, weights

    def _check_memory(self, memory: object) -> None:
        if (memory is None) != (self.cross_attention is None):
            built, form = ("with", "layer(x, memory)") if memory is None else ("without", "layer(x)")
            raise ValueError(f"This DecoderLayer was built {built} a memory, so call it as {form}.")


@register
class Decoder(Stack):
    """`num_layers` of `DecoderLayer`, with the same options, call and methods.

    Attention weights, caches and projected memories are lists, with one entry for each layer.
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
    ) -> Tensor:
        mask, all_weights = first_given(mask, x_mask), []
        for layer in self.layers:
            x, weights = layer(
                x, memory, mask=mask, memory_mask=memory_mask, return_attention_scores=True, training=training
            )
            all_weights.append(weights)
        x = self._finish(x, training)
        return (x, all_weights) if return_attention_scores else x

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
            x, seen = layer.step(x, cache[index], None if memory is None else memory[index])
            longer.append(seen)
        return self._finish(x), longer

    def compute_output_spec(
        self, x: Tensor, memory: Tensor | None = None, *_: Any, return_attention_scores: bool = False, **__: Any
    ) -> Tensor:
        outputs, weights = zip(
            *(layer.compute_output_spec(x, memory, return_attention_scores=True) for layer in self.layers), strict=True
        )
        return (outputs[-1], list(weights)) if return_attention_scores else outputs[-1]
