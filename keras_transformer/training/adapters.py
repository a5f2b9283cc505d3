"""Training only a part of a Transformer: low-rank adapters (LoRA, Hu et al. 2022), or what is not frozen."""

from collections.abc import Iterable

import keras

from keras_transformer.layers.checks import check_sizes
from keras_transformer.layers.names import named_layers
from keras_transformer.layers.projection import Projection
from keras_transformer.layers.saving import has_adapters
from keras_transformer.support.errors import InputError
from keras_transformer.support.options import check_names


def set_trainable(model: keras.Layer, *, lora_rank: int | None = None, freeze: Iterable[str] = ()) -> None:
    """Train only a part of a `Transformer`, or of any model or layer that holds our layers. Call it before `compile`.

    Args:
        lora_rank: Freeze every weight, and give each of our projections a trainable update of this rank.
        freeze: Parts that do not train, adapters included. Those of a `Transformer` are "encoder", "decoder",
            "embeddings" and "front_end", which is also part of "encoder". Other models' are their layers' names.
    """
    parts = _parts(model)
    names = [freeze] if isinstance(freeze, str) else list(freeze)
    check_names(names, parts, "the parts of this model")
    check_sizes(lora_rank=lora_rank)
    optimizer = getattr(model, "optimizer", None)
    if optimizer is not None and optimizer.built:
        raise InputError(
            "The model's optimizer holds the weights that trained so far. Compile it with a new one first."
        )
    if lora_rank:
        add_adapters(model, lora_rank)
    for name in names:
        for layer in parts[name]:
            layer.trainable = False
    if not model.trainable_weights:
        raise InputError("Nothing is left to train. Freeze less.")


def add_adapters(model: keras.Model, rank: int) -> None:
    """Freeze every weight, and give each projection a trainable update of that rank, which starts at 0."""
    projections = [layer for layer in named_layers(model).values() if isinstance(layer, Projection)]
    if not projections:
        raise InputError(
            "LoRA cannot be added, as the model has no attention or feed-forward layer of ours that is built."
        )
    if any(has_adapters(layer) for layer in projections):
        raise InputError("LoRA cannot be added, as the model has adapters already.")
    for weight in model.weights:
        weight.trainable = False
    for layer in projections:
        layer.enable_lora(rank)


def _parts(model: keras.Layer) -> dict[str, list[keras.Layer]]:
    """The layers that each name in `freeze` stands for."""
    if not hasattr(model, "forward_pass"):
        return {layer.name: [layer] for layer in getattr(model, "layers", ())}
    source, target = [model.source_embedding], [model.target_embedding]
    if model.front_end is None:
        return {"encoder": [model.encoder], "decoder": [model.decoder], "embeddings": source + target}
    return {"encoder": [*source, model.encoder], "decoder": [model.decoder], "embeddings": target, "front_end": source}


def train_only_rows_from(table: keras.Variable, first: int) -> None:
    """Let the last rows of a frozen table learn. The others get no gradient."""
    table.trainable = True
    table.frozen_rows = first  # the training step reads it
