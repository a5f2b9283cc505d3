"""Text to text."""

from collections.abc import Iterable, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, Self

from keras_transformer.data.tokenizer.tokenizer import Tokenizer
from keras_transformer.decoding.options import NO_HANDLING, WINDOW, DecodingOptions
from keras_transformer.documents.translate_file import Translated, translate_file
from keras_transformer.evaluation.attention import Attention
from keras_transformer.evaluation.scores import Evaluation, References, checked_references, evaluate_outputs
from keras_transformer.export.formats import export_model
from keras_transformer.export.hub import push_to_hub
from keras_transformer.model import Transformer
from keras_transformer.pretrained.importing import import_model
from keras_transformer.storage import translator_folder
from keras_transformer.storage.provenance import Provenance
from keras_transformer.support.backends import require_tensorflow
from keras_transformer.support.errors import InputError, as_strings
from keras_transformer.support.files import PathLike, local_path
from keras_transformer.translation.alignment import attention_of
from keras_transformer.translation.call_options import for_documents, with_glossary_read, with_tag
from keras_transformer.translation.candidates import TranslationJob
from keras_transformer.translation.engines.choice import check_engine, default_engine, refuse_options
from keras_transformer.translation.handling.glossary import Terms
from keras_transformer.translation.inputs import checked_pairs
from keras_transformer.translation.pipeline import Pipeline
from keras_transformer.translation.pipeline_cache import GraphParts, PipelineCache, check_kinds
from keras_transformer.translation.results import Hypothesis
from keras_transformer.translation.signatures import servable


class Translator:
    """A model with its tokenizer and its way of decoding.

    `engine` is what runs the search, as in `load`. It may be set, and is not saved.
    `origin` is an imported model's `Origin`, and `folder` is where `load` or `train` found it. Each may be None.
    `languages` are the source's and the target's codes, where they are known, and `tags` those that it learnt.

    They start from `model.provenance`, if the model has one, and so does the text handling.

    Args:
        model: A `Transformer`.
        tokenizer: The tokenizer that it was trained with.
        target_tokenizer: The target's, if the model has two vocabularies.
        options: Fields of `DecodingOptions`. They are saved with the translator, and each call may override them.
    """

    def __init__(
        self, model: Transformer, tokenizer: Tokenizer, *, target_tokenizer: Tokenizer | None = None, **options: Any
    ) -> None:
        check_kinds(model, tokenizer, target_tokenizer or tokenizer)
        known: Provenance = model.provenance or Provenance()
        self.model, self.tokenizer = model, tokenizer
        self.target_tokenizer = target_tokenizer or known.target_tokenizers.get(tokenizer.identity, tokenizer)
        self.origin, self.languages = known.origin, known.languages
        self.options = DecodingOptions(**known.options).with_changes(**with_glossary_read(options, self.languages))
        self.tags = known.tags
        if self.options.tag and self.options.tag not in self.tags:
            self.tags = (*self.tags, self.options.tag)
        self.folder: Path | None = None
        self.engine = default_engine()
        self._other_models: list[Transformer] = []  # of an ensemble
        self._pipelines = PipelineCache()
        self._terms = lru_cache(maxsize=4)(Terms.of)
        self._parts.check()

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
        """Import a [published model](pretrained.md), or open one of ours, by its Hugging Face name or from a folder.

        Text handling and the checks are on only if the model is known to translate.

        Args:
            source_language: A code such as "en". A model of one direction needs neither language.
            target_language: A code such as "de".
            prefix: For T5, the words to put before each text, in place of its own for the languages.
            revision: A branch, tag or commit on Hugging Face.
        """
        DecodingOptions().with_changes(**{**options, "glossary": ()})  # a mistake should not cost a download
        stored = import_model(name_or_folder, source_language, target_language, prefix, revision)
        return cls._opened(stored, name_or_folder, **options)

    @classmethod
    def load(cls, folder: PathLike, *, engine: str | None = None, **options: Any) -> Self:
        """Open what `save`, `train` or `import` wrote, or the last checkpoint of a run that has not ended.

        No code from the folder runs. A model with layers of your own needs their classes to be defined.

        Args:
            engine: What [runs the search](engines.md): "tensorflow", "xla", "onnx", "onnx-int8", "ctranslate2" or
                "ctranslate2-int8". By default "tensorflow" on TensorFlow with only a CPU, and otherwise "xla".
        """
        engine = engine or default_engine()
        check_engine(engine)  # a mistake should not cost the wait for the weights
        translator = cls._opened(translator_folder.load(local_path(folder)), folder, **options)
        translator.folder = Path(folder)
        check_engine(engine, translator._models)
        refuse_options(engine, options)
        translator.engine = engine
        return translator

    @classmethod
    def ensemble(cls, translators: Sequence[Self]) -> Self:
        """A translator that averages the probabilities of several. It decodes with the first one's options."""
        if len({(each.tokenizer.identity, each.target_tokenizer.identity) for each in translators}) != 1:
            raise InputError("An ensemble needs translators that share a tokenizer. Train them with --tokenizer-from.")
        combined = cls._from_stored(translators[0]._stored())
        combined._other_models = [model for each in translators for model in (each.model, *each._other_models)][1:]
        for each in translators:
            check_engine(each.engine, combined._models)
        combined.engine = translators[0].engine
        return combined

    def options_with(self, **changes: Any) -> DecodingOptions:
        """Its options, changed as a call's keywords would. `glossary` may be the path of a table."""
        refuse_options(self.engine, changes)
        return self.options.with_changes(**with_glossary_read(changes, self.languages))

    def translate(self, texts: Iterable[str], *, prefixes: Iterable[str] | None = None, **options: Any) -> list[str]:
        """The best translation of each text, in the input's order.

        With `retry`, it warns of the lines that are still flagged. `candidates` gives each one's flags.

        Args:
            prefixes: For each text, what its translation must begin with.
        """
        job = self._new_job(self._options_for_text(options), texts, name="texts", prefixes=prefixes)
        return job.best_texts(tell_of_cuts="max_length" not in options)

    def candidates(
        self,
        texts: Iterable[str],
        *,
        prefixes: Iterable[str] | None = None,
        first_line: int = 0,
        log_probs: bool = True,
        **options: Any,
    ) -> list[list[Hypothesis]]:
        """For each text, up to `n_best` hypotheses, best first. By default `beam_size` of them, or one sample.

        Args:
            first_line: How many texts came before these, so that a file sampled in parts equals one sampled whole.
            log_probs: False leaves those of the pieces out. That spares CTranslate2 a pass, and its scores are rougher.
        """
        details = {"prefixes": prefixes, "first_line": first_line, "log_probs": log_probs}
        return self._new_job(self.options_with(**options), texts, name="texts", **details).candidates()

    def translate_all(self, sources: Iterable[str], **options: Any) -> list[str]:
        """`translate` for a long list. It shows its progress, and warns if the length limit cut any translation."""
        return self._new_job(self._options_for_text(options), sources, name="sources").best_texts(show_progress=True)

    def translate_file(
        self,
        source: PathLike,
        destination: PathLike,
        *,
        target_language: str | None = None,
        encoding: str = "utf-8",
        overwrite: bool = False,
        **options: Any,
    ) -> None:
        """Translate a [document](files.md), and change nothing but its text. The endings give the format.

        `protect` is always on. A translator that has no text handling gets all of it.

        Args:
            target_language: A code such as "de", for plural forms and language marks. By default the translator's.
            encoding: Of a file that states none.
            overwrite: Replace `destination`. Otherwise an existing PO, XLIFF or JSON file is only filled in.
        """
        chosen = self.options_with(**for_documents(options, self.options))

        def translate(texts: list[str]) -> list[Translated]:
            found = self._new_job(chosen, texts, name="document's texts").candidates()
            return [Translated(best.text, best.flags) for best, *_ in found]

        source, destination = local_path(source), local_path(destination)
        languages: dict[str, Any] = {"target_language": target_language, "own_language": self.languages[1]}
        translate_file(
            translate, source, destination, **languages, tag=chosen.tag, encoding=encoding, overwrite=overwrite
        )

    def score(
        self, sources: Iterable[str], targets: Iterable[str], *, first_line: int = 0, **options: Any
    ) -> list[float]:
        """The log-probability of each target given its source, the end token included. Pairs are read as they are.

        Args:
            first_line: How many pairs came before these, for the line numbers in warnings.
        """
        pipeline = self._pipeline(self.options_with(**{**options, **NO_HANDLING}))
        left, right = checked_pairs(pipeline, first_line, sources=sources, targets=targets)
        score, scores = pipeline.graph.traced_score, []
        for at in range(0, len(left), WINDOW):
            scores += score(left[at : at + WINDOW], right[at : at + WINDOW])[0].numpy().tolist()
        return scores

    def scored_pieces(self, targets: Iterable[str]) -> list[int]:
        """For each target, how many log-probabilities its `score` is the sum of."""
        any_tag = self.options.tag or max(self.tags, default=None)
        most = self._pipeline(self.options.with_changes(tag=any_tag)).graph.max_pieces
        return [min(self.target_tokenizer.count_pieces(text), most) + 1 for text in targets]

    def evaluate(
        self,
        sources: Iterable[str],
        references: References,
        *,
        tokenize: str | None = None,
        rouge: bool = False,
        **options: Any,
    ) -> Evaluation:
        """Translate a test set and score it, as `keras-transformer evaluate` does.

        Args:
            references: For each source, its reference or a list of them.
            tokenize: sacreBLEU's tokenizer, as in `evaluate_outputs`. By default the references' script decides.
            rouge: Whether to give ROUGE too.
        """
        sources = as_strings(sources, "sources")
        rows = checked_references(references, len(sources), tokenize)
        return evaluate_outputs(self.translate_all(sources, **options), rows, tokenize=tokenize, rouge=rouge)

    def attention(self, source: str, target: str | None = None, **options: Any) -> Attention:
        """Every head's weights for one text, read as it is, and its translation or a given target."""
        options = {**options, **NO_HANDLING}
        pipeline = self._pipeline(self.options_with(**options))
        target = self.translate([source], **options)[0] if target is None else target
        return attention_of(pipeline.graph, *checked_pairs(pipeline, 0, source=[source], target=[target]))

    def save(self, folder: PathLike) -> None:
        """Write the translator into `folder`, atomically, with LoRA adapters merged and no optimizer state."""
        translator_folder.save(local_path(folder), self._to_save())

    def push_to_hub(self, name: str, *, private: bool | None = None) -> str:
        """Upload the translator to Hugging Face, with a model card and no training text, and return its address.

        Args:
            name: Such as "me/en-de". `from_pretrained` then loads it by that name.
            private: By default a new repository is private, and one that exists stays as it is.
        """
        return push_to_hub(self._to_save(), name, private)

    def export(
        self, folder: PathLike, *, format: str = "savedmodel", quantization: str = "float32", **options: Any
    ) -> Path:
        """Write the model for serving, with its decoding options baked in, and return its path.

        But for "transformers", the export is published only if it scores some pairs as this translator does.

        Args:
            format: "savedmodel" writes the next numbered version under `folder`. "onnx", "ctranslate2" and
                "transformers" write `folder` itself.
            quantization: For ONNX and CTranslate2, "float32" or "int8".
        """
        require_tensorflow("An export")
        graph = self._parts.graph(self._options_for_export(options, bakes_in=format in ("savedmodel", "transformers")))
        signatures = partial(servable, graph, self.languages)
        return export_model(graph, signatures, self._stored(), local_path(folder), format, quantization)

    @classmethod
    def _opened(cls, stored: translator_folder.Stored, name: PathLike, /, **options: Any) -> Self:
        if stored.speech is not None:
            raise InputError(f"{name} is a speech model. Use `keras-transformer transcribe`, or kt.Transcriber.")
        translator = cls._from_stored(stored)
        translator.options = translator.options_with(**options)
        stored.model.provenance = Provenance.of(stored._replace(options=translator.options))
        return translator

    @classmethod
    def _from_stored(cls, stored: translator_folder.Stored, folder: Path | None = None) -> Self:
        translator = cls(
            stored.model, stored.tokenizer, target_tokenizer=stored.target_tokenizer, **vars(stored.options)
        )
        translator.origin, translator.folder = stored.origin, folder
        translator.languages, translator.tags = stored.languages, stored.tags
        return translator

    def _stored(self) -> translator_folder.Stored:
        parts = self.model, self.tokenizer, self.target_tokenizer, self.options
        return translator_folder.Stored(*parts, self.origin, self.languages, self.tags)

    def _to_save(self) -> translator_folder.Stored:
        if self._other_models:
            raise InputError("An ensemble cannot be saved as one folder. Save each of its translators.")
        self._parts.check()
        return self._stored()

    def _options_for_export(self, changes: dict[str, Any], *, bakes_in: bool) -> DecodingOptions:
        chosen = self.options.for_export(with_glossary_read(changes, self.languages), bakes_in=bakes_in)
        return self._with_tag(chosen)

    def _with_tag(self, options: DecodingOptions) -> DecodingOptions:
        return with_tag(options, self.tags)

    def _options_for_text(self, changes: dict[str, Any]) -> DecodingOptions:
        """For a caller that gets only the best text. The checks matter to it only if they can change that."""
        chosen = self.options_with(**{**changes, "n_best": 1})
        return chosen.with_changes(check=chosen.check and chosen.retry)

    @property
    def _models(self) -> list[Transformer]:
        return [self.model, *self._other_models]

    @property
    def _parts(self) -> GraphParts:
        return GraphParts(self._models, self.tokenizer, self.target_tokenizer)

    def _pipeline(self, options: DecodingOptions) -> Pipeline:
        return self._pipelines.get(self._parts, self._with_tag(options), self.engine, self.languages[1])

    def _pipeline_for_serving(self, *, documents: bool = False, **options: Any) -> Pipeline:
        """A new one, with the options that an export would bake in."""
        chosen = self._options_for_export(for_documents(options, self.options) if documents else options, bakes_in=True)
        return self._parts.pipeline(chosen, self.engine, self.languages[1])

    def _new_job(self, options: DecodingOptions, texts: Iterable[str], name: str, **details: Any) -> TranslationJob:
        """`name` is what an error calls the texts."""
        terms = self._terms(options.glossary, options.keep, self.target_tokenizer)
        return TranslationJob(self._pipeline(options), options, terms, name=name, texts=texts, **details)
