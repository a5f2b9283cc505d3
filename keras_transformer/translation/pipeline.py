"""Real text around the model: split it into sentences, translate those, check and mend the outputs, and join them.

It is all TensorFlow ops, so Python and the SavedModel run the same. Each stage is traced when a text first needs it,
and once for all of an export's signatures.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Self

import tensorflow as tf

from keras_transformer.data.tokenizer.vocabulary import UNKNOWN_SIGN
from keras_transformer.decoding import Decoded
from keras_transformer.support.tracing import Traced
from keras_transformer.translation.alignment import align, confirmed_omissions
from keras_transformer.translation.graph import TextGraph, Translations
from keras_transformer.translation.handling import (
    checks,
    glossary,
    postprocessing,
    preprocessing,
    retry,
    sentences,
    stand_ins,
    unknown_letters,
)
from keras_transformer.translation.handling.glossary import Terms
from keras_transformer.translation.handling.postprocessing import Outputs
from keras_transformer.translation.handling.preprocessing import ModelInput, Preprocessor, Split
from keras_transformer.translation.handling.sentences import Sentences
from keras_transformer.translation.handling.strings import OUTPUTS, TEXT, TEXTS, contains, indexes, update_rows
from keras_transformer.translation.hypotheses import Hypotheses

_SCORES, _MASK = tf.TensorSpec([None, None]), tf.TensorSpec([None, None], tf.bool)
_FLAGS = tf.TensorSpec([None, None, len(checks.FLAGS)], tf.bool)
_DECODED = Decoded(
    tf.TensorSpec([None] * 3, tf.int32), tf.TensorSpec([None] * 3), _SCORES, tf.TensorSpec([None] * 2, tf.int32), _MASK
)


class Request(NamedTuple):
    """What a search takes beside its texts."""

    hypotheses: int  # for each text
    prefixes: tf.Tensor | None
    streams: tf.Tensor  # [texts]: with the seed, what decides each one's samples
    seed: tf.Tensor
    log_probs: bool = True  # whether anyone reads them. The graph has them at no cost, but another engine may not
    check: bool = True

    def of_rows(self, rows: tf.Tensor) -> Self:
        prefixes = None if self.prefixes is None else tf.gather(self.prefixes, rows)
        return self._replace(prefixes=prefixes, streams=tf.gather(self.streams, rows))


class Pipeline:
    """A text passes through `split`, `prepare`, `translate`, `restore` and `join`.

    `language` is the target's, which helps to restore unknown letters.
    """

    def __init__(self, graph: TextGraph, language: str | None = None) -> None:
        self.graph, self.options = graph, graph.options
        preprocessor = Preprocessor(graph.tokenizer, graph.options, graph.max_pieces)
        self._is_plain = Traced(preprocessor.is_plain, TEXTS, glossary.SPECS)
        self._split = Traced(preprocessor.split, TEXTS, glossary.SPECS)
        self._prepare = Traced(preprocessor.prepare, TEXTS, glossary.SPECS)
        self.unspelt = Traced(graph.tokenizer.unspelt, TEXTS)

        self.searches: dict[tuple[int, bool, bool], Traced] = {}
        self._without_invented = Traced(stand_ins.without_invented, OUTPUTS, TEXTS, TEXTS)
        self._with_letters = unknown_letters.LetterRestorer(graph.target_tokenizer, language, graph.traced_score)
        self._missing = Traced(_missing, OUTPUTS, TEXTS)

        flags_for = partial(checks.flags_for, graph.tokenizer, self.options.unsure_below)
        self._flags_for = Traced(flags_for, TEXTS, OUTPUTS, _DECODED)
        self.align = Traced(partial(align, graph), TEXT, TEXT)
        self._omissions = Traced(partial(confirmed_omissions, graph), TEXTS, OUTPUTS, _MASK)
        self._needs_halving = Traced(retry.needs_halving, TEXTS, tf.TensorSpec(_FLAGS.shape[1:], tf.bool))
        self._halves = Traced(sentences.halves, TEXTS)

        self._in_source_style = Traced(postprocessing.in_source_style, OUTPUTS, TEXTS, preprocessing.SPECS)
        spans_signature = OUTPUTS, _MASK, preprocessing.SPECS
        self._with_spans = Traced(partial(postprocessing.with_spans, self.align), *spans_signature)
        self._with_untagged_spans = Traced(partial(postprocessing.with_spans, None), *spans_signature)
        parts = Sentences(TEXTS, TEXTS, tf.TensorSpec([None], tf.int32))
        self.join = Traced(postprocessing.join, parts, Outputs(OUTPUTS, _SCORES, _MASK, _FLAGS))

    def is_plain(self, texts: tf.Tensor, terms: Terms) -> tf.Tensor:
        """For each text, whether it goes to the model whole and as it is. Most do, and skip the costly stages."""
        if self.options.handles_text:
            return self._is_plain(texts, terms)
        return tf.fill(tf.shape(texts), tf.size(terms.hashes) == 0)

    def split(self, texts: tf.Tensor, terms: Terms) -> Split:
        if not self.options.handles_text:
            return Split.whole(texts)
        is_plain = self.is_plain(texts, terms)

        def split_the_others() -> Split:
            found = self._split(tf.where(is_plain, "", texts), terms)  # an empty text is one empty sentence
            parts = found.sentences
            plain_texts = tf.gather(tf.where(is_plain, texts, ""), parts.rows)
            return found._replace(sentences=parts._replace(texts=parts.texts + plain_texts))

        return tf.cond(tf.reduce_all(is_plain), lambda: Split.whole(texts), split_the_others)

    def prepare(self, texts: tf.Tensor, terms: Terms) -> ModelInput:
        """What the model reads of each sentence, and what is needed to restore the rest."""

        def prepare_rows(rows: tf.Tensor) -> ModelInput:
            return self._prepare(tf.gather(texts, rows), terms)

        return update_rows(~self.is_plain(texts, terms), prepare_rows, ModelInput.plain(texts))

    def translate(self, inputs: ModelInput, request: Request) -> tuple[Hypotheses, tf.Tensor]:
        """What the model makes of sentences, checked and with its stand-ins still in it. Also whether each one fit."""
        found, status = self._mended_search(tf.where(inputs.too_long, "", inputs.text), inputs.protected, request)
        fits = (status == "ok") & ~inputs.too_long
        inputs = inputs._replace(required=tf.where(fits, inputs.required, ""))
        found = self._with_required(found, inputs, request)
        if request.check:
            found = self._checked(found, inputs.text)
        if request.check and self.options.retry and not self.options.sample and request.prefixes is None:
            to_halve = self._needs_halving(inputs.text, found.flags[:, 0])
            found = self._retried(found, to_halve, self._search_in_halves, inputs, request)
            to_rephrase = retry.needs_rephrasing(inputs.text, found.flags[:, 0])
            found = self._retried(found, to_rephrase, self._search_rephrased, inputs, request)
        if self.options.truncate:
            is_truncated = self.graph.tokenizer.tokenize(inputs.text).row_lengths() > self.graph.max_pieces
            found = found.with_flag("truncated", is_truncated)
        return found, fits

    def restore(
        self, found: Hypotheses, inputs: ModelInput, apostrophes: tf.Tensor, is_fragment: tf.Tensor, request: Request
    ) -> Hypotheses:
        """With all that the model did not see."""
        texts = self._in_source_style(found.texts, apostrophes, inputs)
        # Placing tags takes the whole model, which Python need not trace for a mere placeholder.
        is_untagged = tf.executing_eagerly() and not tf.reduce_any(inputs.markup != "")
        with_spans = self._with_untagged_spans if is_untagged else self._with_spans
        any_spans = tf.reduce_any(postprocessing.needs_restoring(inputs))
        restored = tf.cond(any_spans, lambda: with_spans(texts, found.exists, inputs), lambda: texts)
        result = found._replace(texts=tf.where(inputs.is_copied[:, None], inputs.copy[:, None], restored))
        if request.check:
            result = result.with_flag("untranslated", inputs.is_unreadable)
            result = result.with_flag("unsure", is_fragment & ~inputs.is_copied)
        return result

    def search(self, texts: tf.Tensor, request: Request, wanted: tf.Tensor | None = None) -> Translations:
        """The model's own outputs, through one trace for every batch size, length and seed.

        `wanted` has the phrases that each output must hold, with a line break after each.
        """
        count = request.hypotheses
        has_prefixes = request.prefixes is not None
        has_phrases = wanted is not None
        key = count, has_prefixes, has_phrases

        def search(texts: tf.Tensor, prefixes: tf.Tensor, wanted: tf.Tensor, *randomness: tf.Tensor) -> Translations:
            if not (has_prefixes or has_phrases or self.options.sample):  # equal texts have equal outputs
                distinct, places = tf.unique(texts)
                return tf.nest.map_structure(
                    lambda field: tf.gather(field, places), self.graph.translate(distinct, count)
                )
            phrases = glossary.as_phrases(wanted, self.graph.target_tokenizer) if has_phrases else None
            return self.graph.translate(texts, count, prefixes if has_prefixes else None, randomness, phrases)

        if key not in self.searches:
            randomness = tf.TensorSpec([], tf.int64), tf.TensorSpec([None], tf.int64)
            self.searches[key] = Traced(search, TEXTS, TEXTS, TEXTS, *randomness)
        # The trace ignores an argument that was not given, so any strings will do for it.
        prefixes = request.prefixes if has_prefixes else texts
        return self.searches[key](texts, prefixes, wanted if has_phrases else texts, request.seed, request.streams)

    def trace_rare_stages(self) -> None:
        """For a server's warm-up. No example is sure to reach them, as they mend the model's mistakes."""
        options, text, zero = self.options, tf.constant(["a"]), tf.constant(0, tf.int64)
        for count in {1, options.list_length}:
            if options.protect or options.glossary or options.keep:
                self.search(text, Request(count, None, zero[None], zero), text + "\n")
            if options.retry:
                self.search(text, Request(max(count, options.beam_size), None, zero[None], zero))
        if options.protect and self.graph.target_tokenizer.vocabulary:
            self._with_letters(text[None] + UNKNOWN_SIGN, text)
            self.graph.traced_score(text, text)
        for stage in vars(self).values() if options.handles_text else [self._omissions]:
            if isinstance(stage, Traced):
                stage.graph.get_concrete_function()

    def _mended_search(
        self, sources: tf.Tensor, protected: tf.Tensor, request: Request, wanted: tf.Tensor | None = None
    ) -> tuple[Hypotheses, tf.Tensor]:
        """`search`, without invented spans and with unknown letters restored."""
        written, decoded, status = self.search(sources, request, wanted)
        texts = self._without_invented(written, protected, sources) if self.options.protect else written
        if not (self.options.protect and self.graph.target_tokenizer.vocabulary):
            return Hypotheses.unchecked(texts, decoded), status
        any_unknown = tf.reduce_any(contains(texts, UNKNOWN_SIGN))
        restored = tf.cond(any_unknown, lambda: self._with_letters(texts, sources), lambda: texts)
        return Hypotheses.unchecked(restored, decoded), status

    def _with_required(self, found: Hypotheses, inputs: ModelInput, request: Request) -> Hypotheses:
        """Outputs that hold their stand-ins and terms. A sentence whose best one does is not searched again."""

        def complete_ones() -> Hypotheses:
            is_incomplete = self._missing(found.texts, inputs.required) != ""
            best_is_incomplete = is_incomplete[:, 0]
            kept = found.without(is_incomplete & ~best_is_incomplete[:, None])
            rows = indexes(best_is_incomplete)
            return tf.cond(tf.size(rows) > 0, lambda: self._constrained(kept, rows, inputs, request), lambda: kept)

        return tf.cond(tf.reduce_any(inputs.required != ""), complete_ones, lambda: found)

    def _constrained(self, found: Hypotheses, rows: tf.Tensor, inputs: ModelInput, request: Request) -> Hypotheses:
        """For these rows, the outputs of a search that must write what is required."""
        own = inputs.of_rows(rows)
        new, _ = self._mended_search(own.text_with_terms, own.protected, request.of_rows(rows), own.constraints)
        found = found.with_rows(rows, new, new.exists[:, 0])
        # The last resort, where a length limit left no room: what is still missing goes at the end.
        return found._replace(texts=found.texts + self._missing(found.texts, inputs.required))

    def _checked(self, found: Hypotheses, sources: tf.Tensor) -> Hypotheses:
        flags = self._flags_for(sources, found.texts, found.decoded)
        may_omit = checks.has_any(flags, "omitted")

        def with_confirmed_omissions() -> tf.Tensor:
            omits = self._omissions(sources, found.texts, may_omit)
            return tf.where(checks.flag_mask("omitted"), omits[:, :, None], flags)

        return found._replace(flags=tf.cond(tf.reduce_any(may_omit), with_confirmed_omissions, lambda: flags))

    def _retried(
        self,
        found: Hypotheses,
        is_retried: tf.Tensor,
        search_again: Callable[[Hypotheses, ModelInput, Request], Hypotheses],
        inputs: ModelInput,
        request: Request,
    ) -> Hypotheses:
        """Where a second search has a candidate with fewer faults, its candidates take the place of the first's."""

        def with_better_rows() -> Hypotheses:
            rows = indexes(is_retried)
            first, own = found.each_field(lambda field: tf.gather(field, rows)), inputs.of_rows(rows)
            whole_beam = request.of_rows(rows)._replace(hypotheses=max(request.hypotheses, self.options.beam_size))
            second = search_again(first, own, whole_beam)
            second = second.without(self._missing(second.texts, own.required) != "")
            second = self._checked(second, own.text)
            second = second.sorted_by(retry.count_faults(second.flags))
            second = second.each_field(lambda field: field[:, : request.hypotheses])
            has_fewer_faults = retry.count_faults(second.flags[:, 0]) < retry.count_faults(first.flags[:, 0])
            return found.with_rows(rows, second, second.exists[:, 0] & has_fewer_faults)

        return tf.cond(tf.reduce_any(is_retried), with_better_rows, lambda: found)

    def _search_in_halves(self, _first: Hypotheses, inputs: ModelInput, request: Request) -> Hypotheses:
        halves = self._halves(inputs.text)
        protected = tf.gather(inputs.protected, halves.rows)
        found, _ = self._mended_search(halves.texts, protected, request.of_rows(halves.rows))
        return found.joined(halves)

    def _search_rephrased(self, first: Hypotheses, inputs: ModelInput, request: Request) -> Hypotheses:
        found, _ = self._mended_search(retry.rephrased(inputs.text), inputs.protected, request)
        found = found._replace(texts=retry.completed(found.texts, inputs.text))
        lowest_score = first.decoded.scores[:, 0] - retry.allowed_score_drop(inputs.text)
        return found.without(found.decoded.scores < lowest_score[:, None])


def _missing(outputs: tf.Tensor, required: tf.Tensor) -> tf.Tensor:
    """For `outputs` `[sentences, n]`, the lines of `required` that each lacks."""

    def of_row(row: tf.Tensor) -> tf.Tensor:
        # Words may come between two stand-ins that stood side by side, as long as their order holds.
        searched = outputs[row] + " |" + stand_ins.only_stand_ins(outputs[row])
        return glossary.missing(searched, required[row])

    def of_rows(rows: tf.Tensor) -> tf.Tensor:
        return tf.map_fn(of_row, rows, fn_output_signature=TEXTS)

    return update_rows(required != "", of_rows, tf.fill(tf.shape(outputs), ""))
