"""Cutting recordings into windows at their pauses. So each word is in one window, and windows can go in batches."""

from typing import Any, NamedTuple

import tensorflow as tf

from keras_transformer.speech import RATE
from keras_transformer.speech.pauses import LONG_PAUSE, MARGIN, TICK, edge_of_long_pause, gains, measure, quietest
from keras_transformer.support.tensors import loop

SHORTEST_REST = RATE * 6 // 10  # after a cut. In less, steady noise cannot be told from a word


class Parts(NamedTuple):
    """Recordings, or the next few minutes of each."""

    samples: tf.Tensor  # of all, end to end
    lengths: tf.Tensor
    goes_on: tf.Tensor  # more of the recording follows
    untimed: tf.Tensor  # if one window holds the part, the model gets it as it is, and writes no times
    given_languages: tf.Tensor  # tokens, or 0 to detect each window's
    earlier_languages: tf.Tensor  # of each recording's last segment before this part, or 0

    @classmethod
    def specs(cls) -> "Parts":
        dtypes = tf.float32, tf.int32, tf.bool, tf.bool, tf.int32, tf.int32
        return cls(*(tf.TensorSpec([None], dtype) for dtype in dtypes))

    @property
    def offsets(self) -> tf.Tensor:
        return tf.cumsum(self.lengths, exclusive=True)


class Spans(NamedTuple):
    """Where windows lie."""

    parts: tf.Tensor
    starts: tf.Tensor  # in `Parts.samples`
    ends: tf.Tensor

    @classmethod
    def none(cls) -> "Spans":
        return cls(*[tf.zeros([0], tf.int32)] * 3)

    @property
    def lengths(self) -> tf.Tensor:
        return self.ends - self.starts


class MeasuredWindows(NamedTuple):
    """Windows, with what their samples show. The last four are `[windows, ticks]`, as in pauses.py."""

    spans: Spans
    middles: tf.Tensor  # where each is best cut in two
    timed: tf.Tensor  # whether the model is to write times
    audible: tf.Tensor
    voiced: tf.Tensor
    music: tf.Tensor
    gains: tf.Tensor


def cut(parts: Parts, longest: int, check: bool) -> tuple[Spans, tf.Tensor]:
    """Windows of at most `longest` samples, and how many samples of each part they cover.

    With `check`, a long stretch with no voice gets a window of its own. So no segment lasts through a long silence,
    and music is judged apart from the speech beside it.
    """
    ends = parts.offsets + parts.lengths
    left_over = tf.where(parts.goes_on, longest, 0)  # where to cut that depends on what follows

    def end_of_window(start: tf.Tensor, end: tf.Tensor) -> tf.Tensor:
        sound = measure(parts.samples[start : tf.minimum(start + longest, end)])
        too_long = end - start > longest
        ticks = tf.size(sound.level)
        has_pause, first, last = edge_of_long_pause(sound.voiced)
        at_pause = has_pause & check & (too_long | tf.reduce_any(sound.voiced)) & (first > 0)
        latest = tf.clip_by_value((end - start - SHORTEST_REST) // TICK, ticks // 2 + 1, ticks)
        first, last = tf.where(at_pause, first, ticks // 2), tf.where(at_pause, last, latest)
        return tf.where(at_pause | too_long, start + quietest(sound.level, first, last), end)

    def unfinished(positions: tf.Tensor) -> tf.Tensor:
        return ends - positions > left_over

    def cut_one(state: tuple[Spans, tf.Tensor]) -> tuple[Spans, tf.Tensor]:
        spans, positions = state
        part = tf.cast(tf.where(unfinished(positions))[0, 0], tf.int32)
        start, end = positions[part], ends[part]
        is_short = end - start <= min(longest, LONG_PAUSE * TICK)
        window_end = tf.cond(is_short, lambda: end, lambda: end_of_window(start, end))
        window = Spans(part[None], start[None], window_end[None])
        return concatenated(spans, window), tf.tensor_scatter_nd_update(positions, [[part]], [window_end])

    spans, positions = loop(lambda state: tf.reduce_any(unfinished(state[1])), cut_one, (Spans.none(), parts.offsets))
    return spans, positions - parts.offsets


def measured(parts: Parts, spans: Spans, longest: int, check: bool) -> MeasuredWindows:
    """With `check`, windows lose the silence at their edges, where the model would make text up.

    Those that are all silence are left out.
    """
    most_ticks = longest // TICK

    def measure_one(span: Spans) -> MeasuredWindows:
        sound = measure(parts.samples[span.starts : span.ends])
        ticks = tf.size(sound.level)
        factors = gains(sound) if check else tf.ones([ticks])
        is_whole_part = span.lengths == parts.lengths[span.parts]
        # Only with times can the checks tell whether a quiet speaker was written.
        untimed = parts.untimed[span.parts] & is_whole_part & (tf.reduce_max(factors) == 1)

        kept = tf.cast(tf.where(sound.audible | untimed | (not check)), tf.int32)
        first = tf.maximum(tf.minimum(tf.reduce_min(kept), ticks - 1) - MARGIN, 0)
        last = tf.minimum(tf.maximum(tf.reduce_max(kept), first) + MARGIN, ticks)
        end = tf.where(last < ticks, span.starts + last * TICK, span.ends)
        fifth = (last - first) // 5

        def trimmed(values: tf.Tensor, filler: bool | float = False) -> tf.Tensor:
            return tf.pad(values[first:last], [[0, most_ticks - (last - first)]], constant_values=filler)

        return MeasuredWindows(
            spans=Spans(span.parts, span.starts + first * TICK, end),
            middles=span.starts + quietest(sound.level, first + fifth, last - fifth),
            timed=~untimed,
            audible=trimmed(sound.audible),
            voiced=trimmed(sound.voiced),
            music=trimmed(sound.music),
            gains=trimmed(factors, 1.0),
        )

    number, truth = tf.TensorSpec([], tf.int32), tf.TensorSpec([], tf.bool)
    marks, factors = tf.TensorSpec([most_ticks], tf.bool), tf.TensorSpec([most_ticks])
    specs = MeasuredWindows(Spans(number, number, number), number, truth, marks, marks, marks, factors)
    windows = tf.map_fn(measure_one, spans, fn_output_signature=specs, parallel_iterations=1)
    return rows_where(windows, tf.reduce_any(windows.audible, axis=1)) if check else windows


def rows_at(table: Any, rows: tf.Tensor) -> Any:
    """A table is a nest of tensors that have the same number of rows."""
    return tf.nest.map_structure(lambda column: tf.gather(column, rows), table)


def rows_where(table: Any, kept: tf.Tensor) -> Any:
    return rows_at(table, tf.where(kept)[:, 0])


def concatenated(*tables: Any) -> Any:
    return tf.nest.map_structure(lambda *columns: tf.concat(columns, 0), *tables)
