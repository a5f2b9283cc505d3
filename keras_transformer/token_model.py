"""What `Transformer` and `LanguageModel` have in common: a config, special ids, saving and cloning."""

import dataclasses
from typing import Any, Self

import keras

from keras_transformer.config import TransformerConfig
from keras_transformer.layers import BucketedPositions, Decoder, Encoder, PositionalEmbedding, RotaryPositions
from keras_transformer.layers.block import OPTIONS as LAYER_OPTIONS
from keras_transformer.layers.cloning import ClonedWhole
from keras_transformer.layers.names import named_layers
from keras_transformer.layers.positions import ATTENTION_POSITIONS, BASE
from keras_transformer.layers.saving import changes_to_parts, repeat_changes
from keras_transformer.layers.subclasses import is_stock
from keras_transformer.layers.tensors import Tensor
from keras_transformer.training.exact import ExactTraining
from keras_transformer.training.id_conflicts import WatchesIds


class TokenModel(ClonedWhole, WatchesIds, ExactTraining, keras.Model):
    """A functional model that writes token ids with a decoder."""

    config: TransformerConfig
    target_embedding: PositionalEmbedding
    encoder: Encoder | None
    decoder: Decoder

    @property
    def front_end(self) -> keras.Model | None:
        """The model that reads the source, if that is not an embedding."""
        return None

    @property
    def pad_id(self) -> int | None:
        """The id that the masks, the loss and the metrics take for padding."""
        return self.config.pad_id

    @property
    def max_positions(self) -> int | None:
        """The longest sequence that the model can read, or None if any length will do."""
        return self.config.max_positions if self.config.positions == "learned" else None

    @property
    def has_own_layers(self) -> bool:
        """Whether any layer inside is of a class that the user wrote."""
        return not all(is_stock(layer) for layer in named_layers(self).values() if layer is not self)

    def get_config(self) -> dict[str, Any]:
        config = {
            "config": dataclasses.asdict(self.config),
            "dtype": self.dtype_policy.name,
            "name": self.name,
            "trainable": self.trainable,
        }
        optional = {"changes": changes_to_parts(self), "id_conflicts": dict(self.id_conflicts)}
        for side, stack in (("encoder", self.encoder), ("decoder", self.decoder)):
            if stack is None:
                continue
            if not is_stock(stack.layers[0]):
                config[f"{side}_layer"] = keras.saving.get_registered_name(type(stack.layers[0]))
            optional[f"{side}_options"] = self._given_options[side]
        if self.front_end is not None:
            config["front_end"] = keras.saving.serialize_keras_object(self.front_end)
        return config | {name: value for name, value in optional.items() if value}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        arguments = {**config, "config": TransformerConfig(**config["config"])}
        changes, id_conflicts = arguments.pop("changes", {}), arguments.pop("id_conflicts", {})
        with keras.saving.custom_object_scope(custom_objects or {}):
            for name in arguments.keys() & {"front_end", "encoder_options", "decoder_options"}:
                arguments[name] = keras.saving.deserialize_keras_object(arguments[name])
            model = cls(**arguments)
        repeat_changes(model, changes)
        model.id_conflicts.update(id_conflicts)
        return model

    def _example_ids(self) -> Tensor:
        first, second, third = [index for index in (2, 1, 3, 0) if index != self.pad_id][:3]
        return keras.ops.convert_to_tensor([[first, second, third, second][: self.max_positions]], "int32")

    def _remember(self, config: TransformerConfig, **given_options: dict[str, Any] | None) -> None:
        """For `get_config`. Call it once the graph is wired."""
        self.config = config
        self.dtype_policy = self.decoder.dtype_policy  # `compile` reads it to decide on loss scaling
        self.__dict__["_given_options"] = keras.saving.serialize_keras_object(given_options)  # past Keras's tracking


def check_config(model: str, config: object) -> None:
    if not isinstance(config, TransformerConfig):
        raise TypeError(f"{model} takes a config such as TransformerConfig.base(vocab_size=...), not {config!r}.")


def embedding_options(config: TransformerConfig, dtype: Any, *, is_output: bool) -> dict[str, Any]:
    options = {
        "positions": config.positions if config.positions in ("sinusoidal", "learned") else None,
        "max_length": config.max_positions,
        "sinusoids": config.sinusoids,
        "first_position": config.first_position,
        "scale": config.scale_embeddings,
        "norm": config.norm if config.embedding_norm else None,
        "norm_epsilon": config.norm_epsilon,
        "dropout": config.dropout,
        "pad_id": config.pad_id,
        "dtype": dtype,
    }
    if is_output:
        options.update({name: getattr(config, name) for name in ("tie_output", "output_bias", "train_output_bias")})
    return options


def stack_options(config: TransformerConfig, dtype: Any, name: str, given: dict[str, Any] | None) -> dict[str, Any]:
    """For the stack called "encoder" or "decoder". `given` holds the user's own arguments for its layers."""
    options = {option: getattr(config, option) for option in LAYER_OPTIONS}
    if twice := sorted({*options, "positions", "kernel_initializer"} & set(given or ())):
        raise ValueError(f"{name}_options holds {', '.join(twice)}, which the config sets. Move it there.")
    if config.kernel_initializer is not None:
        options["kernel_initializer"] = config.initializer()
    positions = _attention_positions(config, dtype, causal=name == "decoder")
    return {**options, **(given or {}), "positions": positions, "dtype": dtype, "name": name}


def _attention_positions(config: TransformerConfig, dtype: Any, *, causal: bool) -> Any:
    """A name gives each layer its own, and a layer is shared by the whole stack."""
    if config.positions == "bucketed":
        sizes = config.position_buckets, config.max_distance
        return BucketedPositions(*sizes, causal=causal, dtype=dtype, name="positions")
    if config.positions == "rotary" and config.rotary_base != BASE:
        return RotaryPositions(config.rotary_base, dtype=dtype, name="positions")
    return config.positions if config.positions in ATTENTION_POSITIONS else None
