"""Training only a part of a Transformer: low-rank adapters (LoRA, Hu et al. 2022), or what is not frozen."""

from collections.abc import Iterable

import keras

from keras_transformer.layers.names import named_layers
from keras_transformer.layers.projection import Projection


def add_adapters(model: keras.Model, rank: int) -> None:
    """Freeze every weight, and give each projection a trainable update of that rank, which starts at 0."""
    for weight in model.weights:
        weight.trainable = False
    for layer in named_layers(model).values():
        if isinstance(layer, Projection):
            layer.enable_lora(rank)


def freeze(model: keras.Model, parts: Iterable[str]) -> None:
    reads_ids = model.front_end is None
    layers = {
        "encoder": [model.encoder] if reads_ids else [model.source_embedding, model.encoder],
        "decoder": [model.decoder],
        "embeddings": [model.source_embedding, model.target_embedding] if reads_ids else [model.target_embedding],
    }
    for part in parts:
        for layer in layers[part]:
            layer.trainable = False


def train_only_rows_from(table: keras.Variable, first: int) -> None:
    """Let the last rows of a frozen table learn. The others get no gradient."""
    table.trainable, table.frozen_rows = True, first
