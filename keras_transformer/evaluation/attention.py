"""A model's attention weights for one pair of texts, as the plots and the page take them."""

from typing import NamedTuple

import numpy as np

from keras_transformer.support.options import check_names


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
