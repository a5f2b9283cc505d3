"""How decoding options become a search. `generate`, translators and transcribers all go through here."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from keras import ops

from keras_transformer.decoding.beam import beam_search
from keras_transformer.decoding.constraints import block_ngrams, forbid, force_prefix
from keras_transformer.decoding.options import DecodingOptions
from keras_transformer.decoding.sampling import greedy, sample
from keras_transformer.decoding.search_loop import limits_and_longest
from keras_transformer.decoding.step import Decoded, Step
from keras_transformer.layers.tensors import Tensor
from keras_transformer.support.special_ids import END, PAD, START

NO_LIMIT = 2**30
PHRASE_BEAMS = 4  # more beams, for the hypotheses that are ahead with their phrases
SEARCH_OPTIONS = (
    *("beam_size", "length_penalty", "n_best", "min_length", "max_length", "length_ratio", "extra_length"),
    *("no_repeat_ngram", "sample", "temperature", "top_k", "top_p", "seed"),
)


class Randomness(NamedTuple):
    """What decides the samples."""

    seed: Tensor
    streams: Tensor | None = None  # [rows]. By default each row's number


def output_limits(
    options: DecodingOptions, source_lengths: Any, room: Any, forced_tokens: Any = 0, xp: Any = ops
) -> Any:
    """The most tokens in each output, with its end token.

    Args:
        room: How many positions the model has left.
        forced_tokens: How many tokens the output's prefix and phrases have.
        xp: The library to compute with, which must have NumPy's names.
    """
    source_lengths = xp.array(source_lengths, dtype="float32")
    if options.max_length:
        limits = xp.zeros_like(source_lengths, dtype="int32") + options.max_length
    else:
        scaled = xp.array(xp.ceil(source_lengths * options.length_ratio), dtype="int32")
        limits = xp.maximum(scaled + options.extra_length, options.min_length + 1) + forced_tokens
    return xp.array(xp.minimum(limits, room), dtype="int32")


def search(
    step: Step,
    state: Any,
    limits: Tensor,
    options: DecodingOptions,
    *,
    count: int = 1,
    start: Tensor | int = START,
    end: int = END,
    pad: int = PAD,
    forbidden: Sequence[int] = (),
    prefix: Tensor | None = None,
    phrases: Tensor | None = None,
    randomness: Randomness | None = None,
    longest: Tensor | None = None,
) -> Decoded:
    """`count` hypotheses for each row, which begin with its `prefix` and hold its `phrases`."""
    limits, longest = limits_and_longest(limits, longest)
    step = forbid(step, forbidden, min_length=options.min_length, end=end)
    if prefix is not None:
        step, state = force_prefix(step, state, prefix, pad=pad)
    if options.no_repeat_ngram:
        rows = ops.shape(limits)[0]
        step, state = block_ngrams(step, state, options.no_repeat_ngram, batch_size=rows, longest=longest)

    common: dict[str, Any] = {"start": start, "end": end, "longest": longest}
    beam_size = max(options.beam_size, count)
    if phrases is None and options.sample:
        seed, streams = Randomness(options.seed) if randomness is None else randomness
        shaping: dict[str, Any] = {"temperature": options.temperature, "top_k": options.top_k, "top_p": options.top_p}
        return sample(step, state, limits, seed=seed, streams=streams, samples=count, **shaping, **common)
    if phrases is None and beam_size == 1:
        return greedy(step, state, limits, **common)
    if phrases is not None:  # only a beam can place them, so they override sampling
        beam_size += PHRASE_BEAMS
    return beam_search(
        step,
        state,
        limits,
        beam_size=beam_size,
        n_best=count,
        length_penalty=options.length_penalty,
        phrases=phrases,
        **common,
    )
