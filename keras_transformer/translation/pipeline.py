"""Real text around the model: read it into sentences, translate those, mend the outputs, and join them.

It is all TensorFlow ops, so Python and the SavedModel run the same. Each stage is traced when a text first needs it,
and once for all of an export's signatures.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Self

import tensorflow as tf

from keras_transformer.decoding import Decoded
from keras_transformer.decoding.step import NO_SCORE, pad_last
from keras_transformer.handling import glossary, postprocessing, spans
from keras_transformer.handling.glossary import Terms
from keras_transformer.handling.postprocessing import Joined
from keras_transformer.handling.preprocessing import ModelInput, Preprocessor
from keras_transformer.handling.sentences import Sentences
from keras_transformer.handling.strings import Parts, indexes, update_rows
from keras_transformer.translation.alignment import align
from keras_transformer.translation.graph import TextGraph, Translations

TEXT, TEXTS, OUTPUTS = (tf.TensorSpec([None] * rank, tf.string) for rank in range(3))
FLAGS, OUTPUT_FLAGS = (tf.TensorSpec([None] * rank, tf.bool) for rank in (1, 2))
MODEL_INPUT = ModelInput(
    *(FLAGS if name in ("copied", "capitals", "too_long") else TEXTS for name in ModelInput._fields)
)


class Request(NamedTuple):
    """What a search takes beside its texts."""

    hypotheses: int  # for each text
    prefixes: tf.Tensor | None
    streams: tf.Tensor  # [texts]: with the seed, what decides each one's samples
    seed: tf.Tensor
    log_probs: bool = True  # whether anyone reads them. The graph has them at no cost, but another engine may not

    def of_rows(self, rows: tf.Tensor) -> Self:
        prefixes = None if self.prefixes is None else tf.gather(self.prefixes, rows)
        return self._replace(prefixes=prefixes, streams=tf.gather(self.streams, rows))


class Pipeline:
    def __init__(self, graph: TextGraph) -> None:
        self.graph, self.options = graph, graph.options
        reader = Preprocessor(graph.tokenizer, graph.options, graph.max_pieces)
        self.are_plain = _traced(lambda texts: tf.reduce_all(reader.are_plain(texts)), TEXTS)
        self.read = _traced(reader.read, TEXTS, glossary.SPECS)
        self.searches: dict[tuple[int, bool, bool], Any] = {}
        self.missing = _traced(_missing, OUTPUTS, TEXTS)
        self.align = _traced(partial(align, graph), TEXT, TEXT)
        self.with_spans = _traced(partial(postprocessing.with_spans, self.align), OUTPUTS, OUTPUT_FLAGS, MODEL_INPUT)
        parts = Sentences(TEXTS, TEXTS, tf.TensorSpec([None], tf.int32))
        self.join = _traced(postprocessing.join, parts, Joined(OUTPUTS, tf.TensorSpec([None, None]), OUTPUT_FLAGS))
        self.unspelt = _traced(graph.tokenizer.unspelt, TEXTS)

    def serve(self, texts: tf.Tensor, count: int, known: Terms) -> tuple[Joined, tf.Tensor, tf.Tensor]:
        """Every stage at once. Also each text's status, and the characters of it that the model could not read."""
        texts, status = self.graph.screen(texts)

        def request(texts: tf.Tensor) -> Request:
            return Request(count, None, tf.zeros(tf.shape(texts), tf.int64), tf.constant(0, tf.int64))

        def plain() -> tuple[Joined, tf.Tensor, tf.Tensor]:
            found = self.search(texts, request(texts))
            return _outline(found), found.status == "ok", self.unspelt(texts)

        def handled() -> tuple[Joined, tf.Tensor, tf.Tensor]:
            parts, inputs = self.read(texts, known)
            found, rows = self.translate(inputs, request(inputs.text)), Parts(parts.texts, parts.rows)
            fits = rows.sum(found.status != "ok") == 0
            return self.join(parts, _outline(found)), fits, rows.join(self.unspelt(inputs.text))

        if self.options.keep or self.options.glossary:
            joined, fits, unspelt = handled()
        else:
            joined, fits, unspelt = (
                tf.cond(self.are_plain(texts), plain, handled) if self.options.handles_text else plain()
            )
        status = tf.where(fits, status, "too_long")
        ok = (status == "ok")[:, None]
        joined = Joined(tf.where(ok, joined.texts, ""), tf.where(ok, joined.scores, NO_SCORE), joined.finished & ok)
        joined = Joined(*(tf.ensure_shape(field, [None, count]) for field in joined))
        return joined, status, tf.ensure_shape(tf.where(ok[:, 0], unspelt, ""), [None])

    def search(self, texts: tf.Tensor, request: Request, wanted: tf.Tensor | None = None) -> Translations:
        """The model's own outputs, through one trace for every batch size, length and seed."""
        count, forced, constrained = key = request.hypotheses, request.prefixes is not None, wanted is not None

        def search(texts: tf.Tensor, prefixes: tf.Tensor, wanted: tf.Tensor, *randomness: tf.Tensor) -> Translations:
            phrases = glossary.as_phrases(wanted, self.graph.target_tokenizer) if constrained else None
            found = self.graph.translate(texts, count, prefixes if forced else None, randomness, phrases)
            return found._replace(texts=spans.without_invented(found.texts)) if self.options.protect else found

        if key not in self.searches:
            randomness = tf.TensorSpec([], tf.int64), tf.TensorSpec([None], tf.int64)
            self.searches[key] = _traced(search, TEXTS, TEXTS, TEXTS, *randomness)
        prefixes, wanted = (texts if each is None else each for each in (request.prefixes, wanted))
        return self.searches[key](texts, prefixes, wanted, request.seed, request.streams)

    def translate(self, inputs: ModelInput, request: Request) -> Translations:
        """Sentences, ready to be joined."""
        found = self.search(tf.where(inputs.too_long, "", inputs.text), request)
        status = tf.where(inputs.too_long, "too_long", found.status)
        wanted = tf.where(status == "ok", inputs.wanted, "")
        texts, decoded, _ = tf.cond(
            tf.reduce_any(wanted != ""), lambda: self._with_wanted(found, wanted, inputs, request), lambda: found
        )
        has_spans = (inputs.stood_for + inputs.markup != "") & ~inputs.copied & (status == "ok")
        written = tf.cond(
            tf.reduce_any(has_spans),
            lambda: self.with_spans(texts, has_spans[:, None] & (decoded.scores > NO_SCORE), inputs),
            lambda: postprocessing.in_source_case(texts, inputs.capitals[:, None]),
        )
        return Translations(tf.where(inputs.copied[:, None], inputs.copy[:, None], written), decoded, status)

    def _with_wanted(
        self, found: Translations, wanted: tf.Tensor, inputs: ModelInput, request: Request
    ) -> Translations:
        """Outputs that hold their stand-ins and terms. A sentence whose best one does is not searched again."""
        lacks = self.missing(found.texts, wanted) != ""
        kept, rows = _without(found, lacks & ~lacks[:, :1]), indexes(lacks[:, 0])

        def again() -> Translations:
            forced = self.search(tf.gather(inputs.hinted, rows), request.of_rows(rows), tf.gather(wanted, rows))
            best = _with_rows(kept, rows, forced)
            # The last resort, where a length limit left no room: what is still missing goes at the end.
            return best._replace(texts=best.texts + self.missing(best.texts, wanted))

        return tf.cond(tf.size(rows) > 0, again, lambda: kept)


def _traced(function: Callable[..., Any], *signature: Any) -> Any:
    """As a `partial`, it does not count towards TensorFlow's warning of retracing, which goes by the code."""
    return tf.function(partial(function), input_signature=signature, autograph=False)


def _outline(found: Translations) -> Joined:
    return Joined(found.texts, found.decoded.scores, found.decoded.finished)


def _missing(outputs: tf.Tensor, wanted: tf.Tensor) -> tf.Tensor:
    def of_rows(rows: tf.Tensor) -> tf.Tensor:
        return tf.map_fn(lambda row: glossary.missing(outputs[row], wanted[row]), rows, fn_output_signature=TEXTS)

    return update_rows(wanted != "", of_rows, tf.fill(tf.shape(outputs), ""))


def _without(found: Translations, dropped: tf.Tensor) -> Translations:
    """The other hypotheses move up."""
    decoded = found.decoded._replace(
        scores=tf.where(dropped, NO_SCORE, found.decoded.scores), finished=found.decoded.finished & ~dropped
    )
    order = tf.argsort(tf.cast(dropped, tf.int32), stable=True)
    texts, *fields = (tf.gather(each, order, batch_dims=1) for each in (tf.where(dropped, "", found.texts), *decoded))
    return Translations(texts, Decoded(*fields), found.status)


def _with_rows(found: Translations, rows: tf.Tensor, other: Translations) -> Translations:
    """`found`, with `other` in those of `rows` for which it has a hypothesis."""
    width = tf.maximum(*(tf.shape(each.decoded.ids)[2] for each in (found, other)))
    successes = indexes(other.decoded.scores[:, 0] > NO_SCORE)

    def merged(old: tf.Tensor, new: tf.Tensor) -> tf.Tensor:
        if old.shape.rank == 3:
            old, new = pad_last(old, width), pad_last(new, width)
        return tf.tensor_scatter_nd_update(old, tf.gather(rows, successes)[:, None], tf.gather(new, successes))

    return tf.nest.map_structure(merged, found, other)
