"""Speech to text."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np
import tensorflow as tf

from keras_transformer.data.tokenizer.tokenizer import Tokenizer
from keras_transformer.export.probes import servable_copy
from keras_transformer.export.saved_model import Servable, write_saved_model
from keras_transformer.model import Transformer
from keras_transformer.pretrained.importing import import_model
from keras_transformer.speech import OPTIONS, RATE
from keras_transformer.speech.audio import Audio, Recording
from keras_transformer.speech.error_rates import ErrorRates, checked_references, error_rates
from keras_transformer.speech.graph import SpeechGraph
from keras_transformer.speech.signature import probes, serving_default
from keras_transformer.speech.streaming import Progress, stream
from keras_transformer.speech.transcripts import FORMATS, Segment, clock, written
from keras_transformer.speech.windows import Parts
from keras_transformer.storage import translator_folder
from keras_transformer.storage.speech_setup import SpeechSetup
from keras_transformer.storage.translator_folder import MANIFEST, Stored
from keras_transformer.support.backends import require_tensorflow
from keras_transformer.support.errors import InputError, as_strings, listed
from keras_transformer.support.files import PathLike, local_path
from keras_transformer.support.languages import closest, language_of
from keras_transformer.support.options import check_names
from keras_transformer.support.progress import progress_bar
from keras_transformer.translation.engines import OWN_ENGINE, runtime_and_quantization
from keras_transformer.translation.engines.choice import check_engine, default_engine
from keras_transformer.translation.engines.onnx import onnx_model

logger = logging.getLogger(__name__)

SPEECH_ENGINES = (OWN_ENGINE, "xla", "onnx", "onnx-int8")


class Transcriber:
    """A speech model with its tokenizer. Make one with `from_pretrained`, `load` or `train`.

    A recording is the path or the bytes of a file, or an array of samples. The `options` of each method are
    `beam_size`, which is 1 by default, `length_penalty`, `no_repeat_ngram` and `check`.

    `languages` are the codes that the model knows. `language` is the one that it was trained for, or None.
    `origin` is an imported model's `Origin`.
    """

    def __init__(self, stored: Stored) -> None:
        if stored.speech is None:
            raise InputError("This model reads text, and not speech. Use `translate`, or kt.Translator.")
        try:
            self._stored, self._tokens = stored, SpeechSetup(**stored.speech).languages
        except TypeError as error:
            raise InputError(f"The model's {MANIFEST} is damaged ({error}). Copy or save it again.") from None
        self.model: Transformer = stored.model
        self.tokenizer: Tokenizer = stored.tokenizer
        self.origin, self.language = stored.origin, stored.languages[0]
        self.languages = tuple(self._tokens or filter(None, [self.language]))
        self._codes: dict[int, str | None] = {token: code for code, token in self._tokens.items()}
        self._codes[0] = None if self._tokens else self.language  # a model with no such tokens has one language
        self.engine = default_engine()
        self._traces = lru_cache(maxsize=4)(self._traced)
        self._traced_weights: list[Any] = []

    @classmethod
    def from_pretrained(cls, name_or_folder: PathLike, *, revision: str | None = None, **options: Any) -> Self:
        """Import a Whisper model, by its Hugging Face name or from a folder. `options` are saved with it."""
        check_names(options, OPTIONS, "the options of a Transcriber")  # a mistake should not cost a download
        stored = import_model(name_or_folder, None, None, None, revision)
        return cls(stored._replace(options=stored.options.with_changes(**options)))

    @classmethod
    def load(cls, folder: PathLike, *, engine: str | None = None) -> Self:
        """Open what `save`, `train` or `import` wrote, or the last checkpoint of a run that has not ended.

        Args:
            engine: What [runs the search](engines.md): "tensorflow", "xla", "onnx" or "onnx-int8". The default is a
                translator's. It is also an attribute that may be set.
        """
        engine = engine or default_engine()
        _check_engine(engine)
        transcriber = cls(translator_folder.load(local_path(folder)))
        transcriber.engine = engine
        return transcriber

    def save(self, folder: PathLike) -> None:
        """Write a folder for `load` and the commands."""
        translator_folder.save(local_path(folder), self._stored)

    def transcribe(
        self,
        recordings: Iterable[Audio],
        *,
        language: str | None = None,
        format: str = "txt",
        sample_rate: int = RATE,
        warn: bool = True,
        **options: Any,
    ) -> list[str]:
        """The text of each recording. It shows its progress.

        Args:
            language: A code such as "en". By default the model's `language`, or else the one that it detects.
            format: "txt" for one line, or "srt" or "vtt" for subtitles.
            sample_rate: That of the arrays.
            warn: Log the places that the checks still object to.
            options: Also `on_error`, as in `transcribe_each`.
        """
        options.update(language=language, format=format, sample_rate=sample_rate, warn=warn)
        return list(self.transcribe_each(recordings, **options))

    def transcribe_each(
        self,
        recordings: Iterable[Audio],
        *,
        format: str = "txt",
        warn: bool = True,
        on_error: Callable[[InputError], None] | None = None,
        **options: Any,
    ) -> Iterator[str]:
        """`transcribe`, which gives each text as soon as it is done.

        Args:
            on_error: Gets the error of a recording that cannot be read, whose text is then "". By default it is raised.
        """
        check_names([format], FORMATS, "the formats of a transcript")
        if isinstance(recordings, str | bytes | os.PathLike) or getattr(recordings, "ndim", None) == 1:
            raise TypeError("recordings must be a list, and not one recording. Pass [recording].")
        recordings = list(recordings)
        segments: list[Segment] = []  # of the current recording
        ended = 0
        with progress_bar(total=len(recordings), delay=2, bar_format="{l_bar}{bar}| {elapsed}<{remaining}") as bar:
            for progress, new in self._stream(recordings, format != "txt", **options):
                segments += new
                ended += progress.ended
                share = 0 if progress.ended else progress.done / RATE / (progress.recording.seconds or np.inf)
                bar.update(ended + min(share, 1) - bar.n)
                if progress.error:
                    if on_error is None:
                        raise progress.error
                    on_error(progress.error)
                elif progress.ended and warn:
                    _warn_of_flags(progress.recording.name, segments)
                if progress.ended:
                    yield "" if progress.error else written(segments, format)
                    segments = []

    def segments(self, recording: Audio, *, timed: bool = True, **options: Any) -> Iterator[Segment]:
        """A recording's stretches of speech, with their times and flags, as they are transcribed.

        It takes the `language` and `sample_rate` of `transcribe`.

        Args:
            timed: False treats a short recording as the format "txt" does: the model writes no times.
        """
        for segments in self._segments_by_pass(recording, timed=timed, **options):
            yield from segments

    def _segments_by_pass(self, recording: Audio, *, timed: bool, **options: Any) -> Iterator[list[Segment]]:
        """A list for every few minutes of sound, even if they are silent. The server can stop between two lists."""
        for progress, segments in self._stream([recording], timed, **options):
            yield segments
            if progress.error:
                raise progress.error

    def evaluate(self, recordings: Sequence[Audio], references: Iterable[str], **options: Any) -> ErrorRates:
        """The word and character error rates of `transcribe`, whose arguments it takes."""
        texts = as_strings(references, "references")
        checked_references(texts, len(recordings))
        return error_rates(self.transcribe(recordings, warn=False, **options), texts)

    def export(self, folder: PathLike, *, language: str | None = None, **options: Any) -> Path:
        """Write a [SavedModel](speech.md#serving) to `folder/<next version>`, and return that path."""
        require_tensorflow("An export")
        if options.pop("format", "savedmodel") != "savedmodel" or options.pop("quantization", "float32") != "float32":
            raise InputError("A speech model is exported only as a float32 SavedModel. Leave the format out.")
        stored, token = self._with(options), self._token(language)
        model, module = servable_copy(self.model), tf.Module()
        # The server's loader cannot find the variables of a Keras model held by a module, so hold them directly.
        module.weights, module.tokenizer = [weight.value for weight in model.weights], self.tokenizer
        signature = cache(lambda: serving_default(SpeechGraph(stored._replace(model=model)), token, self._codes))
        requests = {"serving_default": {"audio": probes()}}

        def servable() -> Servable:
            return Servable(module, {"serving_default": signature()}, requests, {"speech": True})

        def check(scores: list[float]) -> None:
            if not np.allclose(scores, signature()(tf.constant(probes()))["score"], rtol=0.05, atol=0.05):
                raise InputError("The export does not compute what the model does, so it was not published.")

        return write_saved_model(servable, check, local_path(folder))

    def signature(self, *, language: str | None = None, **options: Any) -> Any:
        """The function that `export` writes: `audio`, a batch of WAV files' bytes, to a dict of tensors."""
        engine = "xla" if self.engine == "xla" else None
        return serving_default(SpeechGraph(self._with(options), engine), self._token(language), self._codes)

    def _stream(
        self, recordings: list[Audio], timed: bool, language: str | None = None, sample_rate: int = RATE, **options: Any
    ) -> Iterator[tuple[Progress, list[Segment]]]:
        token, graph = self._token(language), self._graph(self._with(options).options)
        numbered = enumerate(recordings, start=1)
        progresses = (Progress(Recording(audio, number, sample_rate), token) for number, audio in numbered)
        return stream(graph, progresses, self._codes, timed)

    def _graph(self, options: Any) -> Any:
        """A trace is kept until new adapters or quantizing change which variables the model has."""
        if list(map(id, self.model.weights)) != list(map(id, self._traced_weights)):
            self._traces.cache_clear()
            self._traced_weights = self.model.weights
        _check_engine(self.engine)
        runtime, quantization = runtime_and_quantization(self.engine)
        engine: Any = "xla" if runtime == "xla" else None
        if runtime == "onnx":
            engine = onnx_model(self.model, quantization)
            engine.follow_the_weights()
        return self._traces(options, engine)

    def _traced(self, options: Any, engine: Any) -> Any:
        graph = SpeechGraph(self._stored._replace(options=options), engine)
        return tf.function(graph.__call__, [Parts.specs()], autograph=False)

    def _with(self, options: dict[str, Any]) -> Stored:
        check_names(options, OPTIONS, "the options of a Transcriber")
        return self._stored._replace(options=self._stored.options.with_changes(**options))

    def _token(self, language: str | None) -> int:
        language = language or self.language
        if language is None or not self.languages:
            return 0
        return self._tokens.get(language_code(language, self.languages), 0)


def _check_engine(engine: str) -> None:
    check_names([engine], SPEECH_ENGINES, "the engines for speech")
    check_engine(engine)


def language_code(wanted: str, offered: Sequence[str]) -> str:
    """The model's own code for one such as "pt-BR", or for a name such as "German"."""
    matches = [wanted] if wanted in offered else closest(language_of(wanted) or wanted, offered)
    if not matches:
        raise InputError(f"This model has no language {wanted!r}. Give one of: {', '.join(sorted(offered))}.")
    return matches[0]


def _warn_of_flags(name: str, segments: list[Segment]) -> None:
    if places := [f"{'+'.join(each.flags)} at {clock(each.start)[:-4]}" for each in segments if each.flags]:
        logger.warning(f"Check the text of {name}. It is flagged: {listed(places)}.")
