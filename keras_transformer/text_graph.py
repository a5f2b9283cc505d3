"""Texts in, texts out, in TensorFlow ops. Python and the SavedModel both run this graph."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from keras_transformer import decoding
from keras_transformer.data.tokenizer import Tokenizer
from keras_transformer.decoding import Decoded, Shared
from keras_transformer.decoding.options import DecodingOptions
from keras_transformer.decoding.step import Step, pad_last
from keras_transformer.lanes import LANES, on_cpu, side_by_side
from keras_transformer.model import Transformer
from keras_transformer.special_ids import END, PAD, START

EXTRA_LENGTH = 50  # an output may be this much longer than its source (section 6.1)
SLICE_TOKENS = 2048  # bounds memory, whatever a request holds
WIDEST_IN_LANES = 256  # the ops of a wider model are worth splitting between cores
NO_SCORE = -1e9  # JSON has no infinity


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
        output_matrices: Sequence[tf.Variable] = (),  # an export stores them, as its weights never change
    ) -> None:
        self.models, self.tokenizer, self.target_tokenizer, self.options = models, tokenizer, target_tokenizer, options
        self.output_matrices = output_matrices
        self.max_positions = min(model.max_positions or 2**30 for model in models)
        self.max_pieces = min(options.max_source_pieces, self.max_positions - 1)

    def read(self, texts: tf.Tensor, tokenizer: Tokenizer) -> tuple[tf.RaggedTensor, tf.Tensor]:
        """Each text's ids, none for a refused one, and its status."""
        too_long = tf.strings.length(texts) > self.options.max_source_bytes
        texts = tf.where(too_long, "", texts)
        invalid = tf.strings.unicode_transcode(texts, "UTF-8", "UTF-8", errors="replace") != texts
        ids = tokenizer.tokenize(tf.where(invalid, "", texts))
        lengths = ids.row_lengths()
        if self.options.truncate:
            lengths = tf.minimum(lengths, self.max_pieces)
        too_long |= lengths > self.max_pieces
        lengths = tf.where(too_long, tf.zeros_like(lengths), lengths)
        kept = tf.gather(ids.values, tf.ragged.range(ids.row_starts(), ids.row_starts() + lengths))
        return kept, tf.where(too_long, "too_long", tf.where(invalid, "invalid_utf8", "ok"))

    def translate(
        self, texts: tf.Tensor, count: int, prefixes: tf.Tensor | None = None, first_line: tf.Tensor | int = 0
    ) -> Translations:
        """`count` hypotheses for each text. `first_line` numbers the texts' random streams."""
        sources, status = self.read(texts, self.tokenizer)
        lengths = tf.cast(sources.row_lengths(), tf.int32)
        forced = None if prefixes is None else self.read(prefixes, self.target_tokenizer)[0]
        limits = tf.maximum(lengths + EXTRA_LENGTH, self.options.min_length + 1)
        if forced is not None:
            limits += tf.cast(forced.row_lengths(), tf.int32)
        if self.options.max_length is not None:
            limits = tf.fill(tf.shape(lengths), self.options.max_length)
        limits = tf.minimum(limits, self.max_positions)
        longest = tf.maximum(tf.reduce_max(limits), 0)

        outputs = [tf.convert_to_tensor(matrix) for matrix in self.output_matrices or map(output_matrix, self.models)]

        def search(rows: tf.Tensor) -> Decoded:
            prefix = None if forced is None else tf.gather(forced, rows).to_tensor(PAD)
            source = _with_end(sources, rows)
            members = [
                _start_decoding(model, output, source) for model, output in zip(self.models, outputs, strict=True)
            ]
            step, state = decoding.ensemble(*zip(*members, strict=True)) if len(members) > 1 else members[0]
            found = self._search(step, state, tf.gather(limits, rows), count, prefix, first_line + rows)
            return found._replace(ids=pad_last(found.ids, longest), log_probs=pad_last(found.log_probs, longest))

        # What a row gets if it is empty or refused, and so is not searched: one empty text, or none.
        slots = [tf.size(texts), count]
        empty = (status == "ok")[:, None] & (tf.range(count) == 0)
        ids, scores = tf.zeros([*slots, longest], tf.int32), tf.where(empty, 0.0, NO_SCORE)
        blank = Decoded(ids, tf.zeros([*slots, longest]), scores, tf.zeros(slots, tf.int32), empty)
        decoded = self._in_slices(search, lengths, blank)
        written = self.target_tokenizer.detokenize(tf.reshape(decoded.ids, [tf.size(texts) * count, longest]))
        scores = tf.where(tf.math.is_finite(decoded.scores), decoded.scores, NO_SCORE)
        return Translations(tf.reshape(written, slots), decoded._replace(scores=scores), status)

    def score(self, source_texts: tf.Tensor, target_texts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The log-probability of each pair, and its status."""
        sources, source_status = self.read(source_texts, self.tokenizer)
        targets, target_status = self.read(target_texts, self.target_tokenizer)
        status = tf.where(source_status == "ok", target_status, source_status)

        def score_rows(rows: tf.Tensor) -> tf.Tensor:
            source, labels = _with_end(sources, rows), _with_end(targets, rows)
            fed = tf.pad(labels[:, :-1], [[0, 0], [1, 0]], constant_values=START)
            each_model = []
            for model in self.models:
                log_probs = tf.nn.log_softmax(tf.cast(model((source, fed), training=False), tf.float32))
                each_model.append(tf.gather(log_probs, labels, batch_dims=2))
            log_probs = tf.reduce_logsumexp(each_model, axis=0) - math.log(len(self.models))
            return tf.reduce_sum(tf.where(labels != PAD, log_probs, 0.0), axis=1)

        lengths = tf.cast(tf.maximum(sources.row_lengths(), targets.row_lengths()), tf.int32) + 1
        blank = tf.fill(tf.shape(lengths), NO_SCORE)
        return self._in_slices(score_rows, tf.where(status == "ok", lengths, 0), blank), status

    def _search(
        self, step: Step, state: Any, limits: tf.Tensor, count: int, prefix: tf.Tensor | None, streams: tf.Tensor
    ) -> Decoded:
        options = self.options
        step = decoding.forbid(step, self.target_tokenizer.unwritable_ids)
        if options.min_length:
            step = decoding.require_length(step, options.min_length)
        if prefix is not None:
            step, state = decoding.force_prefix(step, state, prefix)
        if options.no_repeat_ngram:
            step, state = decoding.block_ngrams(step, state, options.no_repeat_ngram, batch_size=tf.size(limits))

        if options.sample:
            shape: dict[str, Any] = {name: getattr(options, name) for name in ("temperature", "top_k", "top_p")}
            return decoding.sample(step, state, limits, seed=options.seed, samples=count, streams=streams, **shape)
        if (width := max(options.beam_size, count)) == 1:
            return decoding.greedy(step, state, limits)
        return decoding.beam_search(
            step, state, limits, beam_size=width, n_best=count, length_penalty=options.length_penalty
        )

    def _in_slices(self, function: Callable[[tf.Tensor], Any], lengths: tf.Tensor, results: Any) -> Any:
        """`results`, with `function(rows)` in each row whose length is not 0. A slice's rows have similar lengths."""
        count = tf.math.count_nonzero(lengths, dtype=tf.int32)
        order = tf.argsort(lengths, direction="DESCENDING", stable=True)[:count]
        narrow = on_cpu() and all(model.config.d_model <= WIDEST_IN_LANES for model in self.models)

        def run_slice(first: tf.Tensor, results: Any) -> tuple[tf.Tensor, Any]:
            size = tf.clip_by_value(SLICE_TOKENS // lengths[order[first]], 1, self.options.batch_size)
            size *= LANES if narrow else 1
            rows = order[first : first + size]
            found = _in_lanes(function, rows) if narrow else function(rows)
            return first + size, tf.nest.map_structure(
                lambda old, new: tf.tensor_scatter_nd_update(old, rows[:, None], new), results, found
            )

        return tf.while_loop(lambda first, _: first < count, run_slice, (0, results), parallel_iterations=1)[1]


def _in_lanes(function: Callable[[tf.Tensor], Any], rows: tf.Tensor) -> Any:
    """`function(rows)`. The rows are dealt out in turn, so that the lanes finish together."""
    lanes, places = tf.minimum(LANES, tf.size(rows)), tf.range(tf.size(rows))
    most = tf.range(-(-tf.size(rows) // lanes))

    def run_lane(lane: tf.Tensor) -> Any:
        own = tf.gather(rows, tf.range(lane, tf.size(rows), lanes))
        filled = tf.minimum(most, tf.size(own) - 1)  # lanes must return equal shapes
        return tf.nest.map_structure(lambda part: tf.gather(part, filled), function(own))

    stacked = side_by_side(run_lane, lanes, threads=1)  # an export cannot know the cores that will run it
    return tf.nest.map_structure(
        lambda part: tf.gather_nd(part, tf.stack([places % lanes, places // lanes], 1)), stacked
    )


def output_matrix(model: Transformer) -> tf.Tensor:
    """`[d_model, vocab]`. A product of a few rows with a matrix that is stored transposed is several times slower."""
    return tf.transpose(tf.cast(model.target_embedding.table, model.compute_dtype))


def _start_decoding(model: Transformer, output: tf.Tensor, source: tf.Tensor) -> tuple[Step, Any]:
    def step(tokens: tf.Tensor, position: tf.Tensor, state: Any) -> tuple[tf.Tensor, Any]:
        cache, memory = state
        hidden, cache = model.decode_hidden(tokens, position, cache, memory.value)
        return hidden @ output, (cache, memory)

    return step, (model.decoder.empty_cache(tf.shape(source)[0]), Shared(model.encode(source)))


def _with_end(ids: tf.RaggedTensor, rows: tf.Tensor) -> tf.Tensor:
    """Those rows, each followed by END and padded."""
    chosen = tf.gather(ids, rows)
    padded = tf.pad(chosen.to_tensor(PAD), [[0, 0], [0, 1]])
    return padded + tf.one_hot(chosen.row_lengths(), tf.shape(padded)[1], on_value=END, off_value=0)
