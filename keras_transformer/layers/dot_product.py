"""Scaled dot-product attention (section 3.2.1)."""

from collections.abc import Callable

import keras
from keras import ops

from keras_transformer.layers.tensors import Tensor


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    mask: Tensor | None = None,
    bias: Tensor | None = None,
    dropout: Callable[[Tensor], Tensor] | None = None,
) -> tuple[Tensor, Tensor]:
    """Equation 1, softmax(Q Kᵀ / √d_k) V, and the softmax's weights. A query that may see no key gets zeros.

    Args:
        query: `[..., queries, d_k]`.
        key: `[..., keys, d_k]`.
        value: `[..., keys, d_v]`.
        mask: True where a query may see a key. It broadcasts to `[..., queries, keys]`.
        bias: Added to the scores.
        dropout: Applied to the weights.
    """
    scores = ops.matmul(query, ops.swapaxes(key, -1, -2)) * query.shape[-1] ** -0.5
    scores = ops.cast(scores, keras.backend.result_type(scores.dtype, "float32"))  # float16 cannot hold -1e9
    if bias is not None:
        scores = scores + bias
    if mask is None:
        weights = _softmax(scores)
    else:
        visible = ops.cast(mask, scores.dtype)
        weights = _softmax(scores + (visible - 1) * 1e9) * visible
    weights = ops.cast(weights, value.dtype)
    return ops.matmul(weights if dropout is None else dropout(weights), value), weights


def _softmax(scores: Tensor) -> Tensor:
    return scores * 0 + 1 if scores.shape[-1] == 1 else ops.softmax(scores)  # Keras warns about a single key
