"""The decoder (section 3.1), over a whole sequence or one position at a time."""

from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar, NamedTuple

import keras
from keras import ops

from keras_transformer.layers.attention import MultiHeadAttention
from keras_transformer.layers.block import Block, Stack, Sublayer
from keras_transformer.layers.cache import Cache, KeyValues
from keras_transformer.layers.masks import MaskSpec, first_given, padding_mask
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

    A subclass may set `self_attention_class`, `cross_attention_class` and `feed_forward_class`. One that overrides
    `call` must override `step` to match, or else it is decoded without a cache.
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
        length_bound: int | None = None,
    ) -> Tensor:
        self._check_memory(memory)
        options = {"return_attention_scores": return_attention_scores, "training": training}
        attend_to_self = self._sublayer(
            self.self_attention,
            memory=None,
            value_mask=first_given(mask, x_mask),
            attention_mask=attention_mask,
            use_causal_mask=True,
            length_bound=length_bound,
            **options,
        )
        attend_to_memory = None
        if memory is not None:
            attend_to_memory = self._sublayer(
                self.cross_attention,
                memory,
                value_mask=memory_mask,
                attention_mask=cross_attention_mask,
                length_bound=length_bound,
                **options,
            )
        x, weights = self._body(x, attend_to_self, attend_to_memory, training)
        return (x, weights) if return_attention_scores else x

    def step(
        self, x: Tensor, cache: Cache, memory: Memory | None = None, mask: Tensor | None = None
    ) -> tuple[Tensor, Cache]:
        """The output for new positions `[rows, new, d_model]`, and the cache with them.

        Args:
            memory: `x` may have k rows for each of its rows, as a sentence's k beams do.
            mask: `[rows, positions]`, false for padding. It covers the new positions and all before them, or the
                whole size of a `FixedCache`.
        """
        self._check_memory(memory)
        attend_to_self = partial(self._attend_to_cache, cache=cache, mask=mask)
        attend_to_memory = None if memory is None else partial(self._attend_to_memory, memory=memory)
        x, results = self._body(ops.cast(x, self.compute_dtype), attend_to_self, attend_to_memory, training=False)
        return x, results["self"]

    def _body(
        self, x: Tensor, attend_to_self: Sublayer, attend_to_memory: Sublayer | None, training: bool | None
    ) -> tuple[Tensor, dict[str, Any]]:
        """The layer of figure 1, for training and for decoding. Also what each attention gave beside its output."""
        results = {}
        x, results["self"] = self.self_residual.around(x, attend_to_self, training)
        if attend_to_memory is not None:
            x, results["cross"] = self.cross_residual.around(x, attend_to_memory, training)
        x = self.feed_forward_residual.around(x, self.feed_forward, training)
        return x, results

    def project_memory(self, memory: Tensor, mask: Tensor | None = None) -> Memory:
        """Prepare the encoder's output, and its padding mask, for `step`."""
        self._check_memory(memory)
        return Memory(self.cross_attention.project(memory), padding_mask(mask))

    def empty_cache(self, batch_size: Tensor, size: int | None = None) -> Cache:
        """The cache for the first `step`. It grows, or with `size` it has room for that many positions."""
        cache = self.self_attention.empty_cache(batch_size)
        return cache if size is None else cache.with_size(size)

    def compute_output_spec(
        self, x: Tensor, memory: Tensor | None = None, *_: Any, return_attention_scores: bool = False, **__: Any
    ) -> Tensor:
        self._check_memory(memory)
        output, weights = keras.KerasTensor(x.shape, self.compute_dtype), {}
        weights["self"] = self.self_attention.weights_spec(x, x)
        if memory is not None:
            weights["cross"] = self.cross_attention.weights_spec(x, memory)
        return (output, weights) if return_attention_scores else output

    def _attend_to_cache(self, x: Tensor, cache: Cache, mask: Tensor | None) -> tuple[Tensor, Cache]:
        cache = self.self_attention.project(x, past=cache)
        if mask is not None:
            mask = mask[:, -ops.shape(cache.keys)[2] :]  # a window's cache has dropped the first positions
        if x.shape[1] == 1:  # a single new position sees all before it
            return self.self_attention.attend(x, cache, padding_mask(mask), False)[0], cache
        masks = MaskSpec(mask, causal_start=cache.length - ops.shape(x)[1])
        return self.self_attention.attend_without_weights(x, cache, masks, training=False), cache

    def _attend_to_memory(self, x: Tensor, memory: Memory) -> tuple[Tensor, None]:
        # A sentence's beams become further queries, so that they share one copy of its memory.
        sentences = ops.shape(memory.key_values.keys)[0]
        queries = ops.reshape(x, (sentences, -1, self.d_model))
        output, _ = self.cross_attention.attend(queries, memory.key_values, memory.mask, False)
        return reshape(output, ops.shape(x)), None

    def _check_memory(self, memory: object) -> None:
        if (memory is None) != (self.cross_attention is None):
            built, form = ("with", "layer(x, memory)") if memory is None else ("without", "layer(x)")
            raise ValueError(f"This DecoderLayer was built {built} a memory, so call it as {form}.")


@register
class Decoder(Stack):
    """`num_layers` of `DecoderLayer`, with the same options, call and methods.

    Attention weights, caches and projected memories are lists, with one entry for each layer.

    Args:
        layer: A subclass of `DecoderLayer` to stack in its place. Any other keyword goes to it, and is saved.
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
        length_bound: int | None = None,
    ) -> Tensor:
        return self._through_layers(
            *([x] if memory is None else [x, memory]),
            mask=first_given(mask, x_mask),
            memory_mask=memory_mask,
            attention_mask=attention_mask,
            cross_attention_mask=cross_attention_mask,
            return_attention_scores=return_attention_scores,
            training=training,
            length_bound=length_bound,
        )

    def project_memory(self, memory: Tensor, mask: Tensor | None = None) -> list[Memory]:
        """Prepare the encoder's output, and its padding mask, for `step`."""
        return [layer.project_memory(memory, mask) for layer in self.layers]

    def empty_cache(self, batch_size: Tensor, size: int | None = None) -> list[Cache]:
        """The cache for the first `step`. It grows, or with `size` it has room for that many positions."""
        caches = [layer.empty_cache(batch_size) for layer in self.layers]
        return caches if size is None else [cache.with_size(size) for cache in caches]

    def step(
        self, x: Tensor, cache: Sequence[Cache], memory: Sequence[Memory] | None = None, mask: Tensor | None = None
    ) -> tuple[Tensor, list[Cache]]:
        """The output for new positions `[rows, new, d_model]`, and the cache with them. See `DecoderLayer.step`."""
        options = {} if mask is None else {"mask": mask}  # a subclass's `step` need not take it
        new_cache = []
        for index, layer in enumerate(self.layers):
            x, layer_cache = layer.step(x, cache[index], None if memory is None else memory[index], **options)
            new_cache.append(layer_cache)
        return self._finish(x), new_cache
