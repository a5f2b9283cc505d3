"""A model as it is saved and exported: in float32, on one device, with its adapters merged and no optimizer."""

from typing import Any

import keras

from keras_transformer.decoding.cache_check import logits_agree
from keras_transformer.layers.blank import blank_weights
from keras_transformer.layers.subclasses import overrides
from keras_transformer.model import Transformer
from keras_transformer.support.errors import InputError
from keras_transformer.training.weights import MismatchError, copy_weights

_STOCK_ARGUMENTS = ("config", "encoder_layer", "decoder_layer", "encoder_options", "decoder_options", "front_end")
_FORWARD_METHODS = ("call", "encode", "decode_hidden")


def plain_copy(model: Transformer) -> Transformer:
    """A model rebuilt from its config and weights, and seen to give the same logits."""
    # A subclass that changes only training, say, is kept as the stock class, which any process can load.
    stock_may_do = not any(overrides(model, Transformer, name) for name in _FORWARD_METHODS)
    kinds: list[type[Transformer]] = [Transformer, type(model)] if stock_may_do else [type(model)]
    for kind in dict.fromkeys(kinds):
        try:
            with blank_weights():
                copy = _rebuilt(model, kind, "float32", {})
            copy_weights(model, copy)
        except (TypeError, MismatchError) as error:
            fault = str(error).splitlines()[0]
            continue
        ids = model.example_inputs()
        if logits_agree(copy(ids, training=False), model(ids, training=False), model.compute_dtype):
            return copy
        fault = "the copy gives other logits"
    raise InputError(
        f"This {type(model).__name__} cannot be rebuilt from its config ({fault:.200}), so it would be stored as "
        "another model. Pass your layers as encoder_layer= and decoder_layer=, and list any argument that a "
        "subclass of Transformer adds in its get_config."
    )


def blank_copy(model: Transformer, dtype: str = "float32", **changes: Any) -> Transformer:
    """A model of the same classes, with new weights. `changes` replace its arguments."""
    return _rebuilt(model, type(model), dtype, changes)


def plain_arguments(model: Transformer) -> dict[str, Any]:
    """`get_config`, less what only training needs."""
    config = model.get_config()
    left_out = "dtype", "name", "trainable", "changes", "id_conflicts"
    return {name: value for name, value in config.items() if name not in left_out}


def _rebuilt(model: Transformer, kind: type[Transformer], dtype: str, changes: dict[str, Any]) -> Transformer:
    arguments = plain_arguments(model)
    if kind is Transformer:
        arguments = {name: value for name, value in arguments.items() if name in _STOCK_ARGUMENTS}
    classes = [type(stack.layers[0]) for stack in (model.encoder, model.decoder)]
    with keras.saving.custom_object_scope({keras.saving.get_registered_name(each): each for each in classes}):
        return kind.from_config({**arguments, **changes, "dtype": dtype})
