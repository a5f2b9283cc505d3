"""The graph from recordings to timed text, which Python and the SavedModel share.

A recording is cut into windows at its pauses. So each word is in one window, and windows can go in batches. One whose
text a check objects to is cut in two, and heard again.
"""

from typing import Any, NamedTuple

import tensorflow as tf

from keras_transformer.decoding.step import loop
from keras_transformer.speech import RATE, checks
from keras_transformer.speech.decoding import Windows, decode
from keras_transformer.speech.pauses import TICK, levels, measure, quietest, spectrum_of
from keras_transformer.speech.timestamps import runs_of_text
from keras_transformer.storage.speech_setup import SpeechSetup
from keras_transformer.storage.translator_folder import Stored

BATCH_SECONDS, BATCH_ROWS = 180, 32  # a batch's memory grows with its seconds
MARGIN = 15  # ticks of silence, which a window keeps around its sound
SHORTEST_REST = RATE * 6 // 10  # after a cut. In less, steady noise cannot be told from a word
RETRIES, SHORTEST_RETRY = 2, 2 * RATE


class Parts(NamedTuple):
    """Recordings, or the next stretch of each."""

    samples: tf.Tensor  # of all, end to end
    lengths: tf.Tensor
    goes_on: tf.Tensor  # more of the recording follows
    plain: tf.Tensor  # if one window holds the part, the model hears it as it is, and writes no times
    languages: tf.Tensor  # tokens, or 0 to detect one


class Segments(NamedTuple):
    parts: tf.Tensor
    starts: tf.Tensor  # in samples, from the start of the part
    ends: tf.Tensor
    texts: tf.Tensor
    flags: tf.Tensor  # [segments, flags]
    languages: tf.Tensor
    scores: tf.Tensor  # equal shares of their windows' log-probabilities


class Transcribed(NamedTuple):
    segments: Segments  # in order
    used: tf.Tensor  # the samples of each part that are done. The rest belongs before the recording's next part
    languages: tf.Tensor  # of the parts, or 0 where it is still not known


class Spans(NamedTuple):
    """Windows that wait to be heard."""

    parts: tf.Tensor
    firsts: tf.Tensor  # in `Parts.samples`
    lasts: tf.Tensor


class Studied(NamedTuple):
    spans: Spans
    middles: tf.Tensor  # where each is best cut in two
    audible: tf.Tensor  # [windows, ticks]
    voiced: tf.Tensor


class Work(NamedTuple):
    """All that one batch hands to the next."""

    tries: tf.Tensor  # that the windows of this round have had
    again: Spans  # for the next round
    done: Segments
    languages: tf.Tensor  # of the parts


class SpeechGraph:
    def __init__(self, stored: Stored, engine: Any = None) -> None:
        self.engine = engine  # another runtime for the model
        self.model, self.tokenizer, self.options = stored.model, stored.tokenizer, stored.options
        self.setup = SpeechSetup(**stored.speech or {})
        self.longest = self.setup.windows[-1] * RATE

    def __call__(self, parts: Parts) -> Transcribed:
        offsets, numbers = tf.cumsum(parts.lengths, exclusive=True), tf.zeros([0], tf.int32)
        parts = parts._replace(plain=parts.plain & (parts.lengths <= self.longest) & ~parts.goes_on)
        no_spans, no_flags = Spans(numbers, numbers, numbers), tf.zeros([0, len(checks.FLAGS)], tf.bool)

        def hear_batch(state: tuple[Studied, Work]) -> tuple[Studied, Work]:
            waiting, work = state
            sizes = self._window_seconds(waiting.spans.lasts - waiting.spans.firsts)
            alike = sizes == sizes[0]
            now = alike & (tf.cumsum(tf.cast(alike, tf.int32)) <= tf.minimum(BATCH_SECONDS // sizes[0], BATCH_ROWS))
            return _rows(waiting, ~now), self._hear(parts, _rows(waiting, now), sizes[0], work)

        def hear_round(work: Work) -> Work:
            first = self._studied(parts, work.again, work.tries), work._replace(again=no_spans)
            _, work = loop(lambda state: tf.size(state[0].middles) > 0, hear_batch, first)
            return work._replace(tries=work.tries + 1)

        spans, used = self._cut(parts, offsets, no_spans)
        none = Segments(numbers, numbers, numbers, tf.zeros([0], tf.string), no_flags, numbers, tf.zeros([0]))
        work = loop(lambda work: tf.size(work.again.parts) > 0, hear_round, Work(0, spans, none, parts.languages))
        order = tf.argsort(work.done.starts, stable=True)
        done = Segments(*(tf.gather(column, order) for column in work.done))
        offset = tf.gather(offsets, done.parts)
        done = done._replace(starts=done.starts - offset, ends=done.ends - offset)
        return Transcribed(done, used - offsets, work.languages)

    def _window_seconds(self, lengths: tf.Tensor) -> tf.Tensor:
        windows = tf.constant(self.setup.windows)
        return tf.gather(windows, tf.searchsorted(windows * RATE, lengths))

    def _cut(self, parts: Parts, offsets: tf.Tensor, none: Spans) -> tuple[Spans, tf.Tensor]:
        """The windows, and where those of each part end."""
        ends, left_over = offsets + parts.lengths, tf.where(parts.goes_on, self.longest, 0)

        def cut_one(state: tuple[Spans, tf.Tensor]) -> tuple[Spans, tf.Tensor]:
            spans, used = state
            part = tf.cast(tf.where(ends - used > left_over)[0], tf.int32)  # [1]
            first, end = used[part[0]], ends[part[0]]

            def at_a_pause() -> tf.Tensor:
                level = levels(spectrum_of(parts.samples[first : first + self.longest]))
                half, latest = tf.size(level) // 2, (end - first - SHORTEST_REST) // TICK
                return first + quietest(level, half, tf.clip_by_value(latest, half + 1, tf.size(level)))

            last = tf.cond(end - first > self.longest, at_a_pause, lambda: end)[None]
            return _joined(spans, Spans(part, first[None], last)), tf.tensor_scatter_nd_update(used, part[None], last)

        return loop(lambda state: tf.reduce_any(ends - state[1] > left_over), cut_one, (none, offsets))

    def _studied(self, parts: Parts, spans: Spans, tries: tf.Tensor) -> Studied:
        """Windows lose the silence at their edges, where the model would make text up. Silent ones are left out."""
        most = self.longest // TICK

        def study(span: Spans) -> Studied:
            level, audible, voiced = measure(parts.samples[span.firsts : span.lasts])
            whole = (parts.plain[span.parts] & (tries == 0)) | (not self.options.check)
            ticks, size = tf.cast(tf.where(audible | whole), tf.int32), tf.size(level)
            first = tf.maximum(tf.minimum(tf.reduce_min(ticks), size - 1) - MARGIN, 0)
            last = tf.minimum(tf.maximum(tf.reduce_max(ticks), first) + MARGIN, size)
            fifth = (last - first) // 5
            end = tf.where(last < size, span.firsts + last * TICK, span.lasts)
            return Studied(
                Spans(span.parts, span.firsts + first * TICK, end),
                span.firsts + quietest(level, first + fifth, last - fifth),
                *(tf.pad(each[first:last], [[0, most - last + first]]) for each in (audible, voiced)),
            )

        number, marks = tf.TensorSpec([], tf.int32), tf.TensorSpec([most], tf.bool)
        specs = Studied(Spans(number, number, number), number, marks, marks)
        studied = tf.map_fn(study, spans, fn_output_signature=specs, parallel_iterations=1)
        return _rows(studied, tf.reduce_any(studied.audible, axis=1)) if self.options.check else studied

    def _hear(self, parts: Parts, batch: Studied, seconds: tf.Tensor, work: Work) -> Work:
        spans, no_timestamps = batch.spans, self.setup.no_timestamps or self.tokenizer.vocab_size
        lengths = spans.lasts - spans.firsts
        windows = Windows(
            lambda row: parts.samples[spans.firsts[row] : spans.lasts[row]],
            *(lengths, seconds, spans.parts),
            *(tf.gather(column, spans.parts) for column in (work.languages, ~parts.plain)),
        )
        heard = decode(self.model, self.setup, self.options, windows, self.engine)
        runs = runs_of_text(heard.decoded.ids, -(-lengths // TICK), no_timestamps)

        again, flags = tf.zeros_like(lengths, tf.bool), tf.zeros([tf.size(lengths), len(checks.FLAGS)], tf.bool)
        if self.options.check:
            texts, flags = checks.judged(self.tokenizer, batch.audible, batch.voiced, heard, runs)
            runs = runs.within(batch.audible)
            again = tf.reduce_any(flags[:, :-1], axis=1) & (work.tries < RETRIES) & (lengths >= SHORTEST_RETRY)
        else:
            texts = self.tokenizer.detokenize(runs.ids)
        shares = tf.math.divide_no_nan(
            heard.decoded.scores, tf.math.bincount(runs.rows, minlength=tf.size(lengths), dtype=tf.float32)
        )
        of_rows = spans, flags, heard.languages, shares, again
        span, *marks, dropped = tf.nest.map_structure(lambda column: tf.gather(column, runs.rows), of_rows)
        starts = tf.minimum(span.firsts + runs.starts * TICK, span.lasts - 1)
        segments = Segments(span.parts, starts, tf.minimum(span.firsts + runs.ends * TICK, span.lasts), texts, *marks)

        halves = (_rows(spans._replace(**{edge: batch.middles}), again) for edge in ("lasts", "firsts"))
        settled = tf.where(heard.settled, heard.languages, 0)
        languages = tf.tensor_scatter_nd_max(work.languages, spans.parts[:, None], settled)
        done = _joined(work.done, _rows(segments, (texts != "") & ~dropped))
        return Work(work.tries, _joined(work.again, *halves), done, languages)


def _rows(table: Any, kept: tf.Tensor) -> Any:
    rows = tf.where(kept)[:, 0]
    return tf.nest.map_structure(lambda column: tf.gather(column, rows), table)


def _joined(*tables: Any) -> Any:
    return tf.nest.map_structure(lambda *columns: tf.concat(columns, 0), *tables)
