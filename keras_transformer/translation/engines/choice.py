"""What an engine's name means for a translator."""

from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from keras_transformer.export.ctranslate2 import import_ctranslate2, refuse_inexpressible
from keras_transformer.export.onnx import import_onnx_runtime
from keras_transformer.layers.long_attention import LONG
from keras_transformer.model import Transformer
from keras_transformer.support.options import check_names
from keras_transformer.translation.engines import ENGINES, ctranslate2, runtime_and_quantization
from keras_transformer.translation.engines.onnx import engine_for
from keras_transformer.translation.graph import TextGraph, Translations
from keras_transformer.translation.pipeline import Pipeline, Request

# Drafts save only TensorFlow's cost for each step. CTranslate2 scores every piece. So does onnx-int8, for which that
# is cheaper than a shortlist with its check in float32.
AIDS_OF = {"tensorflow": ("shortlist", "drafts"), "onnx": ("shortlist",)}


class OnnxPipeline(Pipeline):
    def __init__(self, graph: TextGraph, quantization: str, language: str | None) -> None:
        graph.engines = [engine_for(model, quantization, graph.max_pieces > LONG) for model in graph.models]
        super().__init__(graph, language)

    def search(self, texts: tf.Tensor, request: Request, wanted: tf.Tensor | None = None) -> Translations:
        for engine in self.graph.engines:
            engine.follow_the_weights()
        return super().search(texts, request, wanted)


def check_engine(engine: str, models: Sequence[Transformer]) -> None:
    check_names([engine], ENGINES, "the engines")
    if (runtime := runtime_and_quantization(engine)[0]) == "onnx":
        import_onnx_runtime()
    elif runtime == "ctranslate2":
        import_ctranslate2()
        refuse_inexpressible(models)


def refuse_options(engine: str, asked: Mapping[str, Any]) -> None:
    if runtime_and_quantization(engine)[0] == "ctranslate2":
        ctranslate2.refuse_options(asked)


def aids_for(engine: str, aids: Mapping[str, Any]) -> dict[str, Any]:
    return {name: aid for name, aid in aids.items() if name in AIDS_OF.get(engine, ())}


def pipeline_on(engine: str, graph: TextGraph, language: str | None) -> Pipeline:
    check_engine(engine, graph.models)
    runtime, quantization = runtime_and_quantization(engine)
    if runtime == "tensorflow":
        return Pipeline(graph, language)
    return (OnnxPipeline if runtime == "onnx" else ctranslate2.CTranslate2Pipeline)(graph, quantization, language)
