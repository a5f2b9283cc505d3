"""How a translator decodes."""

import dataclasses
from dataclasses import dataclass
from typing import Any, Self

from keras_transformer.errors import InputError
from keras_transformer.options import check_fields, check_names, field_names, option


@dataclass(frozen=True, kw_only=True)
class DecodingOptions:
    """The keyword options of `Translator` and its methods, and the flags of `translate`."""

    beam_size: int = option(4, "Hypotheses kept at each step. 1 is greedy decoding.", minimum=1, maximum=256)
    length_penalty: float = option(0.6, "alpha in log p / ((5 + length) / 6)^alpha. More favours length.", minimum=0)
    n_best: int | None = option(None, "How many candidates to give for each text.", minimum=1, maximum=256)
    min_length: int = option(1, "The fewest pieces in an output, before its end token.", minimum=0, maximum=16384)
    max_length: int | None = option(
        None,
        "The most pieces in an output, end token included. By default the source's + 50.",
        minimum=1,
        maximum=16384,
    )
    no_repeat_ngram: int | None = option(None, "Write no run of this many pieces twice.", minimum=1)
    sample: bool = option(False, "Draw outputs at random, in place of a search.")
    temperature: float = option(1.0, "Sampling: divides the logits.", above=0)
    top_k: int | None = option(None, "Sampling: draw from the k likeliest pieces.", minimum=1)
    top_p: float | None = option(None, "Sampling: draw from the likeliest pieces with this total.", above=0, maximum=1)
    seed: int = option(1, "Sampling: the same seed gives the same outputs.", minimum=0, below=2**63)
    mbr: int | None = option(
        None, "Make this many candidates, and prefer the one closest to the rest by chrF.", minimum=2, maximum=256
    )
    max_source_pieces: int = option(1024, "A text with more pieces is too long.", minimum=1)
    max_source_bytes: int = option(16384, "A text with more bytes is too long.", minimum=1, below=2**31)
    truncate: bool = option(False, "Cut a text that is too long, in place of refusing it.")
    batch_size: int = option(32, "The most sentences decoded together. It does not change the outputs.", minimum=1)

    def __post_init__(self) -> None:
        check_fields(self)
        if not self.sample and (self.temperature != 1 or self.top_k or self.top_p):
            raise InputError("temperature, top_k and top_p only shape sampling. Add sample=True (--sample).")
        if self.max_length is not None and self.min_length > self.max_length:
            raise InputError(f"min_length={self.min_length} is more than max_length={self.max_length}. Change one.")
        name, most = ("mbr", self.mbr) if self.mbr else ("beam_size", None if self.sample else self.beam_size)
        if self.n_best and most and self.n_best > most:
            raise InputError(f"n_best={self.n_best} is more than {name}={most}. Raise {name}.")

    def with_changes(self, **changes: Any) -> Self:
        check_names(changes, field_names(self), "the decoding options")
        return dataclasses.replace(self, **changes)

    @property
    def list_length(self) -> int:
        """How many candidates a list of them holds."""
        return self.n_best or self.mbr or (1 if self.sample else self.beam_size)
