"""A served request through every stage of the pipeline, a window at a time, so that memory does not grow with it."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from keras_transformer.decoding.step import NO_SCORE
from keras_transformer.translation.handling.checks import FLAGS
from keras_transformer.translation.handling.glossary import Terms
from keras_transformer.translation.handling.postprocessing import Joined
from keras_transformer.translation.handling.strings import Parts
from keras_transformer.translation.pipeline import Pipeline, Request

WINDOW_BYTES = 2**16
ROW_BYTES = 128  # what each text or sentence counts for beside its own bytes, as its hypotheses need room too


def serve(pipeline: Pipeline, texts: tf.Tensor, count: int, terms: Terms) -> tuple[Joined, tf.Tensor, tf.Tensor]:
    """`count` translations of each text, its status, and the characters of it that the model could not read."""
    graph, whole = pipeline.graph, texts
    if graph.options.truncate:
        texts = _first_bytes(texts, graph.options.max_source_bytes)
    shortened = texts != whole
    texts, status = graph.screen(texts)
    slots = [0, count]
    outputs = Joined(
        tf.zeros(slots, tf.string), tf.zeros(slots), tf.zeros(slots, tf.bool), tf.zeros([*slots, len(FLAGS)], tf.bool)
    )
    none = outputs, tf.zeros([0], tf.bool), tf.zeros([0], tf.bool), tf.zeros([0], tf.string)

    def of_texts(rows: tf.Tensor) -> tuple[Joined, tf.Tensor, tf.Tensor, tf.Tensor]:
        parts, apostrophes = pipeline.split(tf.gather(texts, rows), terms)

        def of_sentences(rows: tf.Tensor) -> tuple[Joined, tf.Tensor, tf.Tensor, tf.Tensor]:
            inputs, zero = pipeline.prepare(tf.gather(parts.texts, rows), terms), tf.constant(0, tf.int64)
            request = Request(count, None, tf.fill(tf.shape(rows), zero), zero, check=pipeline.options.check)
            found, fits = pipeline.translate(inputs, request)
            found = pipeline.restore(found, inputs, tf.gather(apostrophes, rows), request)
            cut = tf.zeros_like(fits)
            if graph.options.truncate:
                cut = graph.tokenizer.tokenize(inputs.text).row_lengths() > graph.max_pieces
            return found.outline, fits, cut, pipeline.unspelt(inputs.text)

        each, fits, cut, unspelt = _in_windows(of_sentences, parts.texts, none)
        owners = Parts(parts.texts, parts.rows)
        return pipeline.join(parts, each), owners.sum(~fits) == 0, owners.sum(cut) > 0, owners.join(unspelt)

    joined, fits, cut, unspelt = _in_windows(of_texts, texts, none)
    status = tf.where(fits, status, "too_long")
    ok = (status == "ok")[:, None]
    texts, scores = tf.where(ok, joined.texts, ""), tf.where(ok, joined.scores, NO_SCORE)
    return (
        Joined(texts, scores, joined.finished & ok, joined.flags & ok[:, :, None]),
        tf.where(ok[:, 0] & (cut | shortened), "truncated", status),
        tf.where(ok[:, 0], unspelt, ""),
    )


def _first_bytes(texts: tf.Tensor, count: int) -> tf.Tensor:
    """Up to a whole character. A text that is not UTF-8 stays as it is, to be refused."""
    valid = tf.strings.unicode_transcode(texts, "UTF-8", "UTF-8", errors="replace") == texts
    starts = tf.strings.unicode_transcode(tf.strings.substr(texts, 0, count), "UTF-8", "UTF-8", errors="ignore")
    return tf.where(valid, starts, texts)


def _in_windows(function: Callable[[tf.Tensor], Any], texts: tf.Tensor, none: Any) -> Any:
    """`function(rows)` for all the texts. Those of similar length share a window. `none` is its result for no rows."""
    lengths = tf.strings.length(texts)
    order = tf.argsort(lengths, stable=True)
    windows = tf.cumsum(tf.cast(tf.gather(lengths, order), tf.int64) + ROW_BYTES, exclusive=True) // WINDOW_BYTES
    shapes = tf.nest.map_structure(lambda field: tf.TensorShape([None, *field.shape[1:]]), none)

    def add_window(first: tf.Tensor, done: Any) -> tuple[tf.Tensor, Any]:
        last = tf.searchsorted(windows, windows[first][None], side="right")[0]
        found = tf.nest.map_structure(tf.ensure_shape, function(order[first:last]), shapes)
        return last, tf.nest.map_structure(lambda *both: tf.concat(both, 0), done, found)

    more, invariants = (lambda first, _: first < tf.size(texts)), (tf.TensorShape([]), shapes)
    done = tf.while_loop(more, add_window, (0, none), invariants, parallel_iterations=1)[1]
    return tf.nest.map_structure(lambda field: tf.gather(field, tf.math.invert_permutation(order)), done)
