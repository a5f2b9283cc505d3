"""A served request through every stage of the pipeline, a window at a time, so that memory does not grow with it."""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from keras_transformer.decoding.step import NO_SCORE
from keras_transformer.translation.handling import checks
from keras_transformer.translation.handling.glossary import Terms
from keras_transformer.translation.handling.postprocessing import Outputs
from keras_transformer.translation.handling.strings import Parts
from keras_transformer.translation.pipeline import Pipeline, Request

WINDOW_BYTES = 2**16
ROW_BYTES = 128  # what each text or sentence counts for beside its own bytes, as its hypotheses need room too


class _Results(NamedTuple):
    """For texts, or for sentences."""

    outputs: Outputs
    fits: tf.Tensor  # [rows]: whether it was short enough
    unspelt: tf.Tensor  # [rows]: the characters that the model could not read


def serve(pipeline: Pipeline, texts: tf.Tensor, count: int, terms: Terms) -> tuple[Outputs, tf.Tensor, tf.Tensor]:
    """`count` translations of each text, its status, and the characters of it that the model could not read."""
    options = pipeline.options
    read = _first_bytes(texts, options.max_source_bytes) if options.truncate else texts
    lost_bytes = read != texts
    read, status = pipeline.graph.screen(read)

    def of_window(rows: tf.Tensor) -> _Results:
        return _translate_texts(pipeline, tf.gather(read, rows), count, terms)

    outputs, fits, unspelt = _in_windows(of_window, read, count)
    status = tf.where(fits, status, "too_long")
    ok = status == "ok"
    flags = checks.with_flag(outputs.flags, "truncated", lost_bytes) & ok[:, None, None]
    outputs = Outputs(
        tf.where(ok[:, None], outputs.texts, ""),
        tf.where(ok[:, None], outputs.scores, NO_SCORE),
        outputs.finished & ok[:, None],
        flags & (outputs.scores > NO_SCORE)[:, :, None],
    )
    status = tf.where(checks.has_any(flags[:, 0], "truncated"), "truncated", status)
    return outputs, status, tf.where(ok, unspelt, "")


def _translate_texts(pipeline: Pipeline, texts: tf.Tensor, count: int, terms: Terms) -> _Results:
    parts, apostrophes, is_fragment = pipeline.split(texts, terms)

    def of_window(rows: tf.Tensor) -> _Results:
        inputs = pipeline.prepare(tf.gather(parts.texts, rows), terms)
        zero = tf.constant(0, tf.int64)  # a served model never samples
        request = Request(count, None, streams=tf.fill(tf.shape(rows), zero), seed=zero, check=pipeline.options.check)
        found, fits = pipeline.translate(inputs, request)
        found = pipeline.restore(found, inputs, tf.gather(apostrophes, rows), tf.gather(is_fragment, rows), request)
        return _Results(found.outputs, fits, pipeline.unspelt(inputs.text))

    each = _in_windows(of_window, parts.texts, count)
    by_text = Parts(parts.texts, parts.rows)
    return _Results(pipeline.join(parts, each.outputs), by_text.sum(~each.fits) == 0, by_text.join(each.unspelt))


def _first_bytes(texts: tf.Tensor, count: int) -> tf.Tensor:
    """Up to a whole character. A text that is not UTF-8 stays as it is, to be refused."""
    valid = tf.strings.unicode_transcode(texts, "UTF-8", "UTF-8", errors="replace") == texts
    starts = tf.strings.unicode_transcode(tf.strings.substr(texts, 0, count), "UTF-8", "UTF-8", errors="ignore")
    return tf.where(valid, starts, texts)


def _in_windows(function: Callable[[tf.Tensor], _Results], texts: tf.Tensor, count: int) -> _Results:
    """`function(rows)` for all the texts. Those of similar length share a window."""
    lengths = tf.strings.length(texts)
    order = tf.argsort(lengths, stable=True)
    sizes = tf.cast(tf.gather(lengths, order), tf.int64) + ROW_BYTES
    windows = tf.cumsum(sizes, exclusive=True) // WINDOW_BYTES
    empty = _no_results(count)
    shapes = tf.nest.map_structure(lambda field: tf.TensorShape([None, *field.shape[1:]]), empty)

    def add_window(first: tf.Tensor, done: _Results) -> tuple[tf.Tensor, _Results]:
        end = tf.searchsorted(windows, windows[first][None], side="right")[0]
        new = tf.nest.map_structure(tf.ensure_shape, function(order[first:end]), shapes)
        return end, tf.nest.map_structure(lambda *both: tf.concat(both, 0), done, new)

    _, done = tf.while_loop(
        lambda first, _: first < tf.size(texts),
        add_window,
        (0, empty),
        shape_invariants=(tf.TensorShape([]), shapes),
        parallel_iterations=1,
    )
    original_order = tf.math.invert_permutation(order)
    return tf.nest.map_structure(lambda field: tf.gather(field, original_order), done)


def _no_results(count: int) -> _Results:
    slots = [0, count]
    flags = tf.zeros([*slots, len(checks.FLAGS)], tf.bool)
    outputs = Outputs(tf.zeros(slots, tf.string), tf.zeros(slots), tf.zeros(slots, tf.bool), flags)
    return _Results(outputs, tf.zeros([0], tf.bool), tf.zeros([0], tf.string))
