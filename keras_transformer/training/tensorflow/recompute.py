"""Activation recomputation (Chen et al. 2016): keep only each layer's input, and run the layer again for its gradient.

This file uses one private Keras name, a tensor's `_keras_mask`.
"""

from typing import Any

import keras
import tensorflow as tf

from keras_transformer.layers.tensors import Tensor


def recomputed(layer: keras.Layer, *inputs: Tensor, **options: Any) -> Any:
    """`layer(*inputs, **options)`, with the same gradients, and no activations kept for them.

    Both runs start from the same state, so they draw the same dropout masks. Only the first one's changes are kept.
    """
    state = _state_of(layer)
    runs = []

    @tf.recompute_grad
    def run(*copies: Tensor) -> list[Tensor]:
        with keras.StatelessScope(state, collect_losses=True) as scope:
            outputs = layer(*_with_masks_of(inputs, copies), **options)
        runs.append((scope, outputs))
        return tf.nest.flatten([outputs, scope.losses])

    results = run(*inputs)
    first_scope, first_outputs = runs[0]
    _keep_changes(layer, state, first_scope)
    outputs, losses = tf.nest.pack_sequence_as([first_outputs, first_scope.losses], results)
    layer.add_loss(losses)
    return _with_masks_of(first_outputs, outputs)


def _state_of(layer: keras.Layer) -> list[tuple[keras.Variable, Tensor]]:
    """The values of the variables that a call may change, such as dropout's seeds."""
    variables = layer.non_trainable_variables
    if layer.compute_dtype != layer.variable_dtype:
        # Mixed precision would hand out frozen weights rounded here, so the layer reads those for itself.
        variables = [variable for variable in variables if variable.dtype != layer.compute_dtype]
    return [(variable, tf.identity(variable.value)) for variable in variables]


def _keep_changes(layer: keras.Layer, state: list[tuple[keras.Variable, Tensor]], scope: keras.StatelessScope) -> None:
    before = {id(variable): value for variable, value in state}
    for variable in layer.variables:
        after = scope.get_current_value(variable)
        if after is not before.get(id(variable)):
            variable.assign(after)


def _with_masks_of(originals: Any, copies: Any) -> Any:
    for original, copy in zip(tf.nest.flatten(originals), tf.nest.flatten(copies), strict=True):
        if getattr(original, "_keras_mask", None) is not None:
            copy._keras_mask = original._keras_mask
    return copies
