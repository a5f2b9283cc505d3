"""The sizes and variants of a Transformer, and the presets."""

import json
from dataclasses import MISSING, dataclass
from typing import Any, Self

from keras_transformer.support.errors import InputError
from keras_transformer.support.options import check_fields, check_names, field_names, option
from keras_transformer.support.special_ids import END, PAD, START

SPECIAL_IDS = {"start_id": START, "end_id": END, "pad_id": PAD}  # those of our tokenizer
POSITIONS = ("sinusoidal", "learned", "rotary", "relative", "bucketed")
PRESETS: dict[str, dict[str, Any]] = {
    "tiny": {
        "encoder_layers": 4,
        "decoder_layers": 4,
        "d_model": 128,
        "d_ff": 256,
        "num_heads": 4,
        "dropout": 0.15,
        "norm_first": True,
    },
    "base": {},
    "big": {"d_model": 1024, "d_ff": 4096, "num_heads": 16, "dropout": 0.3},
}


@dataclass(frozen=True, kw_only=True)
class TransformerConfig:
    """What a `Transformer` is made of. The defaults are the paper's base model."""

    vocab_size: int = option(MISSING, "Pieces in the vocabulary, or in the source's if there are two.", minimum=4)
    target_vocab_size: int | None = option(None, "Pieces in a separate target vocabulary.", minimum=4)
    encoder_layers: int = option(6, "Layers in the encoder.", minimum=1)
    decoder_layers: int = option(6, "Layers in the decoder.", minimum=1)
    d_model: int = option(512, "Width of the embeddings and of every layer's output.", minimum=1)
    d_ff: int = option(2048, "Width of the feed-forward networks.", minimum=1)
    num_heads: int = option(8, "Attention heads.", minimum=1)
    key_dim: int | None = option(None, "d_k. By default d_model / num_heads.", minimum=1)
    value_dim: int | None = option(None, "d_v. By default d_k.", minimum=1)
    num_key_value_heads: int | None = option(None, "Fewer than num_heads gives grouped-query attention.", minimum=1)
    dropout: float = option(0.1, "Rate on the embeddings and on each sublayer's output.", minimum=0, below=1)
    norm_first: bool = option(False, "Pre-norm, with a final norm on each stack. The paper is post-norm.")
    norm: str = option("layer", "The kind of normalization.", choices=("layer", "rms"))
    positions: str | None = option(
        "sinusoidal", "How the model learns of order. None leaves that to your own attention.", choices=POSITIONS
    )
    max_positions: int = option(1024, "How many positions are learned, if they are.", minimum=2)
    activation: str = option("relu", "The feed-forward activation.", choices=("relu", "gelu", "silu", "gelu_tanh"))
    gated: bool = option(False, "Use gated feed-forward networks.")
    attention_dropout: float = option(0.0, "Rate on the attention weights.", minimum=0, below=1)
    window: int | None = option(None, "Self-attention sees only this far to either side.", minimum=1, below=2**24)
    rotary_base: float = option(10000.0, "Rotary positions: the longest wavelength is 2π times this.", above=1)
    kernel_initializer: str | None = option(
        None, "For the layers' projections: a Keras initializer, or its name. By default Glorot's."
    )

    # For a vocabulary that is not our tokenizer's.
    start_id: int = option(START, "The id that the decoder reads first.", minimum=0)
    end_id: int = option(END, "The id that ends an output.", minimum=0)
    pad_id: int | None = option(PAD, "The id that fills up short rows. None if no id does.", minimum=0)

    # Ways in which published models differ from the paper.
    use_bias: bool = option(True, "Give the layers' projections biases.")
    norm_epsilon: float = option(1e-6, "Added to the variance in each norm.", above=0)
    scale_embeddings: bool = option(True, "Multiply the embeddings by the square root of d_model.")
    embedding_norm: bool = option(False, "Normalize the embeddings. Each side then has its own norm and positions.")
    separate_positions: bool = option(False, "Give each side its own learned positions, over one table of tokens.")
    tie_output: bool = option(True, "Let the target's embeddings serve as the output matrix.")
    output_bias: bool = option(False, "Add a bias to the logits.")
    train_output_bias: bool = option(True, "Let training change that bias.")
    sinusoids: str = option(
        "interleaved", "How sinusoidal positions are laid out.", choices=("interleaved", "halves", "halves_inclusive")
    )
    first_position: int = option(0, "Where sinusoidal positions start.", minimum=0, below=2**24)
    position_buckets: int = option(32, "Bucketed positions: the numbers learned for each head.", minimum=4)
    max_distance: int = option(128, "Bucketed positions: keys further away share a bucket.", minimum=1, below=2**24)

    def __post_init__(self) -> None:
        if hasattr(self.kernel_initializer, "get_config"):  # as text, so that the config stays plain values
            object.__setattr__(self, "kernel_initializer", _as_json(self.kernel_initializer))
        check_fields(self)
        last_id = (self.target_vocab_size or self.vocab_size) - 1
        for name in SPECIAL_IDS:
            if (getattr(self, name) or 0) > last_id:
                raise InputError(
                    f"{name}={getattr(self, name)} is past the vocabulary's last id, {last_id}. Change one."
                )
        if self.key_dim is None and self.d_model % self.num_heads:
            raise InputError(f"num_heads={self.num_heads} must divide d_model={self.d_model}. Or give key_dim.")
        if self.num_heads % (self.num_key_value_heads or 1):
            raise InputError(f"num_key_value_heads={self.num_key_value_heads} must divide num_heads={self.num_heads}.")
        if self.positions == "rotary" and (self.key_dim or self.d_model // self.num_heads) % 2:
            raise InputError("Rotary positions turn pairs of features. Make key_dim, or d_model / num_heads, even.")
        if self.position_buckets >= 2 * self.max_distance:
            raise InputError(f"position_buckets must be below twice max_distance={self.max_distance}. Change one.")

    def initializer(self) -> Any:
        """`kernel_initializer` as Keras takes it."""
        name = self.kernel_initializer
        return json.loads(name) if name is not None and name.startswith("{") else name

    @classmethod
    def tiny(cls, **overrides: Any) -> Self:
        """The sizes of Transformer-Tiny (Wu et al. 2021), with pre-norm: for small corpora and CPUs."""
        return cls.preset("tiny", **overrides)

    @classmethod
    def base(cls, **overrides: Any) -> Self:
        """The paper's base model."""
        return cls.preset("base", **overrides)

    @classmethod
    def big(cls, **overrides: Any) -> Self:
        """The paper's big model."""
        return cls.preset("big", **overrides)

    @classmethod
    def preset(cls, name: str, **overrides: Any) -> Self:
        """The preset called `name`, with any field overridden."""
        check_names([name], PRESETS, "the presets")
        check_names(overrides, field_names(cls), "TransformerConfig")
        return cls(**{**PRESETS[name], **overrides})


def _as_json(initializer: Any) -> str:
    import keras  # only now, as the command line reads this file before Keras loads

    return json.dumps(keras.saving.serialize_keras_object(initializer))
