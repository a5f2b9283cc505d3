"""How decoding options become a search. `model.generate` and every translator go through here."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from keras_transformer import decoding
from keras_transformer.decoding.options import DecodingOptions
from keras_transformer.decoding.step import Decoded, Step, Written, loop, run_step
from keras_transformer.support.special_ids import END, PAD, START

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
    in_one_pass: bool = False,
) -> Decoded:
    """`count` hypotheses for each row, which begin with its `prefix` and hold its `phrases`.

    To sample, `randomness` is a seed and a stream number for each row. By default, `options.seed` and the row.
    `in_one_pass` says that `step` takes several tokens for each row, so that a prefix need not be stepped through.
    """
    fed = written = None
    if in_one_pass and prefix is not None and phrases is None:
        fed, start, written, state = _read_prefix(step, state, start, prefix, limits, [PAD, END, *forbidden])
    step = decoding.forbid(step, forbidden, min_length=options.min_length)
    if prefix is not None:
        step, state = decoding.force_prefix(step, state, prefix)
    if options.no_repeat_ngram:
        step, state = decoding.block_ngrams(step, state, options.no_repeat_ngram, batch_size=tf.size(limits), fed=fed)

    width = max(options.beam_size, count)
    begin: dict[str, Any] = {"start": start, "written": written}
    beam: dict[str, Any] = {"n_best": count, "length_penalty": options.length_penalty, **begin}
    if phrases is not None:
        return decoding.beam_search(step, state, limits, beam_size=width + PHRASE_BEAMS, phrases=phrases, **beam)
    if options.sample:
        shape: dict[str, Any] = {name: getattr(options, name) for name in ("temperature", "top_k", "top_p")}
        seed, streams = randomness or (options.seed, None)
        return decoding.sample(step, state, limits, seed=seed, samples=count, streams=streams, **begin, **shape)
    if width == 1:
        return decoding.greedy(step, state, limits, **begin)
    return decoding.beam_search(step, state, limits, beam_size=width, **beam)


def _read_prefix(
    step: Step, state: Any, start: Any, prefix: tf.Tensor, limits: tf.Tensor, stops: list[int]
) -> tuple[tf.Tensor, tf.Tensor, Written, Any]:
    """Reads as many tokens as every row's prefix has. Gives those fed, the next to feed, the scores and the state."""
    rows = tf.size(limits)
    ordinary = tf.cumsum(tf.reduce_sum(tf.cast(prefix[:, :, None] == stops, tf.int32), axis=2), axis=1) == 0
    length = tf.reduce_min(tf.minimum(tf.math.count_nonzero(ordinary, axis=1, dtype=tf.int32), limits - 1))
    length = tf.clip_by_value(length, 0, tf.shape(prefix)[1])
    tokens = tf.concat([tf.broadcast_to(start, [rows])[:, None], prefix[:, :length]], axis=1)

    def read(unread: tuple[tf.Tensor, Any]) -> tuple[tf.Tensor, Any]:
        scores, state = run_step(step, tokens[:, :-1], tf.constant(0), unread[1])
        logits = tf.gather(scores.logits, tf.reshape(tokens[:, 1:], [-1]), batch_dims=1)
        return tf.reshape(logits - scores.log_total[:, 0], [rows, length]), state

    # Once, or not at all if some row has no prefix.
    log_probs, state = loop(lambda done: tf.shape(done[0])[1] < length, read, (tf.zeros([rows, 0]), state))
    return tokens[:, :-1], tokens[:, -1], Written(tokens[:, 1:], log_probs), state
