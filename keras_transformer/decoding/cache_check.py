"""Whether a model with classes of the user's own may be decoded with a cache."""

import logging
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_transformer.decoding.backend import has_accelerator, outside_trace
from keras_transformer.decoding.model_steps import language_model_step, layered_decoder
from keras_transformer.layers import DecoderLayer, MultiHeadAttention
from keras_transformer.layers.names import named_layers
from keras_transformer.layers.subclasses import is_stock, overrides, stock_class
from keras_transformer.layers.tensors import Tensor

logger = logging.getLogger(__name__)


def decodes_as_stock(model: keras.Model) -> bool:
    """Whether no class that the user wrote takes part in a step."""
    return all(map(is_stock, [model, *named_layers(model.decoder).values()]))


def can_use_cache(model: keras.Model, *, fixed: bool = False) -> bool:
    """Whether cached steps give what `call` does. A subclass may have changed one and not the other."""
    if decodes_as_stock(model):
        return True
    reason = _overridden_call(model) or _differing_steps(model, fixed)
    if reason:
        logger.warning(f"Decoding goes without a cache, which is far slower, because {reason}.")
    return not reason


def logits_agree(left: Any, right: Any, dtype: str) -> bool:
    """To within the rounding of `dtype`. Accelerators round float32's products to 10 bits or fewer."""
    first, second = (ops.convert_to_numpy(ops.cast(logits, "float32")) for logits in (left, right))
    tolerance = 0.05
    if dtype == "float32":
        tolerance = 5e-3 if has_accelerator() else 1e-4
    largest = np.nanmax(np.abs(second), initial=0)
    return bool(np.allclose(first, second, rtol=0, atol=tolerance * (1 + largest), equal_nan=True))


def _overridden_call(model: keras.Model) -> str | None:
    parts: list[tuple[Any, type, str]] = [(model, stock_class(model), "decode_hidden")]
    for layer in model.decoder.layers:
        parts.append((layer, DecoderLayer, "step"))
        for attention in (layer.self_attention, layer.cross_attention):
            if attention is not None:
                parts.append((attention, MultiHeadAttention, "attend"))
    for part, base, cached in parts:
        if overrides(part, base, "call") and not (hasattr(base, cached) and overrides(part, base, cached)):
            return f"{type(part).__name__} overrides call but not {cached}"
    return None


def _differing_steps(model: keras.Model, fixed: bool) -> str | None:
    with outside_trace():
        inputs = model.example_inputs()
        expected = model(inputs, training=False)
        try:
            logits = _stepped_logits(model, inputs, fixed)
        except (TypeError, ValueError, AttributeError) as error:
            return f"the model's steps cannot take this cache ({error!s:.200})"
        same = logits_agree(logits, expected[:, -logits.shape[1] :], model.compute_dtype)
    return None if same else "the model's cached steps give other logits than its call"


def _stepped_logits(model: keras.Model, inputs: Any, fixed: bool) -> Tensor:
    """Those of the target's last positions, one step at a time."""
    size = 8 if fixed else None
    if model.encoder is None:  # a prompt of two tokens, and then steps from its last one on
        ids = inputs[:, 1:]
        step, state = language_model_step(model, inputs, ops.convert_to_tensor([2], "int32"), size)
    else:
        source, ids = inputs
        decoder = layered_decoder(model, model.encode(source), size)
        step, state = decoder.step, decoder.first_state
    first_shapes, logits = _shapes(state), []
    for position in range(ids.shape[1]):
        scores, state = step(ids[:, position], ops.convert_to_tensor(position, "int32"), state)
        logits.append(scores)
    if fixed and _shapes(state) != first_shapes:
        raise ValueError("they change its shape")
    return ops.stack(logits, axis=1)


def _shapes(state: Any) -> list[tuple[int, ...]]:
    return [tuple(leaf.shape) for leaf in keras.tree.flatten(state) if leaf is not None]
