"""Running the pipeline from Python: a window at a time, so that memory is bounded, and with results as objects."""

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
from keras_transformer.translation.handling.postprocessing import Joined
from keras_transformer.translation.handling.preprocessing import ModelInput
from keras_transformer.translation.handling.sentences import Sentences
from keras_transformer.translation.hypotheses import Hypotheses
from keras_transformer.translation.inputs import checked_prefixes, checked_texts, too_long, warn_of_unspelt
from keras_transformer.translation.pipeline import Pipeline, Request
from keras_transformer.translation.results import Hypothesis, Link

logger = logging.getLogger(__name__)

WATCHED_WINDOW = 128  # so that a bar moves
WINDOW_BYTES = 2**18
STREAMS_OF_A_SENTENCE = 2**40  # a later sentence of a line samples from a stream that no line has


class Search:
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
        self.texts = checked_texts(texts, name, pipeline.graph.tokenizer, options, pipeline.graph.max_pieces)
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
        found, self._unspelt = dict[int, list[Hypothesis]](), [""] * len(self.texts)
        for rows in _windows(self.texts, size):
            texts = tf.constant([self.texts[row] for row in rows], tf.string)
            plain = self.pipeline.are_plain(texts, self.terms)
            found.update(
                zip(rows, self._plain(texts, rows) if plain else self._handled(texts, rows, size), strict=True)
            )
            if on_progress:
                on_progress(len(rows))
        warn_of_unspelt(self._unspelt, self.name, self.first_line)
        return [found[row] for row in range(len(self.texts))]

    def _plain(self, texts: tf.Tensor, rows: list[int]) -> list[list[Hypothesis]]:
        if not self.options.protect:
            self._note_unspelt(texts, rows)
        found, fits = self.pipeline.translate(ModelInput.plain(texts), self._request(rows, [0] * len(rows)))
        return self._hypotheses(found, fits, texts, rows)

    def _handled(self, texts: tf.Tensor, rows: list[int], size: int) -> list[list[Hypothesis]]:
        parts, apostrophes = self.pipeline.split(texts, self.terms)
        owners, sources = [rows[index] for index in parts.rows.numpy()], parts.texts.numpy()
        groups = [list(group) for _, group in groupby(range(len(owners)), owners.__getitem__)]
        unsplit = np.array_equal(sources, texts.numpy())  # and so known not to be plain
        inputs = (self.pipeline.prepare_in_full if unsplit else self.pipeline.prepare)(parts.texts, self.terms)
        copied = inputs.copied.numpy()
        earlier = [count for group in groups for count in accumulate((not copied[at] for at in group[:-1]), initial=0)]
        request, each = self._request(owners, earlier), dict[int, list[Hypothesis]]()
        self._note_unspelt(inputs.text, owners)
        for window in _windows(sources, size):
            own, asked = ModelInput(*(tf.gather(field, window) for field in inputs)), request.of_rows(window)
            found, fits = self.pipeline.translate(own, asked)
            found = self.pipeline.restore(found, own, tf.gather(apostrophes, window), asked)
            hypotheses = self._hypotheses(found, fits, tf.gather(parts.texts, window), [owners[at] for at in window])
            each.update(zip(window, hypotheses, strict=True))
        return self._joined(parts, [each[at] for at in range(len(owners))], groups)

    def _request(self, rows: list[int], earlier: list[int]) -> Request:
        """`earlier` counts the translated sentences of each one's text before it. The first gets the prefix."""
        places, options, prefixes = list(zip(rows, earlier, strict=True)), self.options, None
        if self.prefixes is not None:
            prefixes = tf.constant([b"" if count else self.prefixes[row] for row, count in places], tf.string)
        streams = tf.constant(
            [self.first_line + row + STREAMS_OF_A_SENTENCE * count for row, count in places], tf.int64
        )
        seed = tf.constant(options.seed, tf.int64)
        return Request(options.mbr or options.list_length, prefixes, streams, seed, self.log_probs, options.check)

    def _note_unspelt(self, texts: tf.Tensor, rows: list[int]) -> None:
        if self.pipeline.graph.tokenizer.vocabulary:
            for row, characters in zip(rows, self.pipeline.unspelt(texts).numpy(), strict=True):
                self._unspelt[row] += characters.decode()

    def _hypotheses(
        self, found: Hypotheses, fits: tf.Tensor, sources: tf.Tensor, rows: list[int]
    ) -> list[list[Hypothesis]]:
        options, tokenizer = self.options, self.pipeline.graph.target_tokenizer
        (texts, decoded, flags), fits = found.each_field(np.asarray), fits.numpy()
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
            results.append((_by_agreement(hypotheses) if options.mbr else hypotheses)[: options.list_length])
        return results

    def _joined(
        self, parts: Sentences, each: list[list[Hypothesis]], groups: list[list[int]]
    ) -> list[list[Hypothesis]]:
        count, blank = max(map(len, each)), Hypothesis("", NO_SCORE, False, (), ())
        table = [[*hypotheses, *[blank] * (count - len(hypotheses))] for hypotheses in each]
        fields = (
            tf.constant([[getattr(one, name) for one in row] for row in table])
            for name in ("text", "score", "finished")
        )
        raised = tf.constant([[[name in one.flags for name in FLAGS] for one in row] for row in table])
        texts, scores, finished, flags = (
            field.numpy() for field in self.pipeline.join(parts, Joined._make([*fields, raised]))
        )
        lengths = np.stack([tf.strings.length(side, unit="UTF8_CHAR") for side in (parts.gaps, parts.texts)], axis=1)

        def candidate(row: int, slot: int) -> Hypothesis:
            chosen = [each[at][slot if slot < len(each[at]) else 0] for at in groups[row]]
            text, source_starts = texts[row, slot].decode(), np.cumsum(lengths[groups[row]])[::2].tolist()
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
            for row in range(len(groups))
        ]


def word_links(pipeline: Pipeline, source: tf.Tensor, target: bytes) -> tuple[Link, ...]:
    """For one sentence and its translation."""
    source_units, units, weights, _ = (each.numpy() for each in pipeline.align(source, tf.constant(target)))
    source_words, words = _word_places(source_units), _word_places(units)
    return tuple(
        Link(*source_words[max(source_words, key=weights[at].__getitem__)], *place)
        for at, place in words.items()
        if weights[at, list(source_words)].any()
    )


def _windows(texts: Sequence[bytes], size: int) -> Iterator[list[int]]:
    """Indexes. Texts of similar length share a window."""
    window, held = list[int](), 0
    for index in sorted(range(len(texts)), key=lambda index: len(texts[index])):
        if len(window) == size or held > WINDOW_BYTES:
            yield window
            window, held = [], 0
        window.append(index)
        held += len(texts[index])
    if window:
        yield window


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
