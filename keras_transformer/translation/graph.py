"""Sentences in, the model's outputs out, in TensorFlow ops. Python and the SavedModel both run this graph."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import tensorflow as tf

from keras_transformer import decoding
from keras_transformer.data.batching.framing import frame_source, frame_target
from keras_transformer.data.tokenizer.tags import tagged
from keras_transformer.data.tokenizer.tokenizer import Tokenizer
from keras_transformer.decoding import Decoded
from keras_transformer.decoding.fused_step import Prepared, cached_decoder, decoder_over, prepare
from keras_transformer.decoding.model_steps import (
    CachedDecoder,
    after_prompt,
    can_use_cache,
    decodes_as_stock,
    uncached_step,
)
from keras_transformer.decoding.options import DecodingOptions, SpeedUps
from keras_transformer.decoding.search import output_limits, search
from keras_transformer.decoding.step import NO_SCORE, pad_last, with_rows
from keras_transformer.layers.long_attention import expecting_at_most
from keras_transformer.layers.masks import WithMask, mask_of
from keras_transformer.model import Transformer
from keras_transformer.support.cores import LANES
from keras_transformer.support.lanes import decoding_lanes, rows_in_lanes
from keras_transformer.support.special_ids import PAD, START
from keras_transformer.support.tracing import Traced
from keras_transformer.translation.drafts.drafter import Drafter, can_check_drafts, suits_drafts
from keras_transformer.translation.shortlist.scoring import Columns, Shortlist

SLICE_TOKENS = 2048  # bounds memory, whatever a request holds
MOST_SLOTS = 2**23  # for the pieces of all hypotheses in one call from Python
_TEXTS, _IDS = tf.TensorSpec([None], tf.string), tf.TensorSpec([None, None], tf.int32)


class Translations(NamedTuple):
    texts: tf.Tensor  # [batch, n]
    decoded: Decoded
    status: tf.Tensor  # [batch]


class TextGraph:
    """Decoding with fixed options. No row can make an op fail, so a bad row never affects its neighbours."""

    def __init__(
        self,
        models: Sequence[Transformer],
        tokenizer: Tokenizer,
        target_tokenizer: Tokenizer,
        options: DecodingOptions,
        aids: SpeedUps | None = None,
        prepared: Sequence[Prepared] = (),  # an export stores them, as its weights never change
    ) -> None:
        self.models, self.tokenizer, self.target_tokenizer, self.options = models, tokenizer, target_tokenizer, options
        self.aids = {name: arrays for name, arrays in (aids or {}).items() if getattr(options, name) and not models[1:]}
        self.prepared = prepared
        self.engines: Sequence[Any] = ()  # one for each model, if another runtime computes the steps
        has_drafts = "drafts" in self.aids and suits_drafts(options) and can_check_drafts(models[0])
        self.drafter = Drafter(self.aids["drafts"], tokenizer, target_tokenizer) if has_drafts else None
        self.max_positions = min(model.max_positions or 2**30 for model in models)
        self.tag_ids = tokenizer.ids(tagged(options.tag, ""))
        has_shortlist = "shortlist" in self.aids and list(self.aids["shortlist"].get("tag", ())) == self.tag_ids
        uses_shortlist = has_shortlist and not options.sample  # a sample may hold any piece
        self.shortlist = Shortlist(self.aids["shortlist"], target_tokenizer) if uses_shortlist else None
        with tf.init_scope():
            framing = self.frame(tf.RaggedTensor.from_row_lengths(tf.zeros([0], tf.int32), [0])).shape[1]
        self.max_pieces = min(options.max_source_pieces, self.max_positions - framing)
        self.longest_source = self.max_pieces + framing
        self._encoders = list(map(_shared_encoder, models))
        self.traced_score = Traced(self.score, _TEXTS, _TEXTS)

    @cached_property
    def most_rows(self) -> int:
        """How many texts one call may take, as each hypothesis gets room for the longest output."""
        options = self.options
        with tf.init_scope():
            longest = int(self.limits(min(self.max_pieces, 1024)))
        return max(1, MOST_SLOTS // (longest * max(options.mbr or options.list_length, options.beam_size)))

    def limits(self, source_lengths: Any, given: Any = 0) -> tf.Tensor:
        """The most pieces in each output, with its end token. `given` counts those of its prefix and phrases."""
        room = self.max_positions - len(self.target_tokenizer.target_prefix)
        return output_limits(self.options, source_lengths, room, given)

    @cached_property
    def _cached(self) -> list[bool]:
        return [can_use_cache(model) for model in self.models]

    def screen(self, texts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The texts, with a blank for each that is refused, and their status."""
        too_long = tf.strings.length(texts) > self.options.max_source_bytes
        texts = tf.where(too_long, "", texts)
        invalid = tf.strings.unicode_transcode(texts, "UTF-8", "UTF-8", errors="replace") != texts
        return tf.where(invalid, "", texts), tf.where(too_long, "too_long", tf.where(invalid, "invalid_utf8", "ok"))

    def read(self, texts: tf.Tensor, tokenizer: Tokenizer) -> tuple[tf.RaggedTensor, tf.Tensor]:
        """The ids of each screened text, none for one that is too long, and its status."""
        ids = tokenizer.tokenize(texts)
        lengths = ids.row_lengths()
        if self.options.truncate:
            lengths = tf.minimum(lengths, self.max_pieces)
        too_long = lengths > self.max_pieces
        lengths = tf.where(too_long, tf.zeros_like(lengths), lengths)
        kept = tf.gather(ids.values, tf.ragged.range(ids.row_starts(), ids.row_starts() + lengths))
        return kept, tf.where(too_long, "too_long", "ok")

    def frame(self, sources: tf.RaggedTensor) -> tf.Tensor:
        return frame_source(sources, self.tokenizer, self.tag_ids)

    def translate(
        self,
        texts: tf.Tensor,
        count: int,
        prefixes: tf.Tensor | None = None,
        randomness: Any = None,
        phrases: tf.RaggedTensor | None = None,
    ) -> Translations:
        """`count` hypotheses for each screened text, which hold its `phrases` of ids.

        To sample, `randomness` is a seed and a stream number for each text.
        """
        sources, status = self.read(texts, self.tokenizer)
        lengths = tf.cast(sources.row_lengths(), tf.int32)
        forced = None if prefixes is None else self.read(prefixes, self.target_tokenizer)[0]
        given = 0 if forced is None else tf.cast(forced.row_lengths(), tf.int32)
        if phrases is not None:
            given += tf.cast(phrases.merge_dims(1, 2).row_lengths(), tf.int32)
        limits = self.limits(lengths, given)
        longest = tf.maximum(tf.reduce_max(limits), 0)

        decoders_of = self._decoders_of()
        unconstrained = forced is None and phrases is None and self._cached[0]  # those may hold any piece
        shortlist, drafter = (self.shortlist, self.drafter) if unconstrained else (None, None)

        def search_rows(whole: tf.Tensor, rows: tf.Tensor) -> tuple[Decoded, tf.Tensor]:
            """The rows' hypotheses, and which the shortlist misled. `whole` lifts the shortlist."""
            prefix = None if forced is None else tf.gather(forced, rows).to_tensor(PAD)
            source = self.frame(tf.gather(sources, rows))
            streams = randomness and (randomness[0], tf.gather(randomness[1], rows))
            wanted = None if phrases is None else tf.gather(phrases, rows).to_tensor(PAD)
            decoders = decoders_of(source)
            members = [
                (each.step, each.first_state) if each else uncached_step(model, source)
                for model, each in zip(self.models, decoders, strict=True)
            ]
            step, state = decoding.ensemble(*zip(*members, strict=True)) if len(members) > 1 else members[0]
            *prompt, start = [START, *self.target_tokenizer.target_prefix]
            step, state = after_prompt(step, state, tf.tile(tf.constant([prompt], tf.int32), [tf.size(rows), 1]))
            decoder = decoders[0]
            columns = shortlist.columns(source, decoder.logits, whole) if shortlist and decoder else None

            def plain() -> Decoded:
                run = partial(search, limits=tf.gather(limits, rows), options=self.options, count=count)
                run = partial(run, prefix=prefix, phrases=wanted, randomness=streams, in_one_pass=True)
                if decoder and columns:
                    return run(*columns.step(decoder, state, len(prompt)), start=columns.of(start), forbidden=[])
                return run(step, state, start=start, forbidden=self.target_tokenizer.unwritable_ids)

            if drafter and decoder and count == 1:
                sentence = decoder._replace(first_state=state), decoder.logits, source, limits[rows[0]]
                # Several rows would keep different numbers of tokens, and they already share each step's cost.
                found = tf.cond(
                    tf.size(rows) == 1, lambda: drafter.decode(*sentence, self.options.min_length, columns)[0], plain
                )
            else:
                found = plain()
            for each in filter(None, decoders):
                each.release()
            found = found._replace(ids=tf.gather(columns.ids, found.ids)) if columns else found
            misled = self._misled(columns, decoder, found) if decoder and columns else tf.zeros_like(rows, tf.bool)
            padded = found._replace(ids=pad_last(found.ids, longest), log_probs=pad_last(found.log_probs, longest))
            return padded, misled

        def search_all(waiting: tf.Tensor, whole: tf.Tensor, decoded: Decoded) -> tuple[tf.Tensor, tf.Tensor, Decoded]:
            """One round. It gives the rows that are left for a round with the whole vocabulary."""
            later = waiting & ~whole & shortlist.lacks(sources) if shortlist else tf.zeros_like(waiting)
            now = tf.where(waiting & ~later, lengths, 0)
            decoded, later = self._in_slices(partial(search_rows, whole), now, (decoded, later))
            return later, tf.constant(True), decoded

        # What a row gets if it is empty or refused, and so is not searched: one empty text, or none.
        slots = [tf.size(texts), count]
        empty = (status == "ok")[:, None] & (tf.range(count) == 0)
        ids, scores = tf.zeros([*slots, longest], tf.int32), tf.where(empty, 0.0, NO_SCORE)
        blank = Decoded(ids, tf.zeros([*slots, longest]), scores, tf.zeros(slots, tf.int32), empty)
        if shortlist:  # at most two rounds, as the whole vocabulary misleads no row. In a loop they share one trace
            first = lengths > 0, tf.constant(False), blank
            *_, decoded = tf.while_loop(lambda waiting, *_: tf.reduce_any(waiting), search_all, first)
        else:
            *_, decoded = search_all(lengths > 0, tf.constant(True), blank)
        written = self.target_tokenizer.detokenize(tf.reshape(decoded.ids, [tf.size(texts) * count, longest]))
        scores = tf.where(tf.math.is_finite(decoded.scores), decoded.scores, NO_SCORE)
        return Translations(tf.reshape(written, slots), decoded._replace(scores=scores), status)

    def score(self, source_texts: tf.Tensor, target_texts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The log-probability of each pair, and its status."""
        (source_texts, source_status), (target_texts, target_status) = map(self.screen, (source_texts, target_texts))
        sources, source_length = self.read(source_texts, self.tokenizer)
        targets, status = self.read(target_texts, self.target_tokenizer)
        for earlier in (target_status, source_length, source_status):
            status = tf.where(earlier == "ok", status, earlier)

        def score_rows(rows: tf.Tensor) -> tf.Tensor:
            source = self.frame(tf.gather(sources, rows))
            fed, labels = frame_target(tf.gather(targets, rows), self.target_tokenizer)
            each_model = []
            for model in self.models:
                log_probs = tf.nn.log_softmax(tf.cast(model((source, fed), training=False), tf.float32))
                each_model.append(tf.gather(log_probs, labels, batch_dims=2))
            log_probs = tf.reduce_logsumexp(each_model, axis=0) - math.log(len(self.models))
            return tf.reduce_sum(tf.where(labels != PAD, log_probs, 0.0), axis=1)

        lengths = tf.cast(tf.maximum(sources.row_lengths(), targets.row_lengths()), tf.int32) + 1
        blank = tf.fill(tf.shape(lengths), NO_SCORE)
        return self._in_slices(score_rows, tf.where(status == "ok", lengths, 0), blank), status

    def hidden_states(self, encoded: tf.Tensor, written: tf.Tensor) -> tf.Tensor:
        """`[sentences, length, d_model]`: the first model's outputs that the pieces `written` were chosen from."""
        given = [START, *self.target_tokenizer.target_prefix]
        fed = tf.concat([tf.tile([given], [tf.shape(written)[0], 1]), written], axis=1)[:, :-1]
        return self.models[0].forward_pass.decode(fed, encoded, training=False)[:, len(given) - 1 :]

    def _decoders_of(self) -> Callable[[tf.Tensor], list[CachedDecoder | None]]:
        """From sources to each model's decoder, or None for one that has no cache. What all share is made now."""
        if self.engines:
            return lambda source: [engine.decoder(source) for engine in self.engines]
        prepared = tf.nest.map_structure(tf.convert_to_tensor, self.prepared) or [prepare(each) for each in self.models]
        return lambda source: [self._decoder(index, source, each) for index, each in enumerate(prepared)]

    def _decoder(self, index: int, source: tf.Tensor, prepared: Prepared) -> CachedDecoder | None:
        model = self.models[index]
        if decodes_as_stock(model) and not tf.executing_eagerly():
            return decoder_over(model, self._encoders[index](source), prepared)
        return cached_decoder(model, source, prepared) if self._cached[index] else None

    def _misled(self, columns: Columns, decoder: CachedDecoder, found: Decoded) -> tf.Tensor:
        written, encoded = found.ids[:, 0, : tf.reduce_max(found.lengths[:, 0])], decoder.encoded()
        return tf.cond(
            tf.reduce_any(columns.withheld),
            lambda: columns.misled(decoder.logits, self.hidden_states(encoded, written), written),
            lambda: tf.zeros(tf.shape(written)[:1], tf.bool),
        )

    def _in_slices(self, function: Callable[[tf.Tensor], Any], lengths: tf.Tensor, results: Any) -> Any:
        """`results`, with `function(rows)` in each row whose length is not 0. A slice's rows have similar lengths."""
        count = tf.math.count_nonzero(lengths, dtype=tf.int32)
        order = tf.argsort(lengths, direction="DESCENDING", stable=True)[:count]
        lanes = LANES if self.engines else min(decoding_lanes(model.config.d_model) for model in self.models)
        lanes, most = 1 if tf.executing_eagerly() else lanes, min(self.options.batch_size, SLICE_TOKENS)

        @expecting_at_most(self.longest_source)
        def run_slice(first: tf.Tensor, results: Any) -> tuple[tf.Tensor, Any]:
            size = lanes * tf.clip_by_value(SLICE_TOKENS // lengths[order[first]], 1, most)
            rows = order[first : first + size]
            found = rows_in_lanes(function, rows) if lanes > 1 else function(rows)
            return first + size, tf.nest.map_structure(lambda old, new: with_rows(old, rows, new), results, found)

        return tf.while_loop(lambda first, _: first < count, run_slice, (0, results), parallel_iterations=1)[1]


def _shared_encoder(model: Transformer) -> Callable[[tf.Tensor], tf.Tensor]:
    """One trace for all searches. A `tf.function` drops a Keras mask, so that travels beside the output."""

    def encode(source: tf.Tensor) -> list[tf.Tensor]:
        encoded = model.forward_pass.encode(source, training=False)
        return [encoded] if (mask := mask_of(encoded)) is None else [encoded, mask]

    traced = Traced(encode, _IDS).graph
    return lambda source: WithMask(dtype=model.dtype_policy, name="with_mask")(traced(source))
