"""What Keras needs to save our layers whole."""

from collections.abc import Mapping
from typing import Any, Self

import keras

from keras_transformer.layers.base import PaddedLayer
from keras_transformer.layers.names import named_layers, named_weights

register = keras.saving.register_keras_serializable(package="keras_transformer")


class Composite(PaddedLayer):
    """A layer that makes its own parts. Keras would make them afresh on loading, and lose what was done to them."""

    def get_build_config(self) -> dict[str, Any] | None:
        config, changes = super().get_build_config(), changes_to_parts(self)
        return {**config, "changes": changes} if config and changes else config

    def build_from_config(self, config: dict[str, Any]) -> None:
        super().build_from_config(config)
        repeat_changes(self, config.get("changes", {}))

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        if isinstance(config.get("positions"), dict):
            config = {**config, "positions": keras.saving.deserialize_keras_object(config["positions"])}
        return cls(**config)

    def _pass_on_freezing(self) -> None:
        """Call it once the parts exist. Keras hands `trainable=False` only to those that it has at the time."""
        if not self.trainable:
            for layer in named_layers(self).values():
                layer.trainable = False


def changes_to_parts(root: keras.Layer) -> dict[str, Any]:
    """Which parts were quantized, given LoRA adapters or frozen."""
    layers = named_layers(root)
    changes = {
        "quantized": {name: layer.quantization_mode for name, layer in layers.items() if layer.quantization_mode},
        "lora": {name: [layer.lora_rank, layer.lora_alpha] for name, layer in layers.items() if has_adapters(layer)},
        "frozen_layers": [name for name, layer in layers.items() if not layer.trainable],
        "frozen_weights": [name for name, weight in named_weights(root).items() if not weight.trainable],
    }
    return {kind: parts for kind, parts in changes.items() if parts}


def repeat_changes(root: keras.Layer, changes: Mapping[str, Any]) -> None:
    if not changes:
        return
    layers = named_layers(root)
    for name, mode in changes.get("quantized", {}).items():
        layers[name].quantize(mode)
    for name, (rank, alpha) in changes.get("lora", {}).items():
        layers[name].enable_lora(rank, alpha)
    for name, layer in layers.items():
        layer.trainable = name not in changes.get("frozen_layers", ())
    for name, weight in named_weights(root).items():
        weight.trainable = name not in changes.get("frozen_weights", ())


def has_adapters(layer: keras.Layer) -> bool:
    return bool(getattr(layer, "lora_enabled", False))
