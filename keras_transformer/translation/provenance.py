"""What is known of a model that was loaded, imported or trained, for a new `Translator` that is made of it."""

import weakref
from typing import Any, NamedTuple

from keras_transformer.data.tokenizer.tokenizer import Tokenizer
from keras_transformer.decoding.options import NO_HANDLING
from keras_transformer.model import Transformer
from keras_transformer.storage.origin import Origin
from keras_transformer.storage.translator_folder import Stored
from keras_transformer.support.languages import Languages

# These say what text the model can read, and how to judge its outputs. The others only steer a search.
INHERITED_OPTIONS = {*NO_HANDLING, "tag", "max_source_pieces", "max_source_bytes", "unsure_below"}


class Provenance(NamedTuple):
    origin: Origin | None
    languages: Languages
    tags: tuple[str, ...]
    options: dict[str, Any]
    target_tokenizers: dict[bytes, Tokenizer]  # by the identity of the source's


_known = weakref.WeakKeyDictionary[Transformer, Provenance]()


def remember(stored: Stored) -> None:
    options = {name: value for name, value in vars(stored.options).items() if name in INHERITED_OPTIONS}
    target_tokenizers = {stored.tokenizer.identity: stored.target_tokenizer}
    _known[stored.model] = Provenance(stored.origin, stored.languages, stored.tags, options, target_tokenizers)


def provenance_of(model: Transformer) -> Provenance:
    return _known.get(model, Provenance(None, (None, None), (), {}, {}))
