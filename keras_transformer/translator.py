"""Text to text."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, Self

import keras
import numpy as np
import tensorflow as tf

from keras_transformer import storage
from keras_transformer.data.tokenizer import Tokenizer
from keras_transformer.decoding import expected_chrf
from keras_transformer.decoding.options import DecodingOptions
from keras_transformer.errors import InputError, TextError
from keras_transformer.export import export_model
from keras_transformer.files import PathLike
from keras_transformer.model import Transformer
from keras_transformer.options import check_names
from keras_transformer.special_ids import END, START
from keras_transformer.text_graph import NO_SCORE, TextGraph

WINDOW = 1024  # texts that are sorted by length together
_TEXTS = tf.TensorSpec([None], tf.string)


@dataclass(frozen=True)
class Hypothesis:
    """One candidate translation.

    Attributes:
        text: The translation.
        score: The sum of `log_probs`. The length penalty only ranks.
        finished: False if the length limit cut it.
        pieces: Its pieces, the end token included.
        log_probs: The log-probability of each piece.
    """

    text: str
    score: float
    finished: bool
    pieces: tuple[str, ...]
    log_probs: tuple[float, ...]


class Attention(NamedTuple):
    """Where the model looks for one pair. Weights are `[layers, heads, queries, keys]`.

    Attributes:
        source: The source's pieces, with the end token.
        target: The pieces that the decoder writes, with the end token.
        encoder: From source to source.
        decoder: From the step that writes each target piece to the start token and the pieces before.
        cross: From the step that writes each target piece to the source.
    """

    source: list[str]
    target: list[str]
    encoder: np.ndarray
    decoder: np.ndarray
    cross: np.ndarray

    def labelled(self, kind: str) -> tuple[list[str], list[str], np.ndarray]:
        """The queries' pieces, the keys' pieces and the weights of "encoder", "decoder" or "cross"."""
        keys = {"encoder": self.source, "decoder": ["<s>", *self.target[:-1]], "cross": self.source}
        check_names([kind], keys, "the kinds of attention")
        return self.source if kind == "encoder" else self.target, keys[kind], getattr(self, kind)


class Translator:
    """A model with its tokenizer and its way of decoding.

    Args:
        model: A `Transformer`.
        tokenizer: The tokenizer that it was trained with.
        target_tokenizer: The target's, if the model has two vocabularies.
        options: Fields of `DecodingOptions`. They are saved with the translator, and each call may override them.
    """

    def __init__(
        self, model: Transformer, tokenizer: Tokenizer, *, target_tokenizer: Tokenizer | None = None, **options: Any
    ) -> None:
        if keras.backend.backend() != "tensorflow":
            raise InputError("Translator needs Keras's TensorFlow back end. Set KERAS_BACKEND=tensorflow.")
        self.model, self.tokenizer, self.target_tokenizer = model, tokenizer, target_tokenizer or tokenizer
        self.options = DecodingOptions().with_changes(**options)
        self._others: list[Transformer] = []
        self._traced = lru_cache(maxsize=16)(self._trace)
        sizes = (model.source_embedding.vocab_size, model.target_embedding.vocab_size)
        if sizes != (pieces := (tokenizer.vocab_size, self.target_tokenizer.vocab_size)):
            raise InputError(
                f"The model has {sizes} source and target ids, but the tokenizers have {pieces}. Make the config "
                "with vocab_size=tokenizer.vocab_size, and pass target_tokenizer if there are two vocabularies."
            )

    @classmethod
    def ensemble(cls, translators: Sequence[Self]) -> Self:
        """A translator that averages the probabilities of several. It decodes with the first one's options."""
        if len({(each.tokenizer.model, each.target_tokenizer.model) for each in translators}) != 1:
            raise InputError("An ensemble needs translators that share a tokenizer. Train them with --tokenizer-from.")
        first = translators[0]
        combined = cls(first.model, first.tokenizer, target_tokenizer=first.target_tokenizer, **vars(first.options))
        combined._others = [model for each in translators for model in (each.model, *each._others)][1:]
        return combined

    def translate(self, texts: Iterable[str], *, prefixes: Iterable[str] | None = None, **options: Any) -> list[str]:
        """The best translation of each text, in the input's order.

        `candidates` tells whether the length limit cut it.

        Args:
            prefixes: For each text, what its translation must begin with.
        """
        chosen = self.options.with_changes(**{**options, "n_best": 1})
        return [found[0].text for found in self._candidates(texts, prefixes, chosen)]

    def candidates(
        self, texts: Iterable[str], *, prefixes: Iterable[str] | None = None, first_line: int = 0, **options: Any
    ) -> list[list[Hypothesis]]:
        """For each text, up to `n_best` hypotheses, best first. By default `beam_size` of them, or one sample.

        Args:
            first_line: How many texts came before these, so that a file sampled in parts equals one sampled whole.
        """
        return list(self._candidates(texts, prefixes, self.options.with_changes(**options), first_line))

    def score(self, sources: Iterable[str], targets: Iterable[str], **options: Any) -> list[float]:
        """The log-probability of each target given its source, the end token included."""
        chosen = self.options.with_changes(**options)
        left = self._checked(sources, "sources", self.tokenizer, chosen)
        right = self._checked(targets, "targets", self.target_tokenizer, chosen, count=len(left))
        score = self._traced("score", chosen)
        windows = (score(left[at : at + WINDOW], right[at : at + WINDOW])[0] for at in range(0, len(left), WINDOW))
        return [value for window in windows for value in window.numpy().tolist()]

    def attention(self, source: str, target: str | None = None, **options: Any) -> Attention:
        """Every head's weights for one text and its translation, or for a given target."""
        chosen = self.options.with_changes(**options)
        graph = self._graph(chosen)

        def ids(text: str, name: str, tokenizer: Tokenizer) -> list[int]:
            return graph.read(self._checked([text], name, tokenizer, chosen), tokenizer)[0].to_list()[0]

        source_ids = [*ids(source, "source", self.tokenizer), END]
        target = self.translate([source], **options)[0] if target is None else target
        target_ids = ids(target, "target", self.target_tokenizer)
        weights = self.model.attention_weights(tf.constant([source_ids]), tf.constant([[START, *target_ids]]))
        arrays = {kind: tf.cast(tf.concat(layers, axis=0), tf.float32).numpy() for kind, layers in weights.items()}
        return Attention(self.tokenizer.pieces(source_ids), self.target_tokenizer.pieces([*target_ids, END]), **arrays)

    def save(self, folder: PathLike) -> None:
        """Write the translator into `folder`, atomically and without optimizer state."""
        if self._others:
            raise InputError("An ensemble cannot be saved as one folder. Save each of its translators.")
        storage.save(Path(folder), storage.Stored(self.model, self.tokenizer, self.target_tokenizer, self.options))

    @classmethod
    def load(cls, folder: PathLike) -> Self:
        """Open what `save` or `keras-transformer train` wrote. No code from the folder runs."""
        model, tokenizer, target_tokenizer, options = storage.load(Path(folder))
        return cls(model, tokenizer, target_tokenizer=target_tokenizer, **vars(options))

    def export(
        self, folder: PathLike, *, format: str = "savedmodel", quantization: str = "float32", **options: Any
    ) -> Path:
        """Write the model for serving, with its decoding options baked in, and return its path.

        Args:
            format: "savedmodel" writes the next numbered version under `folder`. "ctranslate2" writes `folder` itself.
            quantization: For CTranslate2, "float32" or "int8".
        """
        if format == "ctranslate2" and options:
            raise InputError(f"CTranslate2 cannot bake in {next(iter(options))}. Its callers pass decoding options.")
        return export_model(self._graph(self.options.with_changes(**options)), Path(folder), format, quantization)

    def _graph(self, options: DecodingOptions) -> TextGraph:
        return TextGraph([self.model, *self._others], self.tokenizer, self.target_tokenizer, options)

    def _trace(self, task: str, options: DecodingOptions) -> Callable[..., Any]:
        """One graph for every batch size and length."""
        graph = self._graph(options)
        if task == "score":
            return tf.function(graph.score, input_signature=[_TEXTS, _TEXTS], autograph=False)

        def translate(texts: tf.Tensor, prefixes: tf.Tensor, first_line: tf.Tensor) -> Any:
            count = options.mbr or options.list_length
            return graph.translate(texts, count, prefixes if task == "complete" else None, first_line)

        return tf.function(translate, input_signature=[_TEXTS, _TEXTS, tf.TensorSpec([], tf.int32)], autograph=False)

    def _candidates(
        self, texts: Iterable[str], prefixes: Iterable[str] | None, options: DecodingOptions, first_line: int = 0
    ) -> Iterator[list[Hypothesis]]:
        sources = self._checked(texts, "texts", self.tokenizer, options)
        starts = sources[:0]
        if prefixes is not None:
            starts = self._checked(prefixes, "prefixes", self.target_tokenizer, options, count=len(sources))
        translate = self._traced("translate" if prefixes is None else "complete", options)
        for at in range(0, len(sources), WINDOW):
            found = translate(sources[at : at + WINDOW], starts[at : at + WINDOW], first_line + at)
            for row in zip(found.texts.numpy(), *(part.numpy() for part in found.decoded), strict=True):
                hypotheses = [self._hypothesis(*slot) for slot in zip(*row, strict=True) if slot[3] > NO_SCORE]
                if not hypotheses:
                    raise InputError("The model gives no finite score. Its weights hold NaN: train it again.")
                if options.mbr:
                    gains = expected_chrf([hypothesis.text for hypothesis in hypotheses])
                    hypotheses = [hypotheses[index] for index in np.argsort(np.negative(gains), kind="stable")]
                yield hypotheses[: options.list_length]

    def _hypothesis(
        self, text: bytes, ids: np.ndarray, log_probs: np.ndarray, score: float, length: int, finished: bool
    ) -> Hypothesis:
        pieces = tuple(self.target_tokenizer.pieces(ids[:length]))
        return Hypothesis(text.decode(), float(score), bool(finished), pieces, tuple(log_probs[:length].tolist()))

    def _checked(
        self, texts: Iterable[str], name: str, tokenizer: Tokenizer, options: DecodingOptions, count: int | None = None
    ) -> tf.Tensor:
        """The texts as a tensor, once all are known to be acceptable, so that no work is lost to a late one."""
        if isinstance(texts, str | bytes):
            raise TypeError(f"{name} must be a list of strings, not one string. Pass [text].")
        encoded, max_pieces, max_bytes = [], self._graph(options).max_pieces, options.max_source_bytes
        for number, text in enumerate(texts, start=1):
            if not isinstance(text, str):
                raise TypeError(f"Line {number} of {name} is {text!r:.60}, but must be a string.")
            try:
                content = text.encode()
            except UnicodeEncodeError:
                raise TextError(name, number, "is not valid Unicode. Read it again with the right encoding.") from None
            if options.truncate:
                content = content[:max_bytes].decode(errors="ignore").encode()
            elif len(content) > max_bytes or tokenizer.count_pieces(text) > max_pieces:
                remedy = "Split it into sentences, or pass truncate=True (--truncate)."
                raise TextError(
                    name, number, f"is too long: over {max_pieces:,} pieces or {max_bytes:,} bytes. {remedy}"
                )
            encoded.append(content)
        if count is not None and count != len(encoded):
            raise InputError(f"Got {len(encoded)} {name} for {count} texts. Give one for each.")
        return tf.constant(encoded, tf.string)
