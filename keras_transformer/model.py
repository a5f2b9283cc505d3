"""The Transformer (figure 1): embeddings, an encoder and a decoder, wired as a functional model."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_transformer.config import TransformerConfig
from keras_transformer.layers import Decoder, DecoderLayer, Encoder, EncoderLayer, Memory, PositionalEmbedding
from keras_transformer.layers.cache import Cache
from keras_transformer.layers.cloning import clonable
from keras_transformer.layers.front_end import FrontEnd, example_of
from keras_transformer.layers.masks import mask_of
from keras_transformer.layers.saving import register
from keras_transformer.layers.subclasses import overrides
from keras_transformer.layers.tensors import Tensor
from keras_transformer.token_model import TokenModel, check_config, embedding_options, stack_options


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
class Transformer(TokenModel):
    """Maps `(source, target_in)`, padded int32 ids, to logits `[batch, target_len, vocab]`.

    `provenance` is None, but for a model that was loaded, imported or trained by `train`. It then holds the origin,
    languages, tags and text handling that a new `Translator` of this model starts from.

    Args:
        config: A `TransformerConfig`.
        front_end: A Keras model that reads the source in place of an embedding: from any input to
            `[batch, length, d_model]`, positions included. It may give a Keras mask, or the pair `(vectors, mask)`.
        encoder_layer: A subclass of `EncoderLayer` to use in its place.
        decoder_layer: A subclass of `DecoderLayer` to use in its place.
        encoder_options: More arguments for each encoder layer. They are saved with the model.
        decoder_options: The same for the decoder.
        dtype: A dtype policy such as "mixed_bfloat16". By default Keras's global one.
    """

    encoder: Encoder
    provenance: Any = None

    @clonable
    def __init__(
        self,
        config: TransformerConfig,
        *,
        front_end: keras.Model | None = None,
        encoder_layer: type[EncoderLayer] | str | None = None,
        decoder_layer: type[DecoderLayer] | str | None = None,
        encoder_options: dict[str, Any] | None = None,
        decoder_options: dict[str, Any] | None = None,
        dtype: Any = None,
        name: str = "transformer",
        **kwargs: Any,
    ) -> None:
        check_config("Transformer", config)
        source_embedding, target_embedding = _embeddings(config, front_end, dtype)
        options = stack_options(config, dtype, "encoder", encoder_options)
        encoder = Encoder(config.encoder_layers, layer=encoder_layer, **options)
        options = stack_options(config, dtype, "decoder", decoder_options)
        decoder = Decoder(config.decoder_layers, layer=decoder_layer, **options)
        forward_pass = ForwardPass(source_embedding, target_embedding, encoder, decoder)

        source = _ids_input("source") if front_end is None else source_embedding.new_input()
        target = _ids_input("target")
        logits = forward_pass.project(forward_pass.decode(target, forward_pass.encode(source)))
        super().__init__(inputs=(source, target), outputs=logits, name=name, **kwargs)

        self.forward_pass = forward_pass
        self.source_embedding, self.target_embedding = source_embedding, target_embedding
        self.encoder, self.decoder = encoder, decoder
        self._remember(config, encoder=encoder_options, decoder=decoder_options)
        if self.has_own_layers:  # parts that a subclass adds are built only by a real call
            vectors = ops.ones((1, 2, config.d_model))
            self.decoder(vectors, self.encoder(vectors))

    @property
    def front_end(self) -> keras.Model | None:
        """The model that reads the source, if that is not an embedding."""
        return self.source_embedding.model if isinstance(self.source_embedding, FrontEnd) else None

    def generate(
        self,
        source: Tensor,
        prefix: Tensor | None = None,
        *,
        jit_compile: bool | str = "auto",
        return_scores: bool = False,
        **options: Any,
    ) -> Any:
        """The ids that the model writes, `[batch, length]`, with the end token and then padding.

        Args:
            prefix: Ids that each output must begin with, `[batch, length]`, padded on the right.
            jit_compile: Whether XLA compiles the search. "auto" means yes on JAX, and on TensorFlow with an
                accelerator. PyTorch has no XLA, and always runs op by op.
            return_scores: Give `(ids, scores)`. A score is the sum of an output's log-probabilities.
            options: The search's part of `DecodingOptions`, such as `beam_size`, `max_length` or `sample`.
                With `n_best`, the result is `[batch, n_best, length]`. `start_id` and `end_id` replace the config's.
        """
        from keras_transformer.decoding.generate import generate

        return generate(self, source, prefix, jit_compile, return_scores, **options)

    def encode(self, source: Tensor) -> list[Memory]:
        """Read the source once, for every `decode_step` that follows."""
        encoded = self.forward_pass.encode(source, training=False)
        return self.decoder.project_memory(encoded, mask_of(encoded))

    def decode_step(
        self, tokens: Tensor, position: Tensor, cache: Sequence[Cache], memory: Sequence[Memory]
    ) -> tuple[Tensor, list[Cache]]:
        """Logits `[rows, vocab]` for what follows `tokens` `[rows]` at `position`, and the cache with them.

        The first cache is `model.decoder.empty_cache(rows)`, or under XLA `empty_cache(rows, size)`.
        """
        hidden, cache = self.decode_hidden(tokens, position, cache, memory)
        return self.target_embedding.output_projection()(hidden), cache

    def decode_hidden(
        self, tokens: Tensor, position: Tensor, cache: Sequence[Cache], memory: Sequence[Memory]
    ) -> tuple[Tensor, list[Cache]]:
        """`decode_step` before the output matrix: `[rows, d_model]`."""
        x = self.target_embedding(ops.expand_dims(tokens, 1), start=position, training=False)
        hidden, cache = self.decoder.step(x, cache, memory)
        return ops.squeeze(hidden, 1), cache

    def attention_weights(self, source: Tensor, target: Tensor) -> dict[str, list[Tensor]]:
        """Under "encoder", "decoder" and "cross", each layer's weights `[batch, heads, queries, keys]`."""
        memory, encoder = self.forward_pass.encode(source, weights=True)
        _, decoder = self.forward_pass.decode(target, memory, weights=True)
        return {"encoder": encoder, "decoder": [w["self"] for w in decoder], "cross": [w["cross"] for w in decoder]}

    def example_inputs(self) -> tuple[Tensor, Tensor]:
        """One made-up source and target, on which two ways to compute the model can be compared."""
        ids = self._example_ids()
        return ids if self.front_end is None else example_of(self.input[0]), ids

    def _forward_pass_behind_call(self) -> ForwardPass | None:
        return None if overrides(self, Transformer, "call") else self.forward_pass


def _ids_input(name: str) -> Tensor:
    return keras.Input((None,), dtype="int32", name=name)


def _embeddings(config: TransformerConfig, front_end: keras.Model | None, dtype: Any) -> tuple[Any, Any]:
    """The source's and the target's, which are one layer if they share a vocabulary (section 3.4)."""
    options = embedding_options(config, dtype, is_output=False)
    output = embedding_options(config, dtype, is_output=True)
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
