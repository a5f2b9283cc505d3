"""Real text around the model: split it into sentences, translate those, check and mend the outputs, and join them.

It is all TensorFlow ops, so Python and the SavedModel run the same. Each stage is traced when a text first needs it,
and once for all of an export's signatures.
"""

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
from keras_transformer.translation.handling.postprocessing import Joined
from keras_transformer.translation.handling.preprocessing import ModelInput, Preprocessor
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
    """`language` is the target's, which helps to restore unknown letters."""

    def __init__(self, graph: TextGraph, language: str | None = None) -> None:
        self.graph, self.options = graph, graph.options
        preprocessor = Preprocessor(graph.tokenizer, graph.options, graph.max_pieces)
        self._are_plain = Traced(preprocessor.are_plain, TEXTS, glossary.SPECS)
        self._split = Traced(preprocessor.split, TEXTS, glossary.SPECS)
        self.prepare_in_full = Traced(preprocessor.prepare, TEXTS, glossary.SPECS)
        self.searches: dict[tuple[int, bool, bool], Traced] = {}
        self._without_invented = Traced(stand_ins.without_invented, OUTPUTS, TEXTS, TEXTS)
        self._with_letters = unknown_letters.LetterRestorer(graph.target_tokenizer, language, graph.traced_score)
        self._missing = Traced(_missing, OUTPUTS, TEXTS)
        self._objections = Traced(
            partial(checks.objections, graph.tokenizer, self.options.unsure_below), TEXTS, OUTPUTS, _DECODED
        )
        self.align = Traced(partial(align, graph), TEXT, TEXT)
        self._omissions = Traced(partial(confirmed_omissions, graph, self.align), TEXTS, OUTPUTS, _MASK)
        self._rephrased = Traced(retry.rephrased, TEXTS, tf.TensorSpec(_FLAGS.shape[1:], tf.bool))
        self._as_in_source = Traced(postprocessing.as_in_source, OUTPUTS, TEXTS, preprocessing.SPECS)
        self._with_spans, self._with_untagged_spans = (
            Traced(partial(postprocessing.with_spans, each), OUTPUTS, _MASK, preprocessing.SPECS)
            for each in (self.align, None)
        )
        parts = Sentences(TEXTS, TEXTS, tf.TensorSpec([None], tf.int32))
        self.join = Traced(postprocessing.join, parts, Joined(OUTPUTS, _SCORES, _MASK, _FLAGS))
        self.unspelt = Traced(graph.tokenizer.unspelt, TEXTS)

    def are_plain(self, texts: tf.Tensor, terms: Terms) -> tf.Tensor:
        """Whether all go to the model whole and as they are."""
        return self._are_plain(texts, terms) if self.options.handles_text else tf.size(terms.hashes) == 0

    def split(self, texts: tf.Tensor, terms: Terms) -> tuple[Sentences, tf.Tensor]:
        """The sentences, and how the translation of each writes an apostrophe."""
        parts = self._split(texts, terms) if self.options.split_sentences else sentences.whole(texts)
        apostrophes = postprocessing.apostrophes_for(texts) if self.options.protect else tf.fill(tf.shape(texts), "'")
        return parts, tf.gather(apostrophes, parts.rows)

    def prepare(self, texts: tf.Tensor, terms: Terms) -> ModelInput:
        return tf.cond(
            self.are_plain(texts, terms), lambda: ModelInput.plain(texts), lambda: self.prepare_in_full(texts, terms)
        )

    def translate(self, inputs: ModelInput, request: Request) -> tuple[Hypotheses, tf.Tensor]:
        """What the model makes of sentences, checked and with its stand-ins still in it. Also whether each one fit."""
        found, status = self._search(tf.where(inputs.too_long, "", inputs.text), inputs.stood_for, request)
        fits = (status == "ok") & ~inputs.too_long
        inputs = inputs._replace(wanted=tf.where(fits, inputs.wanted, ""))
        complete = tf.cond(
            tf.reduce_any(inputs.wanted != ""), lambda: self._with_wanted(found, inputs, request), lambda: found
        )
        if not request.check:
            return complete, fits
        checked = self._checked(complete, inputs.text)
        if not self.options.retry or self.options.sample or request.prefixes is not None:
            return checked, fits
        rows = indexes(retry.is_worthwhile(inputs.text, checked.flags[:, 0]))
        return tf.cond(tf.size(rows) > 0, lambda: self._retried(checked, rows, inputs, request), lambda: checked), fits

    def restore(self, found: Hypotheses, inputs: ModelInput, apostrophes: tf.Tensor, request: Request) -> Hypotheses:
        """With all that the model did not see."""
        texts = self._as_in_source(found.texts, apostrophes, inputs)
        any_spans = tf.reduce_any(postprocessing.needs_restoring(inputs))
        # Placing tags takes the whole model, which Python need not trace for a mere placeholder.
        untagged = tf.executing_eagerly() and not tf.reduce_any(inputs.markup != "")
        with_spans = self._with_untagged_spans if untagged else self._with_spans
        restored = tf.cond(any_spans, lambda: with_spans(texts, found.exists, inputs), lambda: texts)
        flags = found.flags | (inputs.unreadable[:, None, None] & checks.only("untranslated") & request.check)
        return found._replace(texts=tf.where(inputs.copied[:, None], inputs.copy[:, None], restored), flags=flags)

    def search(self, texts: tf.Tensor, request: Request, wanted: tf.Tensor | None = None) -> Translations:
        """The model's own outputs, through one trace for every batch size, length and seed."""
        count, forced, constrained = key = request.hypotheses, request.prefixes is not None, wanted is not None

        def search(texts: tf.Tensor, prefixes: tf.Tensor, wanted: tf.Tensor, *randomness: tf.Tensor) -> Translations:
            if not (forced or constrained or self.options.sample):  # equal texts have equal outputs
                distinct, places = tf.unique(texts)
                return tf.nest.map_structure(
                    lambda field: tf.gather(field, places), self.graph.translate(distinct, count)
                )
            phrases = glossary.as_phrases(wanted, self.graph.target_tokenizer) if constrained else None
            return self.graph.translate(texts, count, prefixes if forced else None, randomness, phrases)

        if key not in self.searches:
            randomness = tf.TensorSpec([], tf.int64), tf.TensorSpec([None], tf.int64)
            self.searches[key] = Traced(search, TEXTS, TEXTS, TEXTS, *randomness)
        prefixes, wanted = (texts if each is None else each for each in (request.prefixes, wanted))
        return self.searches[key](texts, prefixes, wanted, request.seed, request.streams)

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

    def _search(
        self, sources: tf.Tensor, stood_for: tf.Tensor, request: Request, wanted: tf.Tensor | None = None
    ) -> tuple[Hypotheses, tf.Tensor]:
        """`search`, without invented spans and with unknown letters restored."""
        written, decoded, status = self.search(sources, request, wanted)
        texts = self._without_invented(written, stood_for, sources) if self.options.protect else written
        if not (self.options.protect and self.graph.target_tokenizer.vocabulary):
            return Hypotheses.unchecked(texts, decoded), status
        restored = tf.cond(
            tf.reduce_any(contains(texts, UNKNOWN_SIGN)), lambda: self._with_letters(texts, sources), lambda: texts
        )
        return Hypotheses.unchecked(restored, decoded), status

    def _with_wanted(self, found: Hypotheses, inputs: ModelInput, request: Request) -> Hypotheses:
        """Outputs that hold their stand-ins and terms. A sentence whose best one does is not searched again."""
        lacks = self._missing(found.texts, inputs.wanted) != ""
        kept, rows = found.without(lacks & ~lacks[:, :1]), indexes(lacks[:, 0])

        def again() -> Hypotheses:
            hinted, stood_for, phrases = (
                tf.gather(each, rows) for each in (inputs.hinted, inputs.stood_for, inputs.forced)
            )
            forced = self._search(hinted, stood_for, request.of_rows(rows), phrases)[0]
            best = kept.with_rows(rows, forced, forced.exists[:, 0])
            # The last resort, where a length limit left no room: what is still missing goes at the end.
            return best._replace(texts=best.texts + self._missing(best.texts, inputs.wanted))

        return tf.cond(tf.size(rows) > 0, again, lambda: kept)

    def _checked(self, found: Hypotheses, sources: tf.Tensor) -> Hypotheses:
        flags, omitted = self._objections(sources, found.texts, found.decoded), checks.only("omitted")
        suspected = tf.reduce_any(flags & omitted, axis=2)

        def confirmed() -> tf.Tensor:
            return tf.where(omitted, self._omissions(sources, found.texts, suspected)[:, :, None], flags)

        return found._replace(flags=tf.cond(tf.reduce_any(suspected), confirmed, lambda: flags))

    def _retried(self, found: Hypotheses, rows: tf.Tensor, inputs: ModelInput, request: Request) -> Hypotheses:
        """For these rows, the likeliest candidate of a second search that has fewer faults, if there is one."""
        sources, wanted = tf.gather(inputs.text, rows), tf.gather(inputs.wanted, rows)
        flags, scores = tf.gather(found.flags[:, 0], rows), tf.gather(found.decoded.scores[:, 0], rows)
        parts, sacrifice = self._rephrased(sources, flags)
        owners, count = tf.gather(rows, parts.rows), request.hypotheses
        wider = request.of_rows(owners)._replace(hypotheses=max(count, self.options.beam_size))
        new = self._search(parts.texts, tf.gather(inputs.stood_for, owners), wider)[0].joined(parts)
        new = new._replace(texts=retry.completed(new.texts, sources, flags))

        unlikely = new.decoded.scores < (scores - sacrifice)[:, None]
        new = self._checked(new.without(unlikely | (self._missing(new.texts, wanted) != "")), sources)
        new = new.sorted_by(retry.faults(new.flags)).each_field(lambda field: field[:, :count])
        return found.with_rows(rows, new, new.exists[:, 0] & (retry.faults(new.flags[:, 0]) < retry.faults(flags)))


def _missing(outputs: tf.Tensor, wanted: tf.Tensor) -> tf.Tensor:
    def of_rows(rows: tf.Tensor) -> tf.Tensor:
        return tf.map_fn(lambda row: glossary.missing(outputs[row], wanted[row]), rows, fn_output_signature=TEXTS)

    return update_rows(wanted != "", of_rows, tf.fill(tf.shape(outputs), ""))
