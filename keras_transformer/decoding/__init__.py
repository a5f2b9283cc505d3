"""Search over any step function: `step(tokens, position, state) -> (logits, state)`.

`tokens` is `[rows]`, the last token of each hypothesis, and `logits` is `[rows, vocab]`. `state` is any
nest of tensors with the rows as their first axis, which the search reorders. These run on TensorFlow.
"""

from keras_transformer.decoding.beam import beam_search
from keras_transformer.decoding.constraints import block_ngrams, ensemble, forbid, force_prefix
from keras_transformer.decoding.mbr import expected_chrf
from keras_transformer.decoding.sampling import greedy, sample
from keras_transformer.decoding.step import Decoded, Shared

__all__ = [
    "Decoded",
    "Shared",
    "beam_search",
    "block_ngrams",
    "ensemble",
    "expected_chrf",
    "forbid",
    "force_prefix",
    "greedy",
    "sample",
]
