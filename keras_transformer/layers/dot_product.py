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
        scores = scores + ops.cast(bias, scores.dtype)
    if mask is None:
        weights = _softmax(scores)
    else:
        visible = ops.cast(mask, scores.dtype)
        weights = _softmax(scores + (visible - 1) * 1e9) * visible
    weights = ops.cast(weights, value.dtype)
    return ops.matmul(weights if dropout is None else dropout(weights), value), weights


def has_fused_kernel(query_count: Tensor, key: Tensor, value: Tensor) -> bool:
    """Whether `fused_attention` would run as one kernel, on a GPU. TensorFlow has none.

    On a TPU, Keras's kernel would give every row the first row's mask.
    """
    backend = keras.backend.backend()
    if backend == "torch":
        return key.is_cuda and key.shape == value.shape
    if backend == "jax" and keras.distribution.list_devices()[0].startswith("gpu"):
        # cuDNN takes half precision, and trains with a mask only at even lengths.
        is_half = keras.backend.standardize_dtype(key.dtype) in ("float16", "bfloat16")
        return is_half and key.shape == value.shape and query_count % 2 == 0 and key.shape[2] % 2 == 0
    return False


def fused_attention(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> Tensor:
    """The output of `attention` for `[batch, heads, length, dim]`, from the back end's own kernel."""
    if mask is not None and keras.backend.backend() == "jax":  # cuDNN does not broadcast over the queries
        mask = ops.broadcast_to(mask, (*mask.shape[:2], query.shape[2], key.shape[2]))
    heads_last = [ops.swapaxes(x, 1, 2) for x in (query, key, value)]
    output = ops.swapaxes(ops.dot_product_attention(*heads_last, mask=mask), 1, 2)
    if mask is None:
        return output
    sees_a_key = ops.any(mask, axis=-1, keepdims=True)
    return output * ops.cast(sees_a_key, output.dtype)


def _softmax(scores: Tensor) -> Tensor:
    return scores * 0 + 1 if scores.shape[-1] == 1 else ops.softmax(scores)  # Keras warns about a single key
