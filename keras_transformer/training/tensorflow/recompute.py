"""Activation recomputation (Chen et al. 2016): keep only each layer's input, and run the layer again for its gradient.

This file uses one private Keras name, a tensor's `_keras_mask`.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import keras
import tensorflow as tf

from keras_transformer.layers.block import Stack
from keras_transformer.layers.names import named_layers
from keras_transformer.layers.tensors import Tensor


@contextmanager
def recomputing(model: keras.Model) -> Iterator[None]:
    """Within this, every `Encoder` and `Decoder` of the model calls its layers through `recomputed`."""
    stacks: list[keras.Layer] = [layer for layer in named_layers(model).values() if isinstance(layer, Stack)]
    if not stacks:
        raise ValueError("recompute=True acts on an Encoder or a Decoder, and the model has neither. Leave it out.")
    for stack in stacks:
        vars(stack)["_call_layer"] = recomputed
    try:
        yield
    finally:
        for stack in stacks:
            vars(stack).pop("_call_layer", None)


def recomputed(layer: keras.Layer, *inputs: Tensor, **options: Any) -> Any:
    """`layer(*inputs, **options)`, with the same gradients, and no activations kept for them.

    Both runs start from the same state, so they draw the same dropout masks. Only the first one's changes are kept.
    """
    # Here mixed precision would hand out frozen weights rounded, so the layer reads those for itself.
    rounded = layer.compute_dtype if layer.compute_dtype != layer.variable_dtype else None
    state = [(each, tf.identity(each.value)) for each in layer.non_trainable_variables if each.dtype != rounded]
    runs = []

    @tf.recompute_grad
    def run(*copies: Tensor) -> list[Tensor]:
        with keras.StatelessScope(state, collect_losses=True) as scope:
            outputs = layer(*_with_masks_of(inputs, copies), **options)
        runs.append((scope, outputs))
        return tf.nest.flatten([outputs, scope.losses])

    results = run(*inputs)
    scope, first_outputs = runs[0]
    before = {id(variable): value for variable, value in state}
    for variable in layer.variables:
        value = scope.get_current_value(variable)
        if value is not before.get(id(variable)):
            variable.assign(value)
    outputs, losses = tf.nest.pack_sequence_as([first_outputs, scope.losses], results)
    layer.add_loss(losses)
    return _with_masks_of(first_outputs, outputs)


def _with_masks_of(originals: Any, copies: Any) -> Any:
    for original, copy in zip(tf.nest.flatten(originals), tf.nest.flatten(copies), strict=True):
        if getattr(original, "_keras_mask", None) is not None:
            copy._keras_mask = original._keras_mask
    return copies
