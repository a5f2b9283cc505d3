"""What a translator tells of its work, and of itself."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from keras_transformer.options import check_names


class Link(NamedTuple):
    """`translation[target_start:target_end]` is a word that translates `source[source_start:source_end]`."""

    source_start: int
    source_end: int
    target_start: int
    target_end: int


@dataclass(frozen=True)
class Hypothesis:
    """One candidate translation.

    Attributes:
        text: The translation.
        score: The sum of `log_probs`. The length penalty only ranks.
        finished: False if the length limit cut it.
        pieces: Its pieces as the model wrote them, with each sentence's end token.
        log_probs: The log-probability of each piece.
        alignment: With `alignment=True`, a `Link` for each of its words.
        flags: The names of the [checks](text.md#flags) that object to it. Empty if none does.
    """

    text: str
    score: float
    finished: bool
    pieces: tuple[str, ...]
    log_probs: tuple[float, ...]
    alignment: tuple[Link, ...] = ()
    flags: tuple[str, ...] = ()


class Attention(NamedTuple):
    """Where the model looks for one pair. Weights are `[layers, heads, queries, keys]`.

    Attributes:
        source: The source's pieces, with the end token.
        target: The pieces that the decoder writes, with the end token.
        encoder: From source to source.
        decoder: From the step that writes each target piece to the start token and the pieces before.
        cross: From the step that writes each target piece to the source.
    """

    source: list[str]
    target: list[str]
    encoder: np.ndarray
    decoder: np.ndarray
    cross: np.ndarray

    def labelled(self, kind: str) -> tuple[list[str], list[str], np.ndarray]:
        """The queries' pieces, the keys' pieces and the weights of "encoder", "decoder" or "cross"."""
        keys = {"encoder": self.source, "decoder": ["<s>", *self.target[:-1]], "cross": self.source}
        check_names([kind], keys, "the kinds of attention")
        return self.source if kind == "encoder" else self.target, keys[kind], getattr(self, kind)
