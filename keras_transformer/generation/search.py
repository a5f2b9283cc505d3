"""How decoding options become a search. `model.generate` and every translator go through here."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from keras_transformer import decoding
from keras_transformer.decoding.step import Decoded, Step
from keras_transformer.decoding_options import DecodingOptions
from keras_transformer.special_ids import PAD, START

PHRASE_BEAMS = 4  # more beams, for the hypotheses that are ahead with their phrases
SEARCH_OPTIONS = (
    *("beam_size", "length_penalty", "n_best", "min_length", "max_length", "length_ratio", "extra_length"),
    *("no_repeat_ngram", "sample", "temperature", "top_k", "top_p", "seed"),
)


def output_limits(options: DecodingOptions, source_lengths: Any, room: Any, given: Any = 0) -> tf.Tensor:
    """The most tokens in each output, with its end token. `given` counts those of its prefix and phrases."""
    if options.max_length:
        return tf.fill(tf.shape(source_lengths), tf.minimum(options.max_length, room))
    scaled = tf.cast(tf.math.ceil(tf.cast(source_lengths, tf.float32) * options.length_ratio), tf.int32)
    return tf.minimum(tf.maximum(scaled + options.extra_length, options.min_length + 1) + given, room)


def search(
    step: Step,
    state: Any,
    limits: tf.Tensor,
    options: DecodingOptions,
    *,
    count: int = 1,
    start: tf.Tensor | int = START,
    forbidden: Sequence[int] = (PAD, START),
    prefix: tf.Tensor | None = None,
    phrases: tf.Tensor | None = None,
    randomness: Any = None,
) -> Decoded:
    """`count` hypotheses for each row, which begin with its `prefix` and hold its `phrases`.

    To sample, `randomness` is a seed and a stream number for each row. By default, `options.seed` and the row.
    """
    step = decoding.forbid(step, forbidden, min_length=options.min_length)
    if prefix is not None:
        step, state = decoding.force_prefix(step, state, prefix)
    if options.no_repeat_ngram:
        step, state = decoding.block_ngrams(step, state, options.no_repeat_ngram, batch_size=tf.size(limits))

    width = max(options.beam_size, count)
    beam: dict[str, Any] = {"n_best": count, "length_penalty": options.length_penalty, "start": start}
    if phrases is not None:
        return decoding.beam_search(step, state, limits, beam_size=width + PHRASE_BEAMS, phrases=phrases, **beam)
    if options.sample:
        shape: dict[str, Any] = {name: getattr(options, name) for name in ("temperature", "top_k", "top_p")}
        seed, streams = randomness or (options.seed, None)
        return decoding.sample(step, state, limits, seed=seed, samples=count, streams=streams, start=start, **shape)
    if width == 1:
        return decoding.greedy(step, state, limits, start=start)
    return decoding.beam_search(step, state, limits, beam_size=width, **beam)
