"""The Transformer (figure 1): embeddings, an encoder and a decoder, wired as a functional model."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import keras
from keras import ops

from keras_transformer.config import TransformerConfig
from keras_transformer.layers import (
    BucketedPositions,
    Decoder,
    DecoderLayer,
    Encoder,
    EncoderLayer,
    KeyValues,
    Memory,
    PositionalEmbedding,
)
from keras_transformer.layers.block import OPTIONS as LAYER_OPTIONS
from keras_transformer.layers.front_end import FrontEnd, example_of
from keras_transformer.layers.masks import mask_of
from keras_transformer.layers.names import named_layers
from keras_transformer.layers.positions import ATTENTION_POSITIONS
from keras_transformer.layers.saving import changes_to_parts, register, repeat_changes
from keras_transformer.layers.subclasses import is_stock, overrides
from keras_transformer.layers.tensors import Tensor
from keras_transformer.training.exact import ExactTraining


@dataclasses.dataclass(frozen=True)
class ForwardPass:
    """The forward pass: `project(decode(target, encode(source)))`.

    Training, scoring and the attention pictures are made of these three. A search has `Decoder.step` for `decode`.
    """

    source_embedding: PositionalEmbedding | FrontEnd
    target_embedding: PositionalEmbedding
    encoder: Encoder
    decoder: Decoder

    def encode(self, source: Tensor, weights: bool = False, length_bound: int | None = None, **mode: bool) -> Tensor:
        """`mode` is `training=`, or nothing, which leaves that to Keras. `weights` adds the attention weights."""
        x = self.source_embedding(source, **mode)
        return self.encoder(x, return_attention_scores=weights, length_bound=length_bound, **mode)

    def decode(
        self, target: Tensor, memory: Tensor, weights: bool = False, length_bound: int | None = None, **mode: bool
    ) -> Tensor:
        x = self.target_embedding(target, **mode)
        return self.decoder(x, memory, return_attention_scores=weights, length_bound=length_bound, **mode)

    def project(self, hidden: Tensor) -> Tensor:
        return self.target_embedding(hidden, reverse=True)


@register
class Transformer(ExactTraining, keras.Model):
    """Maps `(source, target_in)`, int32 ids padded with 0, to logits `[batch, target_len, vocab]`.

    Args:
        config: A `TransformerConfig`.
        front_end: A Keras model that reads the source in place of an embedding: from any input to
            `[batch, length, d_model]`, positions included. It may give a Keras mask, or the pair `(vectors, mask)`.
        encoder_layer: A subclass of `EncoderLayer` to use in its place.
        decoder_layer: A subclass of `DecoderLayer` to use in its place.
        dtype: A dtype policy such as "mixed_bfloat16". By default Keras's global one.
    """

    def __init__(
        self,
        config: TransformerConfig,
        *,
        front_end: keras.Model | None = None,
        encoder_layer: type[EncoderLayer] | str | None = None,
        decoder_layer: type[DecoderLayer] | str | None = None,
        dtype: Any = None,
        name: str = "transformer",
        **kwargs: Any,
    ) -> None:
        if not isinstance(config, TransformerConfig):
            raise TypeError(
                f"Transformer takes a config such as TransformerConfig.base(vocab_size=...), not {config!r}."
            )
        forward_pass = ForwardPass(
            *_embeddings(config, front_end, dtype),
            Encoder(config.encoder_layers, layer=encoder_layer, **_stack_options(config, dtype, "encoder")),
            Decoder(config.decoder_layers, layer=decoder_layer, **_stack_options(config, dtype, "decoder")),
        )
        source, target = (keras.Input((None,), dtype="int32", name=name) for name in ("source", "target"))
        source = source if front_end is None else forward_pass.source_embedding.new_input()
        logits = forward_pass.project(forward_pass.decode(target, forward_pass.encode(source)))
        super().__init__(inputs=(source, target), outputs=logits, name=name, **kwargs)

        self.config, self.forward_pass = config, forward_pass
        self.source_embedding, self.target_embedding = forward_pass.source_embedding, forward_pass.target_embedding
        self.encoder, self.decoder = forward_pass.encoder, forward_pass.decoder
        self.dtype_policy = self.encoder.dtype_policy  # `compile` reads it to decide on loss scaling
        if self.has_own_layers:  # parts that a subclass adds are built only by a real call
            vectors = ops.ones((1, 2, config.d_model))
            self.decoder(vectors, self.encoder(vectors))

    @property
    def front_end(self) -> keras.Model | None:
        """The model that reads the source, if that is not an embedding."""
        return self.source_embedding.model if isinstance(self.source_embedding, FrontEnd) else None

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

    def generate(self, source: Tensor, prefix: Tensor | None = None, **options: Any) -> Tensor:
        """The ids that the model writes, `[batch, length]`, with the end token and padded with 0. It needs TensorFlow.

        Args:
            prefix: Ids that each output must begin with, `[batch, length]` padded with 0.
            options: The search's part of `DecodingOptions`, such as `beam_size`, `max_length` or `sample`.
                With `n_best`, the result is `[batch, n_best, length]`.
        """
        from keras_transformer.decoding.generate import generate

        return generate(self, source, prefix, **options)

    def encode(self, source: Tensor) -> list[Memory]:
        """Read the source once, for every `decode_step` that follows."""
        encoded = self.forward_pass.encode(source, training=False)
        return self.decoder.project_memory(encoded, mask_of(encoded))

    def decode_step(
        self, tokens: Tensor, position: Tensor, cache: Sequence[KeyValues], memory: Sequence[Memory]
    ) -> tuple[Tensor, list[KeyValues]]:
        """Logits `[rows, vocab]` for what follows `tokens` `[rows]` at `position`, and the longer cache.

        The first cache is `model.decoder.empty_cache(rows)`.
        """
        hidden, cache = self.decode_hidden(tokens, position, cache, memory)
        return self.target_embedding.output_projection()(hidden), cache

    def decode_hidden(
        self, tokens: Tensor, position: Tensor, cache: Sequence[KeyValues], memory: Sequence[Memory]
    ) -> tuple[Tensor, list[KeyValues]]:
        """`decode_step` before the output matrix: `[rows, d_model]`."""
        hidden, cache = self.decoder.step(self.target_embedding(tokens[:, None], start=position), cache, memory)
        return ops.squeeze(hidden, 1), cache

    def attention_weights(self, source: Tensor, target: Tensor) -> dict[str, list[Tensor]]:
        """Under "encoder", "decoder" and "cross", each layer's weights `[batch, heads, queries, keys]`."""
        memory, encoder = self.forward_pass.encode(source, weights=True)
        _, decoder = self.forward_pass.decode(target, memory, weights=True)
        return {"encoder": encoder, "decoder": [w["self"] for w in decoder], "cross": [w["cross"] for w in decoder]}

    def example_inputs(self) -> tuple[Tensor, Tensor]:
        """One made-up source and target, on which two ways to compute the model can be compared."""
        ids = ops.convert_to_tensor([[2, 1, 3, 1][: self.max_positions]], "int32")
        return ids if self.front_end is None else example_of(self.input[0]), ids

    def _forward_pass_behind_call(self) -> ForwardPass | None:
        return None if overrides(self, Transformer, "call") else self.forward_pass

    def get_config(self) -> dict[str, Any]:
        config = {"config": dataclasses.asdict(self.config), "dtype": self.dtype_policy.name}
        config.update(name=self.name, trainable=self.trainable)
        for key, stack in (("encoder_layer", self.encoder), ("decoder_layer", self.decoder)):
            if not is_stock(stack.layers[0]):
                config[key] = keras.saving.get_registered_name(type(stack.layers[0]))
        if self.front_end is not None:
            config["front_end"] = keras.saving.serialize_keras_object(self.front_end)
        changes = changes_to_parts(self)
        return {**config, "changes": changes} if changes else config

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        arguments = {**config, "config": TransformerConfig(**config["config"])}
        changes = arguments.pop("changes", {})
        with keras.saving.custom_object_scope(custom_objects or {}):
            if "front_end" in arguments:
                arguments["front_end"] = keras.saving.deserialize_keras_object(arguments["front_end"])
            model = cls(**arguments)
        repeat_changes(model, changes)
        return model


def _embeddings(config: TransformerConfig, front_end: keras.Model | None, dtype: Any) -> tuple[Any, Any]:
    """The source's and the target's, which are one layer if they share a vocabulary (section 3.4)."""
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
    output = options | {name: getattr(config, name) for name in ("tie_output", "output_bias", "train_output_bias")}
    sizes = config.target_vocab_size or config.vocab_size, config.d_model
    if front_end is not None:
        reader = FrontEnd(front_end, config.d_model, dtype=dtype, name="front_end")
        return reader, PositionalEmbedding(*sizes, **output, name="embedding")
    if not (config.target_vocab_size or config.embedding_norm or config.separate_positions):
        shared = PositionalEmbedding(*sizes, **output, name="embedding")
        return shared, shared
    source = PositionalEmbedding(config.vocab_size, config.d_model, **options, name="embedding")
    target = PositionalEmbedding(*sizes, **output, name="target_embedding")
    if config.target_vocab_size is None:
        target.borrow_table(source)
    return source, target


def _stack_options(config: TransformerConfig, dtype: Any, name: str) -> dict[str, Any]:
    positions: Any = config.positions if config.positions in ATTENTION_POSITIONS else None
    if config.positions == "bucketed":
        sizes = config.position_buckets, config.max_distance
        positions = BucketedPositions(*sizes, causal=name == "decoder", dtype=dtype, name="positions")
    options = {option: getattr(config, option) for option in LAYER_OPTIONS}
    return {**options, "positions": positions, "dtype": dtype, "name": name}
