"""Activation recomputation (Chen et al. 2016) on JAX: keep only each layer's input, and run the layer again."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import jax
import keras

from keras_transformer.layers.masks import WithMask, mask_of
from keras_transformer.layers.tensors import Tensor
from keras_transformer.training.recompute import calling_layers_through


@contextmanager
def recomputing(model: keras.Model, scope: keras.StatelessScope) -> Iterator[None]:
    """`scope` holds the values of the model's variables."""
    with calling_layers_through(partial(recomputed, scope), model):
        yield


def recomputed(scope: keras.StatelessScope, layer: keras.Layer, *inputs: Tensor, **options: Any) -> Any:
    """`layer(*inputs, **options)`, with the same gradients, and no activations kept for them."""
    before = [(variable, scope.get_current_value(variable)) for variable in layer.variables]

    @jax.checkpoint
    def run() -> tuple[Any, ...]:
        """Nothing may leave a checkpoint but through its results, so the layer's side effects are among them."""
        with keras.StatelessScope(before, collect_losses=True) as inner_scope:
            outputs = layer(*inputs, **options)
        masks = [mask_of(output) for output in keras.tree.flatten(outputs)]
        new_values = {
            index: inner_scope.get_current_value(variable)
            for index, (variable, value) in enumerate(before)
            if inner_scope.get_current_value(variable) is not value
        }
        return outputs, masks, new_values, inner_scope.losses

    outputs, masks, new_values, losses = run()
    for index, value in new_values.items():
        layer.variables[index].assign(value)
    layer.add_loss(losses)
    masked = [_with_mask(output, mask) for output, mask in zip(keras.tree.flatten(outputs), masks, strict=True)]
    return keras.tree.pack_sequence_as(outputs, masked)


def _with_mask(x: Tensor, mask: Tensor | None) -> Tensor:
    return x if mask is None else WithMask(dtype=str(x.dtype), name="with_mask")([x, mask])
