"""CTranslate2's search in place of ours, with the same text handling around it.

It has one length limit for a batch, another length penalty, and other scores. This file makes up for each.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from keras_transformer.decoding import Decoded
from keras_transformer.decoding.lengths import length_discount
from keras_transformer.decoding.step import NO_SCORE
from keras_transformer.export.ctranslate2 import MOST_POSITIONS, framing_of, import_ctranslate2, write_ctranslate2
from keras_transformer.support.errors import InputError
from keras_transformer.support.lanes import decoding_lanes
from keras_transformer.support.special_ids import END
from keras_transformer.support.tracing import Traced
from keras_transformer.translation.engines import OWN_ENGINE
from keras_transformer.translation.engines.cache import open_converted
from keras_transformer.translation.engines.weight_watch import WeightWatch
from keras_transformer.translation.graph import BATCH_TOKENS, TextGraph, Translations
from keras_transformer.translation.handling.strings import TEXTS
from keras_transformer.translation.pipeline import Pipeline, Request

POSITIONS_STEP = 4096  # the table of positions grows by this much, so that most options share one conversion
SCORED_TOKENS = 512  # at a time, as each has a row of logits


def refuse_options(asked: Mapping[str, Any]) -> None:
    if asked.get("sample"):
        raise InputError(
            "CTranslate2 cannot honour sample: its draws cannot follow a seed for each line. "
            f"Pass sample=False (--no-sample), or use the engine {OWN_ENGINE}."
        )


def open_translator(graph: TextGraph, quantization: str, positions: int, fingerprint: bytes) -> Any:
    """A `ctranslate2.Translator` of the graph's model, whose weights have that fingerprint."""
    ctranslate2, config = import_ctranslate2(), graph.models[0].config
    # A small model's products are too small to share between threads, so each lane gets a worker with one.
    lanes = decoding_lanes(config.d_model)
    threads = {"inter_threads": lanes, "intra_threads": 1} if lanes > 1 else {}
    tokenizers = graph.tokenizer.identity, graph.target_tokenizer.identity
    return open_converted(
        "ctranslate2",
        quantization,
        (ctranslate2.__version__, config, positions, tokenizers, fingerprint),
        lambda folder: write_ctranslate2(graph, folder, quantization, positions),
        lambda folder: ctranslate2.Translator(str(folder), **threads),
    )


class Sentence(NamedTuple):
    row: int
    source: list[str]
    start: list[str]  # the model's prompt, and the user's prefix
    limit: int  # the most pieces after the prompt


class Output(NamedTuple):
    pieces: list[str]  # after the prompt, with the end token
    score: float
    log_probs: Sequence[float] = ()


class CTranslate2Pipeline(Pipeline):
    def __init__(self, graph: TextGraph, quantization: str, language: str | None) -> None:
        super().__init__(graph, language)
        target, self.quantization = graph.target_tokenizer, quantization
        framing = framing_of(graph)
        self.before_source, self.after_source = framing["source_prefix"], framing["source_suffix"]
        self.prompt = framing["target_prefix"]
        self.ids = {piece: index for index, piece in enumerate(target.pieces(range(target.vocab_size)))}
        self.end, *self.unwritable = target.pieces([END, *target.unwritable_ids])
        self.read_sources = Traced(lambda texts: graph.read(texts, graph.tokenizer), TEXTS)
        self.read_prefixes = Traced(lambda texts: graph.read(texts, target)[0], TEXTS)
        ids = tf.TensorSpec([None, None], tf.int32)
        self.write = tf.function(partial(target.detokenize), input_signature=[ids], autograph=False)
        self._converted: Any = None
        self._watch, self._seen = WeightWatch(graph.models[0]), b""

    def search(self, texts: tf.Tensor, request: Request, wanted: tf.Tensor | None = None) -> Translations:
        if wanted is not None:  # the engine cannot force a phrase, so this rare second search is ours
            return super().search(texts, request, wanted)
        refuse_options({"sample": self.options.sample})
        self._follow_the_weights()
        ids, status = self.read_sources(texts)
        sources = list(map(self.graph.tokenizer.pieces, ids.to_list()))
        prefixes = [list[str]()] * len(sources)
        if request.prefixes is not None:
            prefixes = list(map(self.graph.target_tokenizer.pieces, self.read_prefixes(request.prefixes).to_list()))
        limits = self.graph.limits(*(np.array(list(map(len, side)), np.int32) for side in (sources, prefixes))).numpy()
        sentences = [
            Sentence(row, self.before_source + source + self.after_source, self.prompt + prefix, int(limits[row]))
            for row, (source, prefix) in enumerate(zip(sources, prefixes, strict=True))
            if source
        ]
        found = [[Output([], 0.0)] if each == b"ok" else [] for each in status.numpy()]
        for batch in _batches(sentences, self.options.batch_size):
            for sentence, outputs in zip(batch, self._best(batch, request), strict=True):
                found[sentence.row] = outputs
        decoded = self._decoded(found, request.hypotheses)
        written = self.write(decoded.ids.reshape(-1, decoded.ids.shape[2]))
        return Translations(tf.reshape(written, decoded.scores.shape), Decoded(*map(tf.constant, decoded)), status)

    def _follow_the_weights(self) -> None:
        """The engine has a copy of them. It is made again when any has changed."""
        if (content := self._watch.fingerprint()) == self._seen:
            return
        most = self.graph.max_pieces
        around = len(self.before_source + self.after_source)
        needed = max(most + around, int(self.graph.limits(most, most)) + len(self.prompt)) + 1
        if needed > MOST_POSITIONS:
            raise InputError(f"CTranslate2 cannot honour max_source_pieces={most}. Lower it.")
        positions = -(-needed // POSITIONS_STEP) * POSITIONS_STEP
        self._converted, self._seen = open_translator(self.graph, self.quantization, positions, content), content

    def _best(self, batch: list[Sentence], request: Request) -> list[list[Output]]:
        """The engine finishes a beam's worth of hypotheses, and our length penalty ranks them."""

        def rank(output: Output) -> float:
            return output.score * length_discount(len(output.pieces), self.options.length_penalty)

        found = self._searched(batch, max(self.options.beam_size, request.hypotheses))
        # Its scores leave a prefix out, and share the probability of a blocked piece among the others.
        if skewed := request.prefixes is not None or self.options.no_repeat_ngram:
            found = self._rescored(batch, found)
        best = [sorted(outputs, key=rank, reverse=True)[: request.hypotheses] for outputs in found]
        return self._rescored(batch, best) if request.log_probs and not skewed else best

    def _searched(self, batch: list[Sentence], width: int) -> list[list[Output]]:
        """Under the batch's lowest limit, and again under its own for a sentence that this cut.

        A score only falls. So where no cut hypothesis is among the best, a higher limit would change nothing.
        """
        limit, skipped = min(sentence.limit for sentence in batch), len(self.prompt)
        results = self._converted.translate_batch(
            [sentence.source for sentence in batch],
            [sentence.start for sentence in batch],
            max_batch_size=-(-len(batch) // self._converted.num_translators),
            beam_size=width,
            num_hypotheses=width,
            length_penalty=0,
            min_decoding_length=skipped + min(self.options.min_length, limit),
            max_decoding_length=skipped + limit,
            max_input_length=0,  # or it cuts a long source in silence
            no_repeat_ngram_size=self.options.no_repeat_ngram or 0,
            suppress_sequences=[[piece] for piece in self.unwritable],
            return_end_token=True,
            return_scores=True,
        )
        found = {
            sentence.row: [
                Output(pieces[skipped:], score)
                for pieces, score in zip(result.hypotheses, result.scores, strict=True)
                if score > NO_SCORE
            ]
            for sentence, result in zip(batch, results, strict=True)
        }
        cut = [each for each in batch if each.limit > limit and not all(map(self._ends, found[each.row]))]
        for _, group in groupby(cut, lambda sentence: sentence.limit):
            alike = list(group)
            found.update(zip((sentence.row for sentence in alike), self._searched(alike, width), strict=True))
        return list(found.values())

    def _rescored(self, batch: list[Sentence], found: list[list[Output]]) -> list[list[Output]]:
        """With the model's own log-probability of each piece, which costs one more pass."""
        pairs = [(sentence, output) for sentence, outputs in zip(batch, found, strict=True) for output in outputs]
        results = iter(
            self._converted.score_batch(
                [sentence.source for sentence, _ in pairs],
                [self.prompt + [piece for piece in output.pieces if piece != self.end] for _, output in pairs],
                max_batch_size=SCORED_TOKENS,
                batch_type="tokens",
                max_input_length=0,
            )
        )

        def rescored(output: Output) -> Output:
            log_probs = next(results).log_probs[len(self.prompt) :][: len(output.pieces)]
            return Output(output.pieces, sum(log_probs), log_probs)

        return [[rescored(output) for output in outputs] for outputs in found]

    def _ends(self, output: Output) -> bool:
        return not output.pieces or output.pieces[-1] == self.end

    def _decoded(self, found: list[list[Output]], count: int) -> Decoded:
        """As NumPy arrays."""
        slots = len(found), count
        pieces = *slots, max([1, *(len(output.pieces) for outputs in found for output in outputs)])
        ids, log_probs = np.zeros(pieces, np.int32), np.zeros(pieces, np.float32)
        scores, lengths = np.full(slots, NO_SCORE, np.float32), np.zeros(slots, np.int32)
        finished = np.zeros(slots, bool)
        for row, outputs in enumerate(found):
            for slot, output in enumerate(outputs):
                at = row, slot
                ids[at][: len(output.pieces)] = [self.ids[piece] for piece in output.pieces]
                log_probs[at][: len(output.log_probs)] = output.log_probs
                scores[at], lengths[at], finished[at] = output.score, len(output.pieces), self._ends(output)
        return Decoded(ids, log_probs, scores, lengths, finished)


def _batches(sentences: list[Sentence], most: int) -> Iterator[list[Sentence]]:
    """Of similar lengths, and of a bounded number of pieces."""
    waiting = sorted(sentences, key=lambda sentence: len(sentence.source), reverse=True)
    while waiting:
        size = max(1, min(most, BATCH_TOKENS // len(waiting[0].source)))
        yield waiting[:size]
        del waiting[:size]
