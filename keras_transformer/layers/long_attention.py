"""Equation 1 for long inputs, a block of queries at a time, so that memory grows only in line with the length.

The gradient keeps no weights either: it computes each block again (Rabe and Staats 2021). With a window, a block
reads only the keys near it, and time is linear too.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import keras
from keras import ops

from keras_transformer.layers.dot_product import attention, fused_attention
from keras_transformer.layers.masks import MaskSpec, first_given
from keras_transformer.layers.tensors import Tensor

BLOCK = 128  # queries
LONG = 1536  # up to this length, the whole square is the faster way


def bound_on_length(batch: Any) -> int | None:
    """For `length_bound`: `LONG`, unless an input of this batch has more ids, frames or pixels in a row."""
    shapes = [tuple(x.shape) for x in keras.tree.flatten(batch) if x is not None]
    sizes = [math.prod(size or LONG + 1 for size in shape[1 : max(2, len(shape) - 1)]) for shape in shapes]
    return LONG if max(sizes) <= LONG else None


def may_be_long(queries: Tensor, keys: Tensor, window: int | None, length_bound: int | None = None) -> bool:
    """Whether blocks are faster, or may be for a length that only the run knows.

    Such a graph holds both ways to attend, unless `length_bound` shows that no blocks will be needed.
    """
    if keras.backend.backend() != "tensorflow":  # these leave a length open only to export, and cannot choose on it
        length_bound = 1
    most_queries, most_keys = (size if isinstance(size, int) else length_bound or 2**30 for size in (queries, keys))
    return bool(_blocks_are_faster(most_queries, most_keys, window))


def _blocks_are_faster(queries: Tensor, keys: Tensor, window: int | None) -> Tensor | bool:
    large = queries > LONG**2 // (keys + 1) + 1  # a product would overflow
    if window is not None:
        large = large | (keys // 2 > BLOCK + 2 * window)
    return (queries > BLOCK) & large


class Options(NamedTuple):
    """What changes the weights, in a form that does not grow with the square."""

    masks: MaskSpec
    dropout_rate: float
    seed: Tensor | None


def long_attention(
    queries: Tensor, keys: Tensor, values: Tensor, by_distance: Tensor | None, options: Options
) -> Tensor:
    """The output of `attention`, for `[batch, heads, length, dim]`.

    Args:
        by_distance: `[heads, 2 * furthest + 1]`, added to the scores. Keys that are further share the outer columns.
    """
    masks = options.masks
    # Only PyTorch has a fused kernel on every device. It takes no bias, and no mask that would need the square.
    only_padding = masks.attention_mask is None and masks.causal_start is None and masks.window is None
    plain = only_padding and by_distance is None and not options.dropout_rate
    if keras.backend.backend() == "torch" and plain and keys.shape == values.shape:
        return fused_attention(queries, keys, values, masks.whole(1, keys.shape[2]))

    @ops.custom_gradient
    def attend(*inputs: Tensor) -> tuple[Tensor, Callable[..., Any]]:
        long = _blocks_are_faster(ops.shape(queries)[2], ops.shape(keys)[2], masks.window)
        if isinstance(long, bool):
            output, gradients = _in_blocks(inputs, options)
        else:
            output, gradients = _chosen_at_run_time(inputs, options, long)
        return output, lambda *args, upstream=None: gradients(first_given(upstream, *args))  # PyTorch names it

    return attend(queries, keys, values, *([] if by_distance is None else [by_distance]))


def _in_blocks(inputs: Sequence[Tensor], options: Options) -> tuple[Tensor, Callable[[Tensor], Any]]:
    fixed = [ops.stop_gradient(x) for x in inputs]  # or a tape would keep every block
    return _output_in_blocks(fixed, options), partial(_gradients_in_blocks, inputs, options)


def _chosen_at_run_time(
    inputs: Sequence[Tensor], options: Options, long: Tensor
) -> tuple[Tensor, Callable[[Tensor], Any]]:
    """For a length that only the run knows. XLA cannot compile the automatic gradient of such a choice.

    It also needs equal shapes from both ways, so each gives weights: all of them for a short input, or else one.
    """
    batch, heads, count, _ = ops.shape(inputs[0])
    key_count = ops.shape(inputs[1])[2]
    rows, columns = ops.where(long, 1, count), ops.where(long, 1, key_count)

    def in_blocks() -> tuple[Tensor, Tensor]:
        return _output_in_blocks(inputs, options), ops.zeros((batch, heads, rows, columns), inputs[2].dtype)

    def at_once() -> tuple[Tensor, Tensor]:
        whole = _block(inputs, options)
        return whole.output, whole.weights[:, :, :rows, :columns]

    output, weights = ops.cond(long, in_blocks, at_once)

    def gradients_at_once(d_output: Tensor) -> tuple[Tensor, ...]:
        kept = {"output": output, "weights": ops.broadcast_to(weights, (batch, heads, count, key_count))}
        return _gradients(_block(inputs, options)._replace(**kept), d_output)

    return output, lambda d: ops.cond(
        long, partial(_gradients_in_blocks, inputs, options, d), partial(gradients_at_once, d)
    )


class _Block(NamedTuple):
    rows: Tensor  # the queries' indexes. In the last block they run past the end
    columns: Tensor  # the keys' indexes
    inputs: tuple[Tensor, ...]  # its queries, keys and values, and any bias by distance
    distances: Tensor | None  # [rows, columns]: where in that bias each score looks
    dropout: Callable[[Tensor], Tensor]
    output: Tensor
    weights: Tensor


def _block(inputs: Sequence[Tensor], options: Options, index: Tensor | None = None) -> _Block:
    """Attention for one block of the queries, or with no `index` for all of them."""
    queries, keys, values, *table = inputs
    masks = options.masks
    count, key_count = ops.shape(queries)[2], ops.shape(keys)[2]
    if index is None:
        rows, columns, mask = _indexes(count), _indexes(key_count), masks.whole(count, key_count)
    else:
        rows = _indexes(BLOCK) + index * BLOCK
        queries = ops.take(queries, ops.minimum(rows, count - 1), axis=2)
        if masks.window is None:
            columns = _indexes(key_count)
        else:
            span = (min if isinstance(key_count, int) else ops.minimum)(BLOCK + 2 * masks.window, key_count)
            columns = _indexes(span) + ops.clip(rows[0] + masks.query_start - masks.window, 0, key_count - span)
            keys, values = ops.take(keys, columns, axis=2), ops.take(values, columns, axis=2)
        mask = masks.block(rows, columns)
    distances = bias = None
    if table:
        furthest = table[0].shape[1] // 2
        distances = ops.clip(columns - (rows + masks.query_start)[:, None], -furthest, furthest) + furthest
        bias = ops.take(table[0], distances, axis=1)
    dropout = _dropout(options, 0 if index is None else index)
    output, weights = attention(queries, keys, values, mask=mask, bias=bias, dropout=dropout)
    return _Block(rows, columns, (queries, keys, values, *table), distances, dropout, output, weights)


def _gradients(block: _Block, d_output: Tensor) -> tuple[Tensor, ...]:
    """Those of the block's inputs."""
    queries, keys, values, *table = block.inputs
    weights = block.weights
    d_weights = block.dropout(ops.matmul(d_output, ops.swapaxes(values, -1, -2)))
    d_scores = weights * (d_weights - ops.sum(d_output * block.output, axis=-1, keepdims=True))
    scale = queries.shape[-1] ** -0.5
    d_keys = ops.matmul(ops.swapaxes(d_scores, -1, -2), queries * scale)
    d_values = ops.matmul(ops.swapaxes(block.dropout(weights), -1, -2), d_output)
    d_table = [_sums_by_distance(d_scores, block.distances, each) for each in table]
    return ops.matmul(d_scores, keys) * scale, d_keys, d_values, *d_table


def _sums_by_distance(d_scores: Tensor, distances: Tensor, table: Tensor) -> Tensor:
    heads, width = table.shape
    each = ops.transpose(ops.reshape(ops.sum(ops.cast(d_scores, table.dtype), axis=0), (heads, -1)))
    return ops.reshape(ops.transpose(ops.segment_sum(each, ops.reshape(distances, (-1,)), width)), table.shape)


def _output_in_blocks(inputs: Sequence[Tensor], options: Options) -> Tensor:
    def add(block: _Block, sums: list[Tensor]) -> list[Tensor]:
        return [_add_rows(sums[0], block.rows, block.output)]

    (total,) = _over_blocks(add, [_zero_rows(inputs[2], _blocks_of(inputs[0]) * BLOCK)], inputs, options)
    return _as_heads(total, inputs[0])


def _gradients_in_blocks(inputs: Sequence[Tensor], options: Options, d_output: Tensor) -> tuple[Tensor, ...]:
    queries, keys, values, *table = inputs
    count = ops.shape(queries)[2]

    def add(block: _Block, sums: list[Tensor]) -> list[Tensor]:
        inside = ops.cast(block.rows < count, d_output.dtype)[:, None]
        parts = _gradients(block, ops.take(d_output, ops.minimum(block.rows, count - 1), axis=2) * inside)
        heads = map(_add_rows, sums, (block.rows, block.columns, block.columns), parts)
        return [*heads, *map(ops.add, sums[3:], parts[3:])]

    lengths = _blocks_of(queries) * BLOCK, ops.shape(keys)[2], ops.shape(values)[2]
    sums = _over_blocks(add, [*map(_zero_rows, inputs, lengths), *map(ops.zeros_like, table)], inputs, options)
    return *map(_as_heads, sums[:3], inputs), *sums[3:]


def _over_blocks(
    add: Callable[..., Any], sums: list[Tensor], inputs: Sequence[Tensor], options: Options
) -> list[Tensor]:
    def add_block(index: Tensor, sums: list[Tensor]) -> list[Tensor]:
        # This is 0, but only once the block before is done. TensorFlow would start ten, and hold all their scores.
        waited = ops.cast(sum(ops.tanh(ops.sum(total[:1])) for total in sums) > len(sums) + 1, "int32")
        return add(_block(inputs, options, index + waited), sums)

    return ops.fori_loop(0, _blocks_of(inputs[0]), add_block, sums)


def _blocks_of(queries: Tensor) -> Tensor:
    return (ops.shape(queries)[2] + BLOCK - 1) // BLOCK


def _indexes(count: Tensor) -> Tensor:
    return ops.arange(count, dtype="int32")


def _zero_rows(like: Tensor, length: Tensor) -> Tensor:
    """`[length, batch, heads, dim]`. With the positions first, adding to some of them touches no others."""
    batch, heads, _, dim = ops.shape(like)
    return ops.zeros((length, batch, heads, dim), keras.backend.result_type(like.dtype, "float32"))


def _add_rows(total: Tensor, indexes: Tensor, heads: Tensor) -> Tensor:
    rows = ops.take(total, indexes, axis=0) + ops.cast(ops.transpose(heads, (2, 0, 1, 3)), total.dtype)
    return ops.scatter_update(total, indexes[:, None], rows)


def _as_heads(total: Tensor, like: Tensor) -> Tensor:
    return ops.cast(ops.transpose(total[: ops.shape(like)[2]], (1, 2, 0, 3)), like.dtype)


class _FixedSeed(keras.random.SeedGenerator):
    """Gives one seed each time, so that the gradient drops the weights that the output did."""

    def __init__(self, seed: Tensor) -> None:
        self.seed = seed

    def next(self, ordered: bool = True) -> Tensor:
        return self.seed


def _dropout(options: Options, index: Tensor) -> Callable[[Tensor], Tensor]:
    if not options.dropout_rate:
        return lambda x: x
    seed: Any = options.seed
    seed = seed + ops.cast(ops.convert_to_tensor([104_729, 0], "int32") * index, seed.dtype)  # another for each block

    def drop(x: Tensor) -> Tensor:
        kept = keras.random.uniform(ops.shape(x), dtype="float32", seed=_FixedSeed(seed)) >= options.dropout_rate
        return x * ops.cast(kept, x.dtype) * (1 / (1 - options.dropout_rate))

    return drop
