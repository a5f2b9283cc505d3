"""The graph from recordings to timed text, which Python and the SavedModel share.

It cuts the recordings into windows, decodes those in batches, and checks their texts. A window that a check objects
to is cut in two, and transcribed again in the next round.
"""

from typing import Any, NamedTuple

import tensorflow as tf

from keras_transformer.speech import RATE
from keras_transformer.speech.checks import FLAGS, Verdict, check_windows
from keras_transformer.speech.decoding import WindowBatch, WindowDecoder
from keras_transformer.speech.pauses import TICK, TWO_SYLLABLES
from keras_transformer.speech.search import WindowResult
from keras_transformer.speech.timestamps import Runs, runs_of_text
from keras_transformer.speech.windows import (
    MeasuredWindows,
    Parts,
    Spans,
    concatenated,
    cut,
    measured,
    rows_at,
    rows_where,
)
from keras_transformer.storage.speech_setup import SpeechSetup
from keras_transformer.storage.translator_folder import Stored
from keras_transformer.support.tensors import loop

BATCH_SECONDS, BATCH_ROWS = 180, 32  # a batch's memory grows with its seconds
RETRIES, SHORTEST_RETRY = 2, 2 * RATE


class Segments(NamedTuple):
    parts: tf.Tensor
    starts: tf.Tensor  # in samples
    ends: tf.Tensor
    texts: tf.Tensor  # "" only for a window that has flags and no text
    flags: tf.Tensor  # [segments, flags]
    languages: tf.Tensor  # tokens, or 0 where there is no text
    scores: tf.Tensor  # equal shares of their windows' log-probabilities

    @classmethod
    def none(cls) -> "Segments":
        numbers, flags = tf.zeros([0], tf.int32), tf.zeros([0, len(FLAGS)], tf.bool)
        return cls(numbers, numbers, numbers, tf.zeros([0], tf.string), flags, numbers, tf.zeros([0]))


class Transcribed(NamedTuple):
    segments: Segments  # in order, each timed from the start of its part
    used: tf.Tensor  # the samples of each part that are done. The rest belongs before the recording's next part


class RoundState(NamedTuple):
    """What one batch hands to the next."""

    number: tf.Tensor  # of the round, from 0
    next_round: Spans
    done: Segments  # timed in `Parts.samples`


class SpeechGraph:
    def __init__(self, stored: Stored, engine: Any = None) -> None:
        self.model, self.tokenizer, self.options = stored.model, stored.tokenizer, stored.options
        self.setup = SpeechSetup(**stored.speech or {})
        self.decode = WindowDecoder(self.model, self.setup, self.options, engine)
        self.longest = self.setup.windows[-1] * RATE

    def __call__(self, parts: Parts) -> Transcribed:
        spans, used = cut(parts, self.longest, self.options.check)
        state = loop(
            lambda state: tf.size(state.next_round.parts) > 0,
            lambda state: self._round(parts, state),
            RoundState(0, spans, Segments.none()),
        )
        segments = _in_order(state.done)
        offsets = tf.gather(parts.offsets, segments.parts)
        return Transcribed(segments._replace(starts=segments.starts - offsets, ends=segments.ends - offsets), used)

    def _round(self, parts: Parts, state: RoundState) -> RoundState:
        """Transcribe the windows that wait, in batches of those that are filled up to the same length."""

        def next_batch(carried: tuple[MeasuredWindows, RoundState]) -> tuple[MeasuredWindows, RoundState]:
            waiting, state = carried
            seconds = self._window_seconds(waiting.spans.lengths)
            alike = seconds == seconds[0]
            most_rows = tf.minimum(BATCH_SECONDS // seconds[0], BATCH_ROWS)
            in_batch = alike & (tf.cumsum(tf.cast(alike, tf.int32)) <= most_rows)
            state = self._transcribe(parts, rows_where(waiting, in_batch), seconds[0], state)
            return rows_where(waiting, ~in_batch), state

        windows = measured(parts, _in_order(state.next_round), self.longest, self.options.check)
        first = windows, state._replace(next_round=Spans.none())
        _, state = loop(lambda carried: tf.size(carried[0].middles) > 0, next_batch, first)
        return state._replace(number=state.number + 1)

    def _window_seconds(self, lengths: tf.Tensor) -> tf.Tensor:
        windows = tf.constant(self.setup.windows)
        return tf.gather(windows, tf.searchsorted(windows * RATE, lengths))

    def _transcribe(self, parts: Parts, windows: MeasuredWindows, seconds: tf.Tensor, state: RoundState) -> RoundState:
        spans = windows.spans
        result = self.decode(_batch(parts, windows, seconds, state.done))
        ticks = (spans.lengths + TICK - 1) // TICK
        runs = runs_of_text(result.decoded.ids, ticks, self.setup.no_timestamps or self.tokenizer.vocab_size)
        if self.options.check:
            verdict = check_windows(self.tokenizer, windows, result, runs)
            runs = runs.within(windows.audible)
        else:
            verdict = Verdict.of_no_checks(self.tokenizer.detokenize(runs.ids), rows=tf.size(ticks))

        retried = verdict.worth_a_retry & (state.number < RETRIES) & (spans.lengths >= SHORTEST_RETRY)
        first_halves = rows_where(spans._replace(ends=windows.middles), retried)
        second_halves = rows_where(spans._replace(starts=windows.middles), retried)
        return state._replace(
            next_round=concatenated(state.next_round, first_halves, second_halves),
            done=concatenated(state.done, _segments(spans, result, runs, verdict, ~retried)),
        )


def _batch(parts: Parts, windows: MeasuredWindows, seconds: tf.Tensor, done: Segments) -> WindowBatch:
    spans = windows.spans

    def samples(row: tf.Tensor) -> tf.Tensor:
        recorded = parts.samples[spans.starts[row] : spans.ends[row]]
        return recorded * tf.gather(windows.gains[row], tf.range(tf.size(recorded)) // TICK)

    return WindowBatch(
        samples=samples,
        lengths=spans.lengths,
        seconds=seconds,
        timed=windows.timed,
        recordings=spans.parts,
        has_voice=tf.math.count_nonzero(windows.voiced, axis=1) >= TWO_SYLLABLES,
        given_languages=tf.gather(parts.given_languages, spans.parts),
        earlier_languages=_earlier_languages(parts, spans, done),
    )


def _earlier_languages(parts: Parts, spans: Spans, done: Segments) -> tf.Tensor:
    """For each window, the language of the last text before it in its recording, or 0."""
    done = _in_order(done)
    is_earlier = (done.parts == spans.parts[:, None]) & (done.starts < spans.starts[:, None]) & (done.languages > 0)
    places = tf.range(1, tf.size(done.parts) + 1)  # from 1, so that 0 is for none
    last = tf.maximum(tf.reduce_max(tf.where(is_earlier, places, 0), axis=1), 0)
    in_this_part = tf.gather(tf.pad(done.languages, [[1, 0]]), last)
    return tf.where(last > 0, in_this_part, tf.gather(parts.earlier_languages, spans.parts))


def _segments(spans: Spans, result: WindowResult, runs: Runs, verdict: Verdict, is_final: tf.Tensor) -> Segments:
    """A segment for each run of text, and one for each window that has a flag and no text to carry it."""
    has_text = verdict.texts != ""
    counts = tf.math.unsorted_segment_sum(tf.cast(has_text, tf.float32), runs.rows, tf.size(is_final))
    scores = tf.math.divide_no_nan(result.decoded.scores, counts)
    blanks = Segments(*spans, tf.zeros_like(scores, tf.string), verdict.flags, tf.zeros_like(spans.parts), scores)
    only_flags = is_final & (counts == 0) & tf.reduce_any(verdict.flags, axis=1)

    windows = rows_at(blanks._replace(languages=result.languages), runs.rows)  # that of each run
    texts = windows._replace(
        starts=tf.minimum(windows.starts + runs.starts * TICK, windows.ends - 1),
        ends=tf.minimum(windows.starts + runs.ends * TICK, windows.ends),
        texts=verdict.texts,
    )
    return concatenated(rows_where(texts, has_text & tf.gather(is_final, runs.rows)), rows_where(blanks, only_flags))


def _in_order(table: Any) -> Any:
    return rows_at(table, tf.argsort(table.starts, stable=True))
