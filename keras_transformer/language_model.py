"""The decoder alone, as a model that continues a sequence."""

from typing import Any

import keras
from keras import ops

from keras_transformer.config import TransformerConfig
from keras_transformer.layers import Decoder, DecoderLayer, PositionalEmbedding
from keras_transformer.layers.cloning import clonable
from keras_transformer.layers.saving import register
from keras_transformer.layers.tensors import Tensor
from keras_transformer.token_model import TokenModel, check_config, embedding_options, stack_options


@register
class LanguageModel(TokenModel):
    """Maps ids `[batch, length]` to the logits of each next id, `[batch, length, vocab]`.

    It is the config's decoder, with no encoder. It trains, generates and is saved as a `Transformer` is.

    Args:
        config: A `TransformerConfig`.
        decoder_layer: A subclass of `DecoderLayer` to use in its place.
        decoder_options: More arguments for each layer. They are saved with the model.
        dtype: A dtype policy such as "mixed_bfloat16". By default Keras's global one.
    """

    @clonable
    def __init__(
        self,
        config: TransformerConfig,
        *,
        decoder_layer: type[DecoderLayer] | str | None = None,
        decoder_options: dict[str, Any] | None = None,
        dtype: Any = None,
        name: str = "language_model",
        **kwargs: Any,
    ) -> None:
        check_config("LanguageModel", config)
        vocab_size = config.target_vocab_size or config.vocab_size
        options = embedding_options(config, dtype, is_output=True)
        embedding = PositionalEmbedding(vocab_size, config.d_model, **options, name="embedding")
        options = stack_options(config, dtype, "decoder", decoder_options)
        decoder = Decoder(config.decoder_layers, layer=decoder_layer, **options)

        ids = keras.Input((None,), dtype="int32", name="ids")
        logits = embedding(decoder(embedding(ids)), reverse=True)
        super().__init__(inputs=ids, outputs=logits, name=name, **kwargs)

        self.target_embedding, self.encoder, self.decoder = embedding, None, decoder
        self._remember(config, decoder=decoder_options)
        if self.has_own_layers:  # parts that a subclass adds are built only by a real call
            decoder(ops.ones((1, 2, config.d_model)))

    @property
    def embedding(self) -> PositionalEmbedding:
        """It reads the ids, and gives the logits."""
        return self.target_embedding

    def generate(
        self, prompts: Tensor, *, jit_compile: bool | str = "auto", return_scores: bool = False, **options: Any
    ) -> Any:
        """The ids that follow each prompt, without the prompt. The arguments are those of `Transformer.generate`.

        Args:
            prompts: `[batch, length]`, padded on the right. They are read in one pass.
        """
        from keras_transformer.decoding.generate import generate

        return generate(self, prompts, None, jit_compile, return_scores, **options)

    def example_inputs(self) -> Tensor:
        """One made-up row, on which two ways to compute the model can be compared."""
        return self._example_ids()
