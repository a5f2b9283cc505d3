"""Where `compile(recompute=True)` takes hold. Each back end has its own way to run a layer again."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import keras

from keras_transformer.layers.block import Stack
from keras_transformer.layers.names import named_layers


@contextmanager
def calling_layers_through(call: Callable[..., Any], model: keras.Model) -> Iterator[None]:
    """Within this, every `Encoder` and `Decoder` of the model runs `call(layer, *inputs, **options)` for each layer."""
    stacks: list[keras.Layer] = [layer for layer in named_layers(model).values() if isinstance(layer, Stack)]
    if not stacks:
        raise ValueError("recompute=True acts on an Encoder or a Decoder, and the model has neither. Leave it out.")
    for stack in stacks:
        vars(stack)["_call_layer"] = call
    try:
        yield
    finally:
        for stack in stacks:
            vars(stack).pop("_call_layer", None)
