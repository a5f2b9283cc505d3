"""From sentences to translations: tokenize, search, detokenize. Python and the SavedModel both run this graph."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import tensorflow as tf

from keras_transformer.data.batching.framing import frame_source, frame_target
from keras_transformer.data.tokenizer.tags import tagged
from keras_transformer.data.tokenizer.tokenizer import Tokenizer
from keras_transformer.decoding import Decoded
from keras_transformer.decoding.options import DecodingOptions
from keras_transformer.decoding.search import Randomness, output_limits
from keras_transformer.decoding.step import NO_SCORE
from keras_transformer.model import Transformer
from keras_transformer.support.lanes import rows_in_lanes
from keras_transformer.support.special_ids import PAD
from keras_transformer.support.tensors import pad_last, with_rows
from keras_transformer.support.tracing import Traced
from keras_transformer.translation.engines.tensorflow import Engine, TensorFlowEngine
from keras_transformer.translation.sentence_search import SentenceBatch, SentenceSearch
from keras_transformer.translation.whole_passes import WholePasses

BATCH_TOKENS = 2048  # bounds memory, whatever a request holds
MOST_SLOTS = 2**23  # for the pieces of all hypotheses in one call from Python
_TEXTS = tf.TensorSpec([None], tf.string)


class Translations(NamedTuple):
    texts: tf.Tensor  # [batch, n]
    decoded: Decoded
    status: tf.Tensor  # [batch]


class TextGraph:
    """Decoding with fixed options. No row can make an op fail, so a bad row never affects its neighbours.

    `make_engine` gets this graph, and gives what runs its search.
    """

    def __init__(
        self,
        models: Sequence[Transformer],
        tokenizer: Tokenizer,
        target_tokenizer: Tokenizer,
        options: DecodingOptions,
        make_engine: Callable[["TextGraph"], Engine] | None = None,
    ) -> None:
        self.models, self.tokenizer, self.target_tokenizer, self.options = models, tokenizer, target_tokenizer, options
        self.sentence_search = SentenceSearch(models, target_tokenizer, options)
        self.max_positions = self.sentence_search.max_positions
        self.tag_ids = tokenizer.ids(tagged(options.tag, ""))
        around_source = len(tokenizer.source_prefix) + len(self.tag_ids) + 1 + len(tokenizer.source_suffix)
        self.max_pieces = min(options.max_source_pieces, self.max_positions - around_source)
        self.longest_source = self.max_pieces + around_source
        self.passes = WholePasses(models, self.max_positions, self.longest_source)
        self.engine = (
            TensorFlowEngine(self.sentence_search, self.longest_source) if make_engine is None else make_engine(self)
        )
        self.traced_score = Traced(self.score, _TEXTS, _TEXTS)

    def translate(
        self,
        texts: tf.Tensor,
        count: int,
        prefixes: tf.Tensor | None = None,
        randomness: tuple[tf.Tensor, tf.Tensor] | None = None,
        phrases: tf.RaggedTensor | None = None,
    ) -> Translations:
        """`count` hypotheses for each screened text, which hold its `phrases` of ids.

        To sample, `randomness` is a seed and a stream number for each text.
        """
        sources, status = self.read(texts, self.tokenizer)
        prefix_ids = None if prefixes is None else self.read(prefixes, self.target_tokenizer)[0]

        decoded = self._search(sources, status == "ok", count, prefix_ids, phrases, randomness)

        rows, _, longest = tf.unstack(tf.shape(decoded.ids))
        written = self.target_tokenizer.detokenize(tf.reshape(decoded.ids, [rows * count, longest]))
        return Translations(tf.reshape(written, [rows, count]), decoded, status)

    def score(self, source_texts: tf.Tensor, target_texts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The log-probability of each pair, and its status."""
        sources, source_status = self._screen_and_read(source_texts, self.tokenizer)
        targets, target_status = self._screen_and_read(target_texts, self.target_tokenizer)
        status = _first_fault(source_status, target_status)

        def score_rows(rows: tf.Tensor) -> tf.Tensor:
            fed, labels = frame_target(tf.gather(targets, rows), self.target_tokenizer)
            return self.passes.scores(self.frame(tf.gather(sources, rows)), fed, labels)

        lengths = tf.maximum(_lengths(sources), _lengths(targets)) + 1
        unscored = tf.fill(tf.shape(lengths), NO_SCORE)
        return self._in_batches(score_rows, tf.where(status == "ok", lengths, 0), unscored), status

    def screen(self, texts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The texts, with a blank for each that is refused, and their status."""
        too_long = tf.strings.length(texts) > self.options.max_source_bytes
        texts = tf.where(too_long, "", texts)
        invalid = tf.strings.unicode_transcode(texts, "UTF-8", "UTF-8", errors="replace") != texts
        status = tf.where(too_long, "too_long", tf.where(invalid, "invalid_utf8", "ok"))
        return tf.where(invalid, "", texts), status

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
        """Padded, and with the tokens that the model expects around each."""
        return frame_source(sources, self.tokenizer, self.tag_ids)

    def limits(self, source_lengths: Any, forced_tokens: Any = 0) -> tf.Tensor:
        """The most pieces in each output, with its end token. See `output_limits`."""
        return output_limits(
            self.options, source_lengths, self.sentence_search.room, forced_tokens, xp=tf.experimental.numpy
        )

    @cached_property
    def most_rows(self) -> int:
        """How many texts one call may take, as each hypothesis gets room for the longest output."""
        options = self.options
        with tf.init_scope():
            longest = int(self.limits(min(self.max_pieces, 1024)))
        hypotheses = max(options.mbr or options.list_length, options.beam_size)
        return max(1, MOST_SLOTS // (longest * hypotheses))

    def _screen_and_read(self, texts: tf.Tensor, tokenizer: Tokenizer) -> tuple[tf.RaggedTensor, tf.Tensor]:
        texts, screened = self.screen(texts)
        ids, read = self.read(texts, tokenizer)
        return ids, _first_fault(screened, read)

    def _search(
        self,
        sources: tf.RaggedTensor,
        accepted: tf.Tensor,
        count: int,
        prefixes: tf.RaggedTensor | None,
        phrases: tf.RaggedTensor | None,
        randomness: tuple[tf.Tensor, tf.Tensor] | None,
    ) -> Decoded:
        forced_tokens = 0 if prefixes is None else _lengths(prefixes)
        if phrases is not None:
            forced_tokens += _lengths(phrases.merge_dims(1, 2))
        limits = self.limits(_lengths(sources), forced_tokens)
        longest = tf.maximum(tf.reduce_max(limits), 0)
        search_batch = self.engine.searcher(count)

        def search_rows(rows: tf.Tensor) -> Decoded:
            batch = SentenceBatch(
                source=self.frame(tf.gather(sources, rows)),
                limits=tf.gather(limits, rows),
                prefix=None if prefixes is None else tf.gather(prefixes, rows).to_tensor(PAD),
                phrases=None if phrases is None else tf.gather(phrases, rows).to_tensor(PAD),
                randomness=None if randomness is None else Randomness(randomness[0], tf.gather(randomness[1], rows)),
            )
            found = search_batch(batch)
            return found._replace(ids=pad_last(found.ids, longest), log_probs=pad_last(found.log_probs, longest))

        decoded = self._in_batches(search_rows, _lengths(sources), _unsearched(accepted, count, longest))
        return decoded._replace(scores=tf.where(tf.math.is_finite(decoded.scores), decoded.scores, NO_SCORE))

    def _in_batches(self, function: Callable[[tf.Tensor], Any], lengths: tf.Tensor, results: Any) -> Any:
        """`results`, with `function(rows)` in each row whose length is not 0. A batch's rows have similar lengths."""
        count = tf.math.count_nonzero(lengths, dtype=tf.int32)
        order = tf.argsort(lengths, direction="DESCENDING", stable=True)[:count]
        lanes, most_rows = self.engine.lanes, min(self.options.batch_size, BATCH_TOKENS)

        def run_batch(first: tf.Tensor, results: Any) -> tuple[tf.Tensor, Any]:
            size = lanes * tf.clip_by_value(BATCH_TOKENS // lengths[order[first]], 1, most_rows)
            rows = order[first : first + size]
            found = rows_in_lanes(function, rows) if lanes > 1 else function(rows)
            return first + size, tf.nest.map_structure(lambda old, new: with_rows(old, rows, new), results, found)

        return tf.while_loop(lambda first, _: first < count, run_batch, (0, results), parallel_iterations=1)[1]


def _lengths(ids: tf.RaggedTensor) -> tf.Tensor:
    return tf.cast(ids.row_lengths(), tf.int32)


def _first_fault(status: tf.Tensor, later: tf.Tensor) -> tf.Tensor:
    return tf.where(status == "ok", later, status)


def _unsearched(accepted: tf.Tensor, count: int, longest: tf.Tensor) -> Decoded:
    """What a row gets that is not searched: one empty output if its text was empty, and none if it was refused."""
    exists = accepted[:, None] & (tf.range(count) == 0)  # [rows, count]
    tokens = [tf.size(accepted), count, longest]
    return Decoded(
        ids=tf.zeros(tokens, tf.int32),
        log_probs=tf.zeros(tokens),
        scores=tf.where(exists, 0.0, NO_SCORE),
        lengths=tf.zeros_like(exists, tf.int32),
        finished=exists,
    )
