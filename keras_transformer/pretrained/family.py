"""What a family's file says of a published model, and the parts that families have in common."""

import logging
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from keras_transformer.data.tokenizer.vocabulary import SPECIAL_PIECES
from keras_transformer.pretrained.hub import Repository
from keras_transformer.support.errors import InputError, listed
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
    added: tuple[str, ...] = ()  # each of these is one piece wherever it stands in a text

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
    """The ids of the tokens that were added to the segmenter's pieces: those of text, and the special ones."""
    tokens = _listed_tokens(repository)
    words = {token["content"]: token["id"] for token in tokens if not token.get("special")}
    controls = {token["content"]: token["id"] for token in tokens if token.get("special")}
    return words, controls


def matched_whole(repository: Repository, tokens: Iterable[str], *, byte_level: bool = False) -> tuple[str, ...]:
    """Those of the added `tokens` that we find in a text as transformers does. SentencePiece ignores outer spaces."""
    conditions = ("single_word", "lstrip", "rstrip") if byte_level else ("single_word",)
    conditional = {token["content"] for token in _listed_tokens(repository) if any(map(token.get, conditions))}
    wanted = [token for token in tokens if token not in SPECIAL_PIECES]
    if left_out := [token for token in wanted if token in conditional]:
        logger.warning(
            f"The added tokens {listed(map(repr, left_out), 3)} have {' or '.join(conditions)} set, which is not "
            "supported. In a source text they are cut into ordinary pieces."
        )
    return tuple(token for token in wanted if token not in conditional)


def _listed_tokens(repository: Repository) -> list[dict[str, Any]]:
    by_id = repository.json("tokenizer_config.json", optional=True).get("added_tokens_decoder") or {}
    tokens = [{**token, "id": int(index)} for index, token in by_id.items()]
    return tokens + repository.json("tokenizer.json", optional=True).get("added_tokens", [])
