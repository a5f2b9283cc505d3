"""What an engine's name means for a translator."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import tensorflow as tf

from keras_transformer.data.tokenizer.tokenizer import Tokenizer
from keras_transformer.decoding.backend import BACKEND, has_accelerator
from keras_transformer.decoding.options import DecodingOptions
from keras_transformer.export.ctranslate2 import import_ctranslate2, refuse_inexpressible
from keras_transformer.export.onnx import import_onnx_runtime
from keras_transformer.model import Transformer
from keras_transformer.support.backends import require_tensorflow
from keras_transformer.support.options import check_names
from keras_transformer.translation.engines import ENGINES, OWN_ENGINE, ctranslate2, runtime_and_quantization
from keras_transformer.translation.engines.onnx import OnnxEngine
from keras_transformer.translation.engines.xla import XlaEngine
from keras_transformer.translation.graph import TextGraph, Translations
from keras_transformer.translation.pipeline import Pipeline, Request


def default_engine() -> str:
    return "xla" if BACKEND != "tensorflow" or has_accelerator() else OWN_ENGINE


def check_engine(engine: str, models: Sequence[Transformer] = ()) -> None:
    check_names([engine], ENGINES, "the engines")
    runtime, _ = runtime_and_quantization(engine)
    if runtime != "xla":
        require_tensorflow(f"The engine {engine}")
    if runtime == "onnx":
        import_onnx_runtime()
    elif runtime == "ctranslate2":
        import_ctranslate2()
        if models:
            refuse_inexpressible(models)


def refuse_options(engine: str, asked: Mapping[str, Any]) -> None:
    if runtime_and_quantization(engine)[0] == "ctranslate2":
        ctranslate2.refuse_options(asked)


def pipeline_on(
    engine: str,
    models: Sequence[Transformer],
    tokenizer: Tokenizer,
    target_tokenizer: Tokenizer,
    options: DecodingOptions,
    language: str | None,
) -> Pipeline:
    check_engine(engine, models)
    runtime, quantization = runtime_and_quantization(engine)
    new_graph = partial(TextGraph, models, tokenizer, target_tokenizer, options)
    if runtime == "xla":
        return Pipeline(new_graph(lambda graph: XlaEngine(graph.sentence_search)), language)
    if runtime == "onnx":
        return OnnxPipeline(
            new_graph(lambda graph: OnnxEngine(graph.sentence_search, quantization, graph.max_pieces)), language
        )
    if runtime == "ctranslate2":
        return ctranslate2.CTranslate2Pipeline(new_graph(), quantization, language)
    return Pipeline(new_graph(), language)


class OnnxPipeline(Pipeline):
    def search(self, texts: tf.Tensor, request: Request, wanted: tf.Tensor | None = None) -> Translations:
        self.graph.engine.follow_the_weights()  # type: ignore[attr-defined]
        return super().search(texts, request, wanted)
