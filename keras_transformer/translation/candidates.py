"""Running the pipeline from Python: a window at a time, so that memory is bounded, and with results as objects."""

import dataclasses
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from itertools import accumulate, chain, compress, groupby

import numpy as np
import tensorflow as tf

from keras_transformer.decoding import expected_chrf
from keras_transformer.decoding.options import WINDOW, DecodingOptions
from keras_transformer.decoding.step import NO_SCORE
from keras_transformer.documents.flag_summary import warn_of_flags
from keras_transformer.support.errors import InputError, TextError
from keras_transformer.support.progress import counting_lines, is_watched
from keras_transformer.translation.handling.checks import FLAGS
from keras_transformer.translation.handling.glossary import Terms
from keras_transformer.translation.handling.postprocessing import Outputs
from keras_transformer.translation.handling.preprocessing import ModelInput
from keras_transformer.translation.handling.sentences import Sentences
from keras_transformer.translation.hypotheses import Hypotheses
from keras_transformer.translation.inputs import checked_prefixes, checked_texts, too_long, warn_of_unspelt
from keras_transformer.translation.pipeline import Pipeline, Request
from keras_transformer.translation.results import Hypothesis, Link

logger = logging.getLogger(__name__)

WATCHED_WINDOW = 128  # so that a bar moves
WINDOW_BYTES = 2**18
SENTENCE_STREAM_STRIDE = 2**40  # a later sentence of a line samples from a stream that no line has


class TranslationJob:
    """One call's texts, which are checked at once. `name` is theirs in messages."""

    def __init__(
        self,
        pipeline: Pipeline,
        options: DecodingOptions,
        terms: Terms,
        name: str,
        texts: Iterable[str],
        prefixes: Iterable[str] | None = None,
        first_line: int = 0,
        log_probs: bool = False,  # whether the hypotheses get them
    ) -> None:
        self.pipeline, self.options, self.terms = pipeline, options, terms
        self.name, self.first_line, self.log_probs = name, first_line, log_probs
        graph = pipeline.graph
        self.texts, self._shortened = checked_texts(texts, name, graph.tokenizer, options, graph.max_pieces)
        self._unspelt = [""] * len(self.texts)
        self.prefixes = None if prefixes is None else checked_prefixes(pipeline, prefixes, len(self.texts), first_line)

    def best_texts(self, *, tell_of_cuts: bool = True, show_progress: bool = False) -> list[str]:
        with counting_lines(len(self.texts)) if show_progress else nullcontext() as count:
            found = [best for best, *_ in self.candidates(count)]
        if tell_of_cuts and (cuts := sum(not best.finished for best in found)):
            logger.warning(f"The length limit cut {cuts} translation(s). --max-length raises it.")
        warn_of_flags(best.flags for best in found)
        return [best.text for best in found]

    def candidates(self, on_progress: Callable[[int], None] | None = None) -> list[list[Hypothesis]]:
        size = min(self.pipeline.graph.most_rows, WATCHED_WINDOW if on_progress and is_watched() else WINDOW)
        found: dict[int, list[Hypothesis]] = {}
        for rows in _windows(self.texts, size):
            texts = tf.constant([self.texts[row] for row in rows], tf.string)
            all_plain = tf.reduce_all(self.pipeline.is_plain(texts, self.terms))
            results = self._of_plain_texts(texts, rows) if all_plain else self._of_any_texts(texts, rows, size)
            found.update(zip(rows, results, strict=True))
            if on_progress:
                on_progress(len(rows))
        for row in self._shortened:
            found[row] = list(map(_as_truncated, found[row]))
        warn_of_unspelt(self._unspelt, self.name, self.first_line)
        return [found[row] for row in range(len(self.texts))]

    def _of_plain_texts(self, texts: tf.Tensor, rows: list[int]) -> list[list[Hypothesis]]:
        if not self.options.protect:
            self._note_unspelt(texts, rows)
        found, fits = self.pipeline.translate(ModelInput.plain(texts), self._request(rows, [0] * len(rows)))
        return self._hypotheses(found, fits, texts, rows)

    def _of_any_texts(self, texts: tf.Tensor, rows: list[int], size: int) -> list[list[Hypothesis]]:
        """`rows` are the texts' indexes in the call. Their sentences go `size` at a time."""
        parts, apostrophes, is_fragment = self.pipeline.split(texts, self.terms)
        sentence_rows = [rows[index] for index in parts.rows.numpy()]
        sentence_indexes = range(len(sentence_rows))
        by_text = [list(group) for _, group in groupby(sentence_indexes, sentence_rows.__getitem__)]
        inputs = self.pipeline.prepare(parts.texts, self.terms)
        self._note_unspelt(inputs.text, sentence_rows)

        is_translated = ~inputs.is_copied.numpy()
        earlier: list[int] = []  # for each sentence, how many of its text's were translated before it
        for group in by_text:
            earlier += accumulate(is_translated[group[:-1]].tolist(), initial=0)
        request = self._request(sentence_rows, earlier)
        each: dict[int, list[Hypothesis]] = {}
        for window in _windows(parts.texts.numpy(), size):
            own_inputs, own_request = inputs.of_rows(window), request.of_rows(window)
            found, fits = self.pipeline.translate(own_inputs, own_request)
            context = tf.gather(apostrophes, window), tf.gather(is_fragment, window)
            found = self.pipeline.restore(found, own_inputs, *context, own_request)
            own_rows = [sentence_rows[index] for index in window]
            hypotheses = self._hypotheses(found, fits, tf.gather(parts.texts, window), own_rows)
            each.update(zip(window, hypotheses, strict=True))
        return self._joined(parts, [each[index] for index in sentence_indexes], by_text)

    def _request(self, rows: list[int], earlier: list[int]) -> Request:
        """`earlier` counts the translated sentences of each one's text before it. The first gets the prefix."""
        options, prefixes = self.options, None
        places = list(zip(rows, earlier, strict=True))
        if self.prefixes is not None:
            prefixes = tf.constant([b"" if count else self.prefixes[row] for row, count in places], tf.string)
        streams = [self.first_line + row + SENTENCE_STREAM_STRIDE * count for row, count in places]
        return Request(
            hypotheses=options.mbr or options.list_length,
            prefixes=prefixes,
            streams=tf.constant(streams, tf.int64),
            seed=tf.constant(options.seed, tf.int64),
            log_probs=self.log_probs,
            check=options.check,
        )

    def _note_unspelt(self, texts: tf.Tensor, rows: list[int]) -> None:
        if self.pipeline.graph.tokenizer.vocabulary:
            for row, characters in zip(rows, self.pipeline.unspelt(texts).numpy(), strict=True):
                self._unspelt[row] += characters.decode()

    def _hypotheses(
        self, found: Hypotheses, fits: tf.Tensor, sources: tf.Tensor, rows: list[int]
    ) -> list[list[Hypothesis]]:
        options, tokenizer = self.options, self.pipeline.graph.target_tokenizer
        texts, decoded, flags = found.each_field(np.asarray)
        fits = fits.numpy()
        results = []
        for at, row in enumerate(rows):
            if not fits[at]:
                raise TextError(self.name, row + 1, too_long(options, self.pipeline.graph.max_pieces))
            hypotheses = [
                Hypothesis(
                    texts[at, slot].decode(),
                    float(decoded.scores[at, slot]),
                    bool(decoded.finished[at, slot]),
                    tuple(tokenizer.pieces(decoded.ids[at, slot, :length])),
                    tuple(decoded.log_probs[at, slot, :length].tolist()) if self.log_probs else (),
                    word_links(self.pipeline, sources[at], texts[at, slot]) if options.alignment else (),
                    tuple(compress(FLAGS, flags[at, slot])),
                )
                for slot, length in enumerate(decoded.lengths[at])
                if decoded.scores[at, slot] > NO_SCORE
            ]
            if not hypotheses:
                raise InputError("The model gives no finite score. Its weights hold NaN: train it again.")
            ranked = _by_agreement(hypotheses) if options.mbr else hypotheses
            results.append(ranked[: options.list_length])
        return results

    def _joined(
        self, parts: Sentences, each: list[list[Hypothesis]], by_text: list[list[int]]
    ) -> list[list[Hypothesis]]:
        """From the hypotheses of each sentence to those of each text. `by_text` has the indexes of its sentences."""
        joined = self.pipeline.join(parts, _as_outputs(each))
        texts, scores, finished, flags = (field.numpy() for field in joined)
        gap_lengths = tf.strings.length(parts.gaps, unit="UTF8_CHAR").numpy()
        lengths = gap_lengths + tf.strings.length(parts.texts, unit="UTF8_CHAR").numpy()

        def candidate(row: int, slot: int) -> Hypothesis:
            own, text = by_text[row], texts[row, slot].decode()
            chosen = [each[at][slot] if slot < len(each[at]) else each[at][0] for at in own]
            source_starts = (np.cumsum(lengths[own]) - lengths[own] + gap_lengths[own]).tolist()
            return Hypothesis(
                text,
                float(scores[row, slot]),
                bool(finished[row, slot]),
                tuple(chain.from_iterable(one.pieces for one in chosen)),
                tuple(chain.from_iterable(one.log_probs for one in chosen)),
                tuple(_shifted_links(chosen, source_starts, text)),
                tuple(compress(FLAGS, flags[row, slot])),
            )

        return [
            [candidate(row, slot) for slot in np.flatnonzero(scores[row] > NO_SCORE).tolist()]
            for row in range(len(by_text))
        ]


def word_links(pipeline: Pipeline, source: tf.Tensor, target: bytes) -> tuple[Link, ...]:
    """For one sentence and its translation."""
    source_units, units, weights = (each.numpy() for each in pipeline.align(source, tf.constant(target)))
    source_words, words = _word_places(source_units), _word_places(units)
    links = []
    for unit, place in words.items():
        if weights[unit, list(source_words)].any():
            source_unit = max(source_words, key=weights[unit].__getitem__)
            links.append(Link(*source_words[source_unit], *place))
    return tuple(links)


def _windows(texts: Sequence[bytes], size: int) -> Iterator[list[int]]:
    """Indexes. Texts of similar length share a window."""
    window: list[int] = []
    size_in_bytes = 0
    for index in sorted(range(len(texts)), key=lambda index: len(texts[index])):
        if len(window) == size or size_in_bytes > WINDOW_BYTES:
            yield window
            window, size_in_bytes = [], 0
        window.append(index)
        size_in_bytes += len(texts[index])
    if window:
        yield window


def _as_outputs(each: list[list[Hypothesis]]) -> Outputs:
    count, blank = max(map(len, each)), Hypothesis("", NO_SCORE, False, (), ())
    table = [hypotheses + [blank] * (count - len(hypotheses)) for hypotheses in each]
    return Outputs(
        tf.constant([[one.text for one in row] for row in table]),
        tf.constant([[one.score for one in row] for row in table]),
        tf.constant([[one.finished for one in row] for row in table]),
        tf.constant([[[name in one.flags for name in FLAGS] for one in row] for row in table]),
    )


def _as_truncated(hypothesis: Hypothesis) -> Hypothesis:
    flags = tuple(name for name in FLAGS if name in (*hypothesis.flags, "truncated"))
    return dataclasses.replace(hypothesis, flags=flags)


def _by_agreement(hypotheses: list[Hypothesis]) -> list[Hypothesis]:
    gains = expected_chrf([hypothesis.text for hypothesis in hypotheses])
    return [hypotheses[index] for index in np.argsort(np.negative(gains), kind="stable")]


def _word_places(units: Sequence[bytes]) -> dict[int, tuple[int, int]]:
    """Where each unit that is a word starts and ends, in characters."""
    texts = [unit.decode() for unit in units]
    ends = accumulate(map(len, texts))
    return {
        at: (end - len(text), end) for at, (text, end) in enumerate(zip(texts, ends, strict=True)) if text[:1].isalnum()
    }


def _shifted_links(sentences: list[Hypothesis], source_starts: list[int], text: str) -> Iterator[Link]:
    start = 0
    for sentence, source_start in zip(sentences, source_starts, strict=True):
        if sentence.alignment:
            start = text.index(sentence.text, start)
            for link in sentence.alignment:
                yield Link(*(at + source_start for at in link[:2]), *(at + start for at in link[2:]))
        start += len(sentence.text)
