"""A model's forward pass in a training step, with the bound on its lengths that keeps the graph small."""

from typing import Any

import keras

from keras_transformer.layers.tensors import Tensor
from keras_transformer.training.keras_private import has_regularizers


def logits_of(model: keras.Model, x: Any, training: bool) -> Tensor:
    """`model(x)`. Keras's call cannot hand the bound on, but only it clears the losses that layers have added."""
    forward_pass = model._forward_pass_behind_call()
    if forward_pass is None or model.has_own_layers or has_regularizers(model):
        return model(x, training=training)
    return forward_pass.project(decoder_output(model, x, training))


def decoder_output(model: keras.Model, x: Any, training: bool) -> Tensor:
    """A `Transformer`'s forward pass up to the output matrix: `[batch, length, d_model]`."""
    forward_pass = model._forward_pass_behind_call()
    options = {"length_bound": model._updates.length_bound, "training": training}
    source, target = keras.tree.pack_sequence_as(model.input, keras.tree.flatten(x))
    memory = forward_pass.encode(source, **options)
    return forward_pass.decode(target, memory, **options)
