"""Text to text."""

import logging
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from keras_transformer.convert.export import export_model
from keras_transformer.convert.pretrained import import_model
from keras_transformer.data.framing import frame_source, frame_target
from keras_transformer.decoding import Decoded, expected_chrf
from keras_transformer.errors import InputError, listed
from keras_transformer.files import PathLike, local_path
from keras_transformer.model import Transformer
from keras_transformer.options import check_names
from keras_transformer.progress import counting_lines, is_watched
from keras_transformer.text.special_ids import END
from keras_transformer.text.tokenizer import Tokenizer
from keras_transformer.translation import storage
from keras_transformer.translation.evaluation import TOKENIZERS, Evaluation, evaluate_outputs
from keras_transformer.translation.graph import NO_SCORE, TextGraph
from keras_transformer.translation.inputs import as_strings, check_count, checked_texts, warn_of_unspelt
from keras_transformer.translation.options import WINDOW, DecodingOptions
from keras_transformer.translation.results import Attention, Hypothesis, Origin

logger = logging.getLogger(__name__)

WATCHED_WINDOW = 128  # so that a bar moves


class Translator:
    """A model with its tokenizer and its way of decoding.

    `origin` is an imported model's `Origin`, and `folder` is where `load` or `train` found it. Each may be None.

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
        self.origin: Origin | None = None
        self.folder: Path | None = None
        self.languages: tuple[str | None, str | None] = (None, None)
        self.tags: tuple[str, ...] = (self.options.tag,) if self.options.tag else ()
        self._others: list[Transformer] = []
        self._graphs, self._graphs_hold = lru_cache(maxsize=16)(self._new_graph), list[object]()
        self._check_sizes()

    @classmethod
    def from_pretrained(
        cls,
        name_or_folder: PathLike,
        *,
        source_language: str | None = None,
        target_language: str | None = None,
        prefix: str | None = None,
        revision: str | None = None,
        **options: Any,
    ) -> Self:
        """Import a Marian (OPUS-MT), T5 or M2M100 (NLLB) model, by its Hugging Face name or from a folder.

        Args:
            source_language: A code such as "en". A model of one direction needs neither language.
            target_language: A code such as "de".
            prefix: For T5, the words to put before each text, in place of its own for the languages.
            revision: A branch, tag or commit on Hugging Face.
        """
        DecodingOptions().with_changes(**options)
        stored = import_model(name_or_folder, source_language, target_language, prefix, revision)
        return cls._from_stored(stored._replace(options=stored.options.with_changes(**options)))

    @classmethod
    def load(cls, folder: PathLike) -> Self:
        """Open what `save`, `train` or `import` wrote, or the last checkpoint of a run that has not ended.

        No code from the folder runs. A model with layers of your own needs their classes to be defined.
        """
        return cls._from_stored(storage.load(local_path(folder)), Path(folder))

    @classmethod
    def ensemble(cls, translators: Sequence[Self]) -> Self:
        """A translator that averages the probabilities of several. It decodes with the first one's options."""
        if len({(each.tokenizer.identity, each.target_tokenizer.identity) for each in translators}) != 1:
            raise InputError("An ensemble needs translators that share a tokenizer. Train them with --tokenizer-from.")
        combined = cls._from_stored(translators[0]._stored())
        combined._others = [model for each in translators for model in (each.model, *each._others)][1:]
        return combined

    def translate(self, texts: Iterable[str], *, prefixes: Iterable[str] | None = None, **options: Any) -> list[str]:
        """The best translation of each text, in the input's order.

        `candidates` tells whether the length limit cut it.

        Args:
            prefixes: For each text, what its translation must begin with.
        """
        return [found[0].text for found in self.candidates(texts, prefixes=prefixes, **{**options, "n_best": 1})]

    def candidates(
        self, texts: Iterable[str], *, prefixes: Iterable[str] | None = None, first_line: int = 0, **options: Any
    ) -> list[list[Hypothesis]]:
        """For each text, up to `n_best` hypotheses, best first. By default `beam_size` of them, or one sample.

        Args:
            first_line: How many texts came before these, so that a file sampled in parts equals one sampled whole.
        """
        chosen = self.options.with_changes(**options)
        sources, starts = self._checked(chosen, first_line, texts=texts, prefixes=prefixes)
        return self._search(sources, starts, chosen, first_line)

    def score(
        self, sources: Iterable[str], targets: Iterable[str], *, first_line: int = 0, **options: Any
    ) -> list[float]:
        """The log-probability of each target given its source, the end token included.

        Args:
            first_line: How many pairs came before these, for the line numbers in warnings.
        """
        chosen = self.options.with_changes(**options)
        left, right = self._checked(chosen, first_line, sources=sources, targets=targets)
        score, scores = self._graph(chosen).traced_score, []
        for at in range(0, len(left), WINDOW):
            scores += score(left[at : at + WINDOW], right[at : at + WINDOW])[0].numpy().tolist()
        return scores

    def evaluate(
        self, sources: Iterable[str], references: Iterable[str], *, tokenize: str = "13a", **options: Any
    ) -> Evaluation:
        """Translate a test set and score it, as `keras-transformer evaluate` does.

        Args:
            tokenize: sacreBLEU's tokenizer: "13a", "intl", "zh", "char", or "none" for tokenized text.
        """
        check_names([tokenize], TOKENIZERS, "sacreBLEU's tokenizers")
        chosen, references = self.options.with_changes(**{**options, "n_best": 1}), as_strings(references, "references")
        texts, _ = self._checked(chosen, sources=sources, prefixes=None)
        check_count("references", len(references), len(texts))
        if not texts:
            raise InputError("There are no sentences to evaluate on. Give at least one.")
        with counting_lines(len(texts)) as count:
            best = [found[0] for found in self._search(texts, None, chosen, on_progress=count)]
        if cut := sum(not each.finished for each in best):
            logger.warning(f"The length limit cut {cut} translation(s). --max-length raises it.")
        return evaluate_outputs([each.text for each in best], references, tokenize=tokenize)

    def attention(self, source: str, target: str | None = None, **options: Any) -> Attention:
        """Every head's weights for one text and its translation, or for a given target."""
        chosen = self.options.with_changes(**options)
        target = self.translate([source], **options)[0] if target is None else target
        texts, graph = self._checked(chosen, source=[source], target=[target]), self._graph(chosen)
        source_ids = frame_source(graph.read(tf.constant(texts[0]), self.tokenizer)[0], self.tokenizer)
        fed = frame_target(graph.read(tf.constant(texts[1]), self.target_tokenizer)[0], self.target_tokenizer)[0]
        weights = self.model.attention_weights(source_ids, fed)
        arrays = {kind: tf.cast(tf.concat(layers, axis=0), tf.float32).numpy() for kind, layers in weights.items()}
        written = self.target_tokenizer.pieces([*fed.numpy()[0, 1:], END])
        return Attention(self.tokenizer.pieces(source_ids.numpy()[0]), written, **arrays)

    def save(self, folder: PathLike) -> None:
        """Write the translator into `folder`, atomically, with LoRA adapters merged and no optimizer state."""
        if self._others:
            raise InputError("An ensemble cannot be saved as one folder. Save each of its translators.")
        self._check_sizes()
        storage.save(local_path(folder), self._stored())

    def export(
        self, folder: PathLike, *, format: str = "savedmodel", quantization: str = "float32", **options: Any
    ) -> Path:
        """Write the model for serving, with its decoding options baked in, and return its path.

        The export is published only if it scores some pairs as this translator does.

        Args:
            format: "savedmodel" writes the next numbered version under `folder`. "ctranslate2" writes `folder` itself.
            quantization: For CTranslate2, "float32" or "int8".
        """
        graph = self._graph(self.options.for_export(options, bakes_in=format != "ctranslate2"))
        return export_model(graph, local_path(folder), format, quantization)

    @classmethod
    def _from_stored(cls, stored: storage.Stored, folder: Path | None = None) -> Self:
        translator = cls(
            stored.model, stored.tokenizer, target_tokenizer=stored.target_tokenizer, **vars(stored.options)
        )
        translator.origin, translator.folder = stored.origin, folder
        translator.languages, translator.tags = stored.languages, stored.tags
        return translator

    def _stored(self) -> storage.Stored:
        return storage.Stored(
            self.model, self.tokenizer, self.target_tokenizer, self.options, self.origin, self.languages, self.tags
        )

    def _check_sizes(self) -> None:
        sizes = (self.model.source_embedding.vocab_size, self.model.target_embedding.vocab_size)
        if sizes != (pieces := (self.tokenizer.vocab_size, self.target_tokenizer.vocab_size)):
            raise InputError(
                f"The model has {sizes} source and target ids, but the tokenizers have {pieces}. Make the config "
                "with vocab_size=tokenizer.vocab_size, and pass target_tokenizer if there are two vocabularies."
            )

    def _with_tag(self, options: DecodingOptions) -> DecodingOptions:
        tag, names = options.tag or "", listed(filter(None, self.tags))
        if tag in (self.tags or [""]):
            return options
        if not tag and len(self.tags) == 1:
            return options.with_changes(tag=self.tags[0])
        if not self.tags:
            raise InputError(f"The translator was trained with no tags, so {tag!r} means nothing to it. Leave it out.")
        raise InputError(f"The translator was trained with the tags {names}. Choose one with tag= (--tag).")

    def _graph(self, options: DecodingOptions) -> TextGraph:
        """A trace holds on to tokenizers and variables. Another model, new adapters or quantizing replace those."""
        held = [self.tokenizer, self.target_tokenizer, *(w for m in (self.model, *self._others) for w in m.weights)]
        if list(map(id, held)) != list(map(id, self._graphs_hold)):
            self._check_sizes()
            self._graphs.cache_clear()
            self._graphs_hold = held
        return self._graphs(self._with_tag(options).with_changes(seed=0))  # the seed is an input

    def _new_graph(self, options: DecodingOptions) -> TextGraph:
        return TextGraph([self.model, *self._others], self.tokenizer, self.target_tokenizer, options)

    def _checked(self, options: DecodingOptions, first_line: int = 0, **sides: Iterable[str] | None) -> list[Any]:
        """A list of sources and a list of targets or None, under the names that errors should give them."""
        max_pieces, lists = options.max_pieces([self.model, *self._others]), {}
        tokenizers = dict(zip(sides, (self.tokenizer, self.target_tokenizer), strict=True))
        for name, texts in sides.items():
            if texts is not None or name != "prefixes":
                lists[name] = checked_texts(texts, name, tokenizers[name], options, max_pieces)  # type: ignore[arg-type]
                check_count(name, len(lists[name]), len(next(iter(lists.values()))))
        for name, encoded in lists.items():
            warn_of_unspelt(encoded, name, tokenizers[name], first_line)
        return [lists.get(name) for name in sides]

    def _search(
        self,
        sources: list[bytes],
        prefixes: list[bytes] | None,
        options: DecodingOptions,
        first_line: int = 0,
        on_progress: Callable[[int], None] | None = None,
    ) -> list[list[Hypothesis]]:
        """A window of texts at a time, so that memory is bounded. Texts of similar length share a window."""
        graph, results = self._graph(options), dict[int, list[Hypothesis]]()
        size = min(graph.most_rows, WATCHED_WINDOW if on_progress and is_watched() else WINDOW)
        order = sorted(range(len(sources)), key=lambda row: len(sources[row]))
        for at in range(0, len(order), size):
            rows = order[at : at + size]
            found = graph.traced_translate(
                [sources[row] for row in rows],
                None if prefixes is None else [prefixes[row] for row in rows],
                [first_line + row for row in rows],
                options.seed,
            )
            texts, decoded = found.texts.numpy(), [part.numpy() for part in found.decoded]
            for index, row in enumerate(rows):
                hypotheses = self._hypotheses(texts[index], Decoded(*(part[index] for part in decoded)))
                results[row] = (_by_agreement(hypotheses) if options.mbr else hypotheses)[: options.list_length]
            if on_progress:
                on_progress(len(rows))
        return [results[row] for row in range(len(sources))]

    def _hypotheses(self, texts: Sequence[bytes], found: Decoded) -> list[Hypothesis]:
        """Those of one source."""
        hypotheses = [
            Hypothesis(
                texts[slot].decode(),
                float(found.scores[slot]),
                bool(found.finished[slot]),
                tuple(self.target_tokenizer.pieces(found.ids[slot, :length])),
                tuple(found.log_probs[slot, :length].tolist()),
            )
            for slot, length in enumerate(found.lengths)
            if found.scores[slot] > NO_SCORE
        ]
        if not hypotheses:
            raise InputError("The model gives no finite score. Its weights hold NaN: train it again.")
        return hypotheses


def _by_agreement(hypotheses: list[Hypothesis]) -> list[Hypothesis]:
    gains = expected_chrf([hypothesis.text for hypothesis in hypotheses])
    return [hypotheses[index] for index in np.argsort(np.negative(gains), kind="stable")]
