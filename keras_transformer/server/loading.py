"""From folders to models that are warmed up, so that no request waits for a graph to be traced."""

import logging
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf

from keras_transformer import speech
from keras_transformer.server.exports import is_version, latest_export, open_export
from keras_transformer.server.models import DEFAULT, Model, Signature, languages_with
from keras_transformer.speech.signature import probes
from keras_transformer.speech.transcriber import Transcriber
from keras_transformer.storage.translator_folder import holds_speech
from keras_transformer.support.errors import InputError
from keras_transformer.translation.candidates import word_links
from keras_transformer.translation.handling.glossary import Terms
from keras_transformer.translation.signatures import WARMUP_REQUESTS, signature_functions
from keras_transformer.translation.translator import Translator

logger = logging.getLogger(__name__)

EXAMPLES = ("A dog runs. Save <b>%s</b> in 12 STEPS.", "", "Über Öl: the the the 1,234 of, and 5 of it")


def open_models(folders: Sequence[Path], engine: str | None = None, **options: Any) -> list[Model]:
    """An export has its own `engine` and decoding `options` baked in."""
    exports = [latest_export(folder) for folder in folders]
    names = [_name(folder, export) for folder, export in zip(folders, exports, strict=True)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"Two folders are called {repeated[0]}, and a model is named by its folder. Rename one.")
    models: list[Model] = []
    for name, folder, export in zip(names, folders, exports, strict=True):
        logger.info(f"Loading and warming up {name}.")
        if export:
            if options or engine is not None:
                logger.warning(f"{name} is a SavedModel, so --engine and decoding options do not change it.")
            models.append(open_export(name, export))
        elif holds_speech(folder):
            models.append(_speech_model(name, Transcriber.load(folder, engine=engine), options))
        else:
            models += translators(name, Translator.load(folder, engine=engine), options)
    return models


def _speech_model(name: str, transcriber: Transcriber, options: dict[str, Any]) -> Model:
    options = {key: value for key, value in options.items() if key in speech.OPTIONS}
    model = Model(name, {DEFAULT: Signature(transcriber.signature(**options), {"audio": probes()})})
    model.segments = lambda content, **asked: transcriber._segments_by_pass(content, **asked, **options)
    list(model.segments(probes()[-1], timed=True))
    return model


def translators(name: str, translator: Translator, options: dict[str, Any]) -> Iterator[Model]:
    """One for each tag, called NAME@TAG. The tag that it takes by default has the bare name."""
    tags, chosen = translator.tags or ("",), translator.options_with(**options)
    default = chosen.tag or (tags[0] if len(tags) == 1 else None)
    for tag in [default] if "tag" in options else sorted(tags, key=lambda tag: tag != default):
        with_tag = {**options, "tag": tag or None}
        model = _translator(name if tag == default else f"{name}@{tag}", translator, with_tag)
        model.languages = languages_with(translator.languages, tag)
        if chosen.protect:
            model.for_documents = model
        elif all(model.languages):  # any other may not be a translator, and then must not get its text handling
            model.for_documents = _translator(model.name, translator, with_tag, documents=True)
        yield model


def _translator(name: str, translator: Translator, options: dict[str, Any], documents: bool = False) -> Model:
    """It runs the functions that its export would hold. Not traced as a whole, they start far sooner."""
    pipeline, model = translator._pipeline_for_serving(documents=documents, **options), Model(name, {})
    for key, function in signature_functions(pipeline).items():
        if key == DEFAULT or not documents:
            model.signatures[key] = Signature(function, dict.fromkeys(WARMUP_REQUESTS[key], EXAMPLES))
    if pipeline.options.split_sentences:
        terms = Terms.of(pipeline.options.glossary, pipeline.options.keep, translator.target_tokenizer)
        model.split = lambda texts: pipeline.split(tf.constant(texts), terms)
    model.align = lambda source, target: word_links(pipeline, tf.constant(source), target)
    model.align(b"a", b"a")
    pipeline.trace_rare_stages()
    return model


def _name(folder: Path, export: Path | None) -> str:
    whole = Path(os.path.abspath(folder))  # a link keeps its own name
    return (whole.parent if export == folder and is_version(whole) else whole).name
