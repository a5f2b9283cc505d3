"""What a translator tells of its work, and of itself."""

from dataclasses import dataclass
from typing import NamedTuple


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
