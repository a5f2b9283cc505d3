"""A model as the step function that a search takes.

With a `size`, the state has room for that many positions and never changes its shape. With None, it grows.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import keras
from keras import ops

from keras_transformer.decoding.backend import gather, gather_each, is_compiling, loop, map_tensors
from keras_transformer.decoding.step import Shared, Step, indexes
from keras_transformer.layers import Memory
from keras_transformer.layers.tensors import Tensor


class CachedDecoder(NamedTuple):
    """A Transformer's decoder that has read its sources."""

    first_state: Any  # the empty cache, and the memory
    hidden: Step  # gives the decoder's output `[rows, d_model]`, in place of logits
    logits: Callable[[Tensor], Tensor]  # of that output
    release: Callable[[], object] = lambda: None  # after the search, for a runtime that keeps the cache itself

    def step(self, tokens: Tensor, position: Tensor, state: Any) -> tuple[Tensor, Any]:
        hidden, state = self.hidden(tokens, position, state)
        return self.logits(hidden), state


def layered_decoder(model: keras.Model, memory: list[Memory], size: Tensor | None = None) -> CachedDecoder:
    """Through the layers' own `step`. `memory` is what `model.encode` gives."""

    def hidden(tokens: Tensor, position: Tensor, state: Any) -> tuple[Tensor, Any]:
        cache, memory = state
        output, cache = model.decode_hidden(tokens, position, cache, memory.value)
        return output, (cache, memory)

    rows = ops.shape(memory[0].key_values.keys)[0]
    first_state = model.decoder.empty_cache(rows, size), Shared(memory)
    return CachedDecoder(first_state, hidden, _output_projection(model))


def after_prompt(step: Step, state: Any, prompt: Tensor) -> tuple[Step, Any]:
    """Feeds `prompt`, `[rows, length]`. A search then counts its positions from the token after it."""
    length = prompt.shape[1]
    if length == 0:
        return step, state
    columns = ops.transpose(prompt)

    def feed_one(fed: tuple[Tensor, Any]) -> tuple[Tensor, Any]:
        position, state = fed
        return position + 1, step(gather(columns, position), position, state)[1]

    def shifted(tokens: Tensor, position: Tensor, state: Any) -> tuple[Tensor, Any]:
        return step(tokens, position + length, state)

    _, state = loop(lambda fed: fed[0] < length, feed_one, (ops.convert_to_tensor(0, "int32"), state))
    return shifted, state


def language_model_step(model: keras.Model, prompts: Tensor, lengths: Tensor, size: Tensor | None) -> tuple[Step, Any]:
    """Reads all but the last token of each prompt, in one pass. `size` counts only the positions after the prompts.

    The prompts move to the right, so that all rows write their next token at the same place of the cache.
    """
    embedding, decoder = model.target_embedding, model.decoder
    rows, width = ops.shape(prompts)
    fed_lengths = lengths - 1  # the search feeds the last token
    offsets = fed_lengths - width  # the position of each row's first column. It is negative, so that one is filler
    positions = indexes(width + 1) + ops.expand_dims(offsets, 1)
    aligned = gather_each(prompts, ops.maximum(positions, 0))  # [rows, width + 1], with each last token at the end
    real = positions >= 0
    if model.pad_id is not None:
        real = real & (aligned != model.pad_id)

    x = embedding(aligned[:, :-1], start=ops.expand_dims(offsets, 1), training=False)
    _, cache = decoder.step(x, decoder.empty_cache(rows), mask=real[:, :-1])
    if size is not None:
        cache = [each.with_size(width + size) for each in cache]
    projection = _output_projection(model)

    def step(tokens: Tensor, position: Tensor, state: Any) -> tuple[Tensor, Any]:
        cache, real, offsets = state
        start = ops.expand_dims(offsets + width + position, 1)
        if model.max_positions is not None:  # a row that is done may run past the table
            start = ops.minimum(start, model.max_positions - 1)
        x = embedding(ops.expand_dims(tokens, 1), start=start, training=False)
        after_prompts = ops.ones((ops.shape(real)[0], position if size is None else size - 1), "bool")
        x, cache = decoder.step(x, cache, mask=ops.concatenate([real, after_prompts], axis=1))
        return projection(x[:, 0]), (cache, real, offsets)

    return step, (cache, real, offsets)


def uncached_step(
    model: keras.Model, source: Any, prompts: Tensor, lengths: Tensor, size: Tensor | None
) -> tuple[Step, Any]:
    """Calls the whole model again for each token. That is right for any subclass, and slow.

    The first token that it is fed must be each prompt's last. `size` counts only the positions after that one.
    """
    filler = model.pad_id or 0

    def step(tokens: Tensor, position: Tensor, state: Any) -> tuple[Tensor, Any]:
        rows, fed = state  # `fed` is [rows, length, 1], as a loop lets only the earlier axes grow
        places = ops.expand_dims(gather(lengths, rows) - 1 + position, 1)
        is_new = ops.equal(indexes(ops.shape(fed)[1]), places)
        target = ops.where(is_new, ops.expand_dims(tokens, 1), fed[:, :, 0])
        readable = target[:, : model.max_positions]
        inputs = readable if source is None else (map_tensors(lambda x: gather(x, rows), source), readable)
        last = ops.minimum(places, ops.shape(readable)[1] - 1)
        logits = gather_each(model(inputs, training=False), last)[:, 0]
        if size is None:
            target = ops.pad(target, [[0, 0], [0, 1]], constant_values=filler)
        return logits, (rows, ops.expand_dims(target, 2))

    if size is not None:
        prompts = ops.pad(prompts, [[0, 0], [0, size]], constant_values=filler)
    return step, (indexes(ops.shape(prompts)[0]), ops.expand_dims(prompts, 2))


def _output_projection(model: keras.Model) -> Callable[[Tensor], Tensor]:
    """XLA folds the table's transpose into the product, if both are in the step. Otherwise it is made only once."""
    embedding = model.target_embedding
    if is_compiling():
        return lambda hidden: embedding.output_projection()(hidden)
    return embedding.output_projection()
