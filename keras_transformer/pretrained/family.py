"""What a family's file says of a published model, and the parts that families have in common."""

import logging
from collections.abc import Mapping
from typing import Any, NamedTuple

from keras_transformer.pretrained.hub import Repository
from keras_transformer.support.errors import InputError
from keras_transformer.support.languages import Languages, standard

logger = logging.getLogger(__name__)

ACTIVATIONS = {"relu": "relu", "gelu": "gelu", "gelu_new": "gelu_tanh", "swish": "silu", "silu": "silu"}
PUBLISHED_ACTIVATIONS = {ours: theirs for theirs, ours in ACTIVATIONS.items()}


class Request(NamedTuple):
    source_language: str | None
    target_language: str | None
    prefix: str | None


class Side(NamedTuple):
    """The source's or the target's text, in the published model's own ids."""

    segmenter: bytes  # a SentencePiece model, or byte-level merges
    pieces: Mapping[str, int]
    controls: Mapping[str, int]  # tokens that spell no text
    special_ids: tuple[int, int, int, int]  # padding, unknown, the decoder's start, and the end
    rows: int  # of the embedding table

    @property
    def original_ids(self) -> list[int]:
        """For each of our ids, the published one."""
        return [*self.special_ids, *(index for index in range(self.rows) if index not in self.special_ids)]


class Text(NamedTuple):
    source: Side
    target: Side
    source_prefix: list[str]
    target_prefix: list[str]
    languages: tuple[str | None, str | None]  # in the model's own codes
    translates: bool = True
    max_length: int | None = None  # as published for the task, in place of the generation config's
    source_suffix: tuple[str, ...] = ()


class Weight(NamedTuple):
    """Where one of our weights comes from."""

    names: tuple[str, ...]  # a tied weight may be stored under any or all of several
    factor: float = 1.0
    optional: bool = False  # zeros stand in for it
    first_row: int = 0  # of a table of positions: those before it are never read


class Architecture(NamedTuple):
    config: dict[str, Any]  # fields of `TransformerConfig`, but for those of the vocabulary
    weights: dict[str, Weight]
    unused: str  # a pattern for stored weights that the original does not read either
    max_positions: int | None = None  # past which it was never trained


def activation(name: str) -> str:
    if name not in ACTIVATIONS:
        raise InputError(f"The activation {name!r} is not supported. Those that are: {', '.join(ACTIVATIONS)}.")
    return ACTIVATIONS[name]


def two_languages(languages: Languages) -> bool:
    """How a model that can do any task is known to translate."""
    return all(languages) and standard(languages[0]) != standard(languages[1])


def added_tokens(repository: Repository) -> tuple[dict[str, int], dict[str, int]]:
    """The tokens that were added to the SentencePiece model's: those of text, and the controls."""
    listed = repository.json("tokenizer_config.json", optional=True).get("added_tokens_decoder") or {}
    tokens = [{**token, "id": int(index)} for index, token in listed.items()]
    tokens += repository.json("tokenizer.json", optional=True).get("added_tokens", [])
    words, controls = (
        {t["content"]: t["id"] for t in tokens if bool(t.get("special")) == kind} for kind in (False, True)
    )
    if words:
        logger.warning(
            f"{len(words):,} tokens such as {next(iter(words))!r} were added to this model's tokenizer. It can write "
            "them, but in a source text they are cut into ordinary pieces."
        )
    return words, controls
