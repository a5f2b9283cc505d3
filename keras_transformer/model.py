"""The Transformer (figure 1): embeddings, an encoder and a decoder, wired as a functional model."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import keras
from keras import ops

from keras_transformer.config import TransformerConfig
from keras_transformer.layers import Decoder, Encoder, KeyValues, Memory, PositionalEmbedding
from keras_transformer.layers.common import Tensor, register
from keras_transformer.layers.positions import ATTENTION_POSITIONS
from keras_transformer.special_ids import PAD
from keras_transformer.training.exact import ExactTraining, FactoredLogits

LAYER_FIELDS = (
    *("d_model", "num_heads", "d_ff", "key_dim", "value_dim", "num_key_value_heads"),
    *("dropout", "norm_first", "norm", "activation", "gated"),
)


@register
class Transformer(ExactTraining, keras.Model):
    """Maps `(source, target_in)`, int32 ids padded with 0, to logits `[batch, target_len, vocab]`.

    Args:
        config: A `TransformerConfig`.
        dtype: A dtype policy such as "mixed_bfloat16". By default Keras's global one.
    """

    def __init__(self, config: TransformerConfig, *, dtype: Any = None, name: str = "transformer", **kwargs: Any):
        if not isinstance(config, TransformerConfig):
            raise TypeError(
                f"Transformer takes a config such as TransformerConfig.base(vocab_size=...), not {config!r}."
            )
        in_attention = config.positions in ATTENTION_POSITIONS

        def embedding(vocab_size: int, name: str) -> PositionalEmbedding:
            return PositionalEmbedding(
                vocab_size,
                config.d_model,
                positions=None if in_attention else config.positions,
                max_length=config.max_positions,
                dropout=config.dropout,
                dtype=dtype,
                name=name,
            )

        source_embedding = target_embedding = embedding(config.vocab_size, "embedding")
        if config.target_vocab_size is not None:
            target_embedding = embedding(config.target_vocab_size, "target_embedding")
        options = {field: getattr(config, field) for field in LAYER_FIELDS}
        options.update(positions=config.positions if in_attention else None, dtype=dtype)
        encoder = Encoder(config.encoder_layers, **options, name="encoder")
        decoder = Decoder(config.decoder_layers, **options, name="decoder")

        source = keras.Input((None,), dtype="int32", name="source")
        target = keras.Input((None,), dtype="int32", name="target")
        memory = encoder(source_embedding(source))
        hidden = decoder(target_embedding(target), memory)
        logits = target_embedding(hidden, reverse=True)
        super().__init__(inputs=(source, target), outputs=logits, name=name, **kwargs)

        self.config = config
        self.source_embedding, self.target_embedding = source_embedding, target_embedding
        self.encoder, self.decoder = encoder, decoder
        self.dtype_policy = encoder.dtype_policy  # `compile` reads it to decide on loss scaling

    @property
    def max_positions(self) -> int | None:
        """The longest sequence that the model can read, or None if any length will do."""
        return self.config.max_positions if self.config.positions == "learned" else None

    def encode(self, source: Tensor) -> list[Memory]:
        """Read source ids `[batch, length]` once, for every `decode_step` that follows."""
        memory = self.encoder(self.source_embedding(source), training=False)
        return self.decoder.project_memory(memory, ops.not_equal(source, PAD))

    def decode_step(
        self, tokens: Tensor, position: Tensor, cache: Sequence[KeyValues], memory: Sequence[Memory]
    ) -> tuple[Tensor, list[KeyValues]]:
        """Logits `[rows, vocab]` for what follows `tokens` `[rows]` at `position`, and the longer cache.

        The first cache is `model.decoder.empty_cache(rows)`.
        """
        hidden, cache = self.decode_hidden(tokens, position, cache, memory)
        return ops.squeeze(self.target_embedding(hidden[:, None], reverse=True), 1), cache

    def decode_hidden(
        self, tokens: Tensor, position: Tensor, cache: Sequence[KeyValues], memory: Sequence[Memory]
    ) -> tuple[Tensor, list[KeyValues]]:
        """`decode_step` before the output matrix: `[rows, d_model]`."""
        hidden, cache = self.decoder.step(self.target_embedding(tokens[:, None], start=position), cache, memory)
        return ops.squeeze(hidden, 1), cache

    def attention_weights(self, source: Tensor, target: Tensor) -> dict[str, list[Tensor]]:
        """Under "encoder", "decoder" and "cross", each layer's weights `[batch, heads, queries, keys]`."""
        memory, encoder = self.encoder(self.source_embedding(source), return_attention_scores=True)
        _, decoder = self.decoder(self.target_embedding(target), memory, return_attention_scores=True)
        return {"encoder": encoder, "decoder": [w["self"] for w in decoder], "cross": [w["cross"] for w in decoder]}

    def _factored_logits(self) -> FactoredLogits | None:
        def factors(x: Any, training: bool) -> tuple[Tensor, Tensor]:
            source, target = keras.tree.flatten(x)
            memory = self.encoder(self.source_embedding(source, training=training), training=training)
            hidden = self.decoder(self.target_embedding(target, training=training), memory, training=training)
            return hidden, self.target_embedding.table

        return factors if type(self).call is Transformer.call else None

    def get_config(self) -> dict[str, Any]:
        config = dataclasses.asdict(self.config)
        return {"config": config, "dtype": self.dtype_policy.name, "name": self.name, "trainable": self.trainable}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        return cls(**{**config, "config": TransformerConfig(**config["config"])})
