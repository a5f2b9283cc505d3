"""The graph from recordings to timed text, which Python and the SavedModel share.

A recording is cut into windows at its pauses. So each word is in one window, and windows can go in batches. One whose
text a check objects to is cut in two, and heard again.
"""

from typing import Any, NamedTuple

import tensorflow as tf

from keras_transformer.decoding.step import loop
from keras_transformer.generation.fused_step import Prepared
from keras_transformer.special_ids import PAD
from keras_transformer.speech import RATE, checks
from keras_transformer.speech.decoding import Windows, decode
from keras_transformer.speech.pauses import TICK, TICKS_A_SECOND, Sound, measure, quietest
from keras_transformer.speech.timestamps import runs_of_text
from keras_transformer.storage.speech_setup import SpeechSetup
from keras_transformer.storage.translator_folder import Stored

BATCH_SECONDS, BATCH_ROWS = 180, 32  # a batch's memory grows with its seconds
MARGIN = RATE // 4  # of silence, which a window keeps around its sound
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
    scores: tf.Tensor  # the log-probability of each one's window


class Transcribed(NamedTuple):
    segments: Segments  # in order
    used: tf.Tensor  # the samples of each part that are done. The rest belongs before the recording's next part
    languages: tf.Tensor  # of the parts, or 0 where it is still not known


class Spans(NamedTuple):
    """Windows that wait to be heard."""

    parts: tf.Tensor
    firsts: tf.Tensor  # in `Parts.samples`
    lasts: tf.Tensor
    tries: tf.Tensor


class SpeechGraph:
    def __init__(self, stored: Stored, prepared: Prepared) -> None:
        self.model, self.tokenizer, self.options = stored.model, stored.tokenizer, stored.options
        self.setup, self.prepared = SpeechSetup(**stored.speech or {}), prepared
        self.longest = self.setup.windows[-1] * RATE

    def __call__(self, parts: Parts) -> Transcribed:
        offsets = tf.cumsum(parts.lengths, exclusive=True)
        parts = parts._replace(plain=parts.plain & (parts.lengths <= self.longest) & ~parts.goes_on)
        waiting, used = self._cut(parts, offsets)

        def hear_some(state: tuple[Spans, Segments, tf.Tensor]) -> Any:
            waiting, done, languages = state
            sizes = tf.gather(self.setup.windows, self._window_of(waiting.lasts - waiting.firsts))
            alike = sizes == sizes[0]
            now = alike & (tf.cumsum(tf.cast(alike, tf.int32)) <= tf.minimum(BATCH_SECONDS // sizes[0], BATCH_ROWS))
            segments, again, languages = self._hear(parts._replace(languages=languages), _rows(waiting, now), sizes[0])
            return _joined(_rows(waiting, ~now), self._trimmed(parts, again)), _joined(done, segments), languages

        numbers, no_flags = tf.zeros([0], tf.int32), tf.zeros([0, len(checks.FLAGS)], tf.bool)
        none = Segments(numbers, numbers, numbers, tf.zeros([0], tf.string), no_flags, numbers, tf.zeros([0]))
        first = self._trimmed(parts, waiting), none, parts.languages
        _, done, languages = loop(lambda state: tf.size(state[0].parts) > 0, hear_some, first)
        order, offset = tf.argsort(done.starts, stable=True), tf.gather(offsets, done.parts)
        done = done._replace(starts=done.starts - offset, ends=done.ends - offset)
        return Transcribed(Segments(*(tf.gather(column, order) for column in done)), used - offsets, languages)

    def _window_of(self, lengths: tf.Tensor) -> tf.Tensor:
        return tf.searchsorted([seconds * RATE for seconds in self.setup.windows], lengths)

    def _cut(self, parts: Parts, offsets: tf.Tensor) -> tuple[Spans, tf.Tensor]:
        """The windows, and where those of each part end."""
        ends = offsets + parts.lengths
        left_over = tf.where(parts.goes_on, self.longest, 0)

        def cut_one(state: tuple[Spans, tf.Tensor]) -> Any:
            spans, used = state
            part = tf.cast(tf.where(ends - used > left_over)[0], tf.int32)  # [1]
            first, end = used[part[0]], ends[part[0]]

            def at_a_pause() -> tf.Tensor:
                level = measure(parts.samples[first : first + self.longest]).level
                return first + quietest(level, tf.size(level) // 2, tf.size(level))

            last = tf.cond(end - first > self.longest, at_a_pause, lambda: end)[None]
            span = Spans(part, first[None], last, tf.zeros_like(part))
            return _joined(spans, span), tf.tensor_scatter_nd_update(used, part[None], last)

        none = Spans(*[tf.zeros([0], tf.int32)] * 4)
        return loop(lambda state: tf.reduce_any(ends - state[1] > left_over), cut_one, (none, offsets))

    def _trimmed(self, parts: Parts, spans: Spans) -> Spans:
        """Without the silence at their edges, where the model would make text up, and without the silent ones."""
        if not self.options.check:
            return spans

        def edges(span: Spans) -> tf.Tensor:
            ticks = tf.cast(tf.where(measure(parts.samples[span.firsts : span.lasts]).audible), tf.int32)
            return tf.stack([tf.reduce_min(ticks), tf.reduce_max(ticks)])  # with none, the first is the greater

        first, last = tf.unstack(_each(edges, spans, tf.TensorSpec([2], tf.int32)), 2, axis=1)
        plain = tf.gather(parts.plain, spans.parts) & (spans.tries == 0)
        firsts = tf.where(plain, spans.firsts, spans.firsts + tf.maximum(first * TICK - MARGIN, 0))
        lasts = tf.where(plain, spans.lasts, tf.minimum(spans.firsts + last * TICK + MARGIN, spans.lasts))
        return _rows(spans._replace(firsts=firsts, lasts=lasts), first <= last)

    def _hear(self, parts: Parts, spans: Spans, seconds: tf.Tensor) -> tuple[Segments, Spans, tf.Tensor]:
        """The segments that are final, the halves to hear again, and the parts' languages."""
        lengths, no_timestamps = spans.lasts - spans.firsts, self.setup.no_timestamps or self.tokenizer.vocab_size
        windows = Windows(
            lambda row: parts.samples[spans.firsts[row] : spans.lasts[row]],
            *(lengths, seconds, spans.parts),
            *(tf.gather(column, spans.parts) for column in (parts.languages, ~parts.plain)),
        )
        heard = decode(self.model, self.prepared, self.setup, self.options, windows)
        ids, ticks = heard.decoded.ids, -(-lengths // TICK)
        runs = runs_of_text(ids, ticks, no_timestamps)
        texts = self.tokenizer.detokenize(runs.ids)

        sound, middles = self._measured(parts, spans, seconds)
        flags, kept = checks.judge(sound, heard.no_speech, heard.decoded, runs, texts)
        if self.options.check:
            again = tf.reduce_any(flags[:, :-1], axis=1) & (spans.tries < RETRIES) & (lengths >= SHORTEST_RETRY)
            texts = tf.where(tf.gather(heard.decoded.finished, runs.rows), texts, self._without_loops(runs.ids))
        else:
            again, flags, kept = tf.zeros_like(lengths, tf.bool), tf.zeros_like(flags), tf.ones_like(kept)
        firsts, lasts = tf.gather(spans.firsts, runs.rows), tf.gather(spans.lasts, runs.rows)
        starts, ends = (
            tf.minimum(firsts + each * TICK, lasts - end) for each, end in ((runs.starts, 1), (runs.ends, 0))
        )
        segments = Segments(
            *(tf.gather(spans.parts, runs.rows), starts, ends, texts),
            *(tf.gather(column, runs.rows) for column in (flags, heard.languages, heard.decoded.scores)),
        )
        spans = spans._replace(tries=spans.tries + 1)
        halves = _joined(_rows(spans._replace(lasts=middles), again), _rows(spans._replace(firsts=middles), again))
        found = tf.math.unsorted_segment_max(
            tf.where(heard.settled, heard.languages, PAD), spans.parts, tf.size(parts.languages)
        )
        final = kept & (texts != "") & ~tf.gather(again, runs.rows)
        return _rows(segments, final), halves, tf.maximum(parts.languages, found)

    def _measured(self, parts: Parts, spans: Spans, seconds: tf.Tensor) -> tuple[Sound, tf.Tensor]:
        """Each window's sound, padded, and the best place to cut it in two."""

        def measured(span: Spans) -> tuple[Sound, tf.Tensor]:
            sound = measure(parts.samples[span.firsts : span.lasts])
            ticks = tf.size(sound.level)
            middle = span.firsts + quietest(sound.level, ticks // 5, ticks - ticks // 5)
            return Sound(*(tf.pad(each, [[0, seconds * TICKS_A_SECOND - ticks]]) for each in sound)), middle

        specs = Sound(*(tf.TensorSpec([None], dtype) for dtype in (tf.float32, tf.bool, tf.bool)))
        return _each(measured, spans, (specs, tf.TensorSpec([], tf.int32)))

    def _without_loops(self, runs: tf.RaggedTensor) -> tf.Tensor:
        ids = runs.to_tensor()
        return self.tokenizer.detokenize(tf.where(checks.repeats(ids), PAD, ids))


def _each(function: Any, spans: Spans, specs: Any) -> Any:
    return tf.map_fn(function, spans, fn_output_signature=specs, parallel_iterations=1)


def _rows(table: Any, kept: tf.Tensor) -> Any:
    return tf.nest.map_structure(lambda column: tf.boolean_mask(column, kept), table)


def _joined(*tables: Any) -> Any:
    return tf.nest.map_structure(lambda *columns: tf.concat(columns, 0), *tables)
