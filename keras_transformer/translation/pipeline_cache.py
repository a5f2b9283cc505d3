"""A translator's pipelines. Tracing one is slow, so each is kept for the next call with the same options."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from keras_transformer.data.tokenizer.tokenizer import Tokenizer
from keras_transformer.decoding.options import DecodingOptions, SpeedUps
from keras_transformer.model import Transformer
from keras_transformer.support.errors import InputError
from keras_transformer.translation.engines.choice import aids_for, pipeline_on
from keras_transformer.translation.graph import TextGraph
from keras_transformer.translation.pipeline import Pipeline

INPUTS = {"seed": 0, "keep": (), "glossary": (), "alignment": False, "check": True}  # options that need no new graph


class GraphParts(NamedTuple):
    """What a trace holds on to."""

    models: Sequence[Transformer]
    tokenizer: Tokenizer
    target_tokenizer: Tokenizer
    aids: SpeedUps

    def check_sizes(self) -> None:
        sizes = (self.models[0].source_embedding.vocab_size, self.models[0].target_embedding.vocab_size)
        if sizes != (pieces := (self.tokenizer.vocab_size, self.target_tokenizer.vocab_size)):
            raise InputError(
                f"The model has {sizes} source and target ids, but the tokenizers have {pieces}. Make the config "
                "with vocab_size=tokenizer.vocab_size, and pass target_tokenizer if there are two vocabularies."
            )

    def graph(self, options: DecodingOptions) -> TextGraph:
        self.check_sizes()
        return TextGraph(self.models, self.tokenizer, self.target_tokenizer, options, self.aids)

    def pipeline(self, options: DecodingOptions, engine: str, language: str | None) -> Pipeline:
        return pipeline_on(engine, self._replace(aids=aids_for(engine, self.aids)).graph(options), language)


class PipelineCache:
    def __init__(self) -> None:
        self._held: list[object] = []

    def get(self, parts: GraphParts, options: DecodingOptions, engine: str, language: str | None) -> Pipeline:
        """Another model, new adapters or quantizing replace the variables, and then every pipeline is made anew."""
        held: list[object] = [parts.tokenizer, parts.target_tokenizer, *parts.aids.values()]
        held += [weight for model in parts.models for weight in model.weights]
        if list(map(id, held)) != list(map(id, self._held)):
            self._pipeline, self._held = lru_cache(maxsize=16)(parts.pipeline), held
        return self._pipeline(options.with_changes(**INPUTS), engine, language)
