"""What a model that was loaded, imported or trained brings along to a new `Translator`, as its `provenance`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from keras_transformer.data.tokenizer.tokenizer import Tokenizer
from keras_transformer.decoding.options import NO_HANDLING
from keras_transformer.storage.origin import Origin
from keras_transformer.storage.translator_folder import Stored
from keras_transformer.support.languages import Languages

# These say what text the model can read, and how to judge its outputs. The others only steer a search.
INHERITED_OPTIONS = {*NO_HANDLING, "tag", "max_source_pieces", "max_source_bytes", "unsure_below"}


@dataclass(frozen=True)
class Provenance:
    origin: Origin | None = None
    languages: Languages = (None, None)
    tags: tuple[str, ...] = ()
    options: Mapping[str, Any] = field(default_factory=dict)
    target_tokenizers: Mapping[bytes, Tokenizer] = field(default_factory=dict)  # by the identity of the source's

    @classmethod
    def of(cls, stored: Stored) -> Self:
        options = {name: value for name, value in vars(stored.options).items() if name in INHERITED_OPTIONS}
        target_tokenizers = {stored.tokenizer.identity: stored.target_tokenizer}
        return cls(stored.origin, stored.languages, stored.tags, options, target_tokenizers)
