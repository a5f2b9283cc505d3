"""An exact top-k that sorts only a small part of a large vocabulary."""

from keras import ops

from keras_transformer.decoding.backend import gather_each
from keras_transformer.decoding.step import IMPOSSIBLE
from keras_transformer.layers.tensors import Tensor

BLOCK_SIZES = range(64, 31, -1)


def top_k(logits: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """The k highest of each row, and their columns. A row that is shorter is filled up with -inf."""
    vocab = ops.shape(logits)[1]
    if not isinstance(vocab, int):
        values, columns = ops.top_k(_padded(logits, ops.maximum(k - vocab, 0)), k)
    elif vocab < 4 * k * BLOCK_SIZES[0]:
        values, columns = ops.top_k(_padded(logits, k - vocab) if vocab < k else logits, k)
    else:
        values, columns = _top_k_by_blocks(logits, k)
    return values, ops.minimum(ops.cast(columns, "int32"), vocab - 1)  # padding can win a tie at -inf


def _top_k_by_blocks(logits: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """They lie in the k blocks with the highest maxima, and a maximum is far cheaper than a heap."""
    vocab = logits.shape[1]
    size = next((size for size in BLOCK_SIZES if vocab % size == 0), BLOCK_SIZES[0])
    if vocab % size:  # a copy, but still far cheaper than the heap
        logits = _padded(logits, -vocab % size)
    blocks = ops.reshape(logits, (-1, logits.shape[1] // size, size))
    _, best_blocks = ops.top_k(ops.max(blocks, axis=2), k)  # [rows, k]
    values, places = ops.top_k(ops.reshape(gather_each(blocks, best_blocks), (-1, k * size)), k)
    return values, gather_each(best_blocks, places // size) * size + places % size


def _padded(logits: Tensor, count: Tensor) -> Tensor:
    return ops.pad(logits, [[0, 0], [0, count]], constant_values=IMPOSSIBLE)
