"""A translator's pipelines. Tracing one is slow, so each is kept for the next call with the same options."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

from keras_transformer.config import SPECIAL_IDS
from keras_transformer.data.tokenizer.tokenizer import Tokenizer
from keras_transformer.decoding.options import DecodingOptions
from keras_transformer.model import Transformer
from keras_transformer.support.errors import InputError
from keras_transformer.translation.engines.choice import pipeline_on
from keras_transformer.translation.graph import TextGraph
from keras_transformer.translation.pipeline import Pipeline

# These options are inputs of a pipeline, so other values need no new one.
INPUT_OPTIONS = {"seed": 0, "keep": (), "glossary": (), "alignment": False, "check": True}
OWN_PIPELINE = "For your own ids or tokenizer, use model.generate, as docs/own-pipeline.md shows."


class GraphParts(NamedTuple):
    """What a trace holds on to."""

    models: Sequence[Transformer]
    tokenizer: Tokenizer
    target_tokenizer: Tokenizer

    def check(self) -> None:
        """That the tokenizers give the ids that the model reads."""
        model = self.models[0]
        sizes = model.source_embedding.vocab_size, model.target_embedding.vocab_size
        pieces = self.tokenizer.vocab_size, self.target_tokenizer.vocab_size
        if sizes != pieces:
            raise InputError(
                f"The model has {sizes} source and target ids, but the tokenizers have {pieces}. Make the config "
                "with vocab_size=tokenizer.vocab_size, and pass target_tokenizer if there are two vocabularies."
            )
        for name, ours in SPECIAL_IDS.items():
            if getattr(model.config, name) != ours:
                raise InputError(f"A kt.Tokenizer's {name} is {ours}, but the model's is not. {OWN_PIPELINE}")

    def graph(self, options: DecodingOptions) -> TextGraph:
        self.check()
        return TextGraph(*self, options)

    def pipeline(self, options: DecodingOptions, engine: str, language: str | None) -> Pipeline:
        self.check()
        return pipeline_on(engine, *self, options, language)


def check_kinds(model: object, *tokenizers: object) -> None:
    if not isinstance(model, Transformer) or model.front_end is not None:
        raise TypeError(f"Translator takes a kt.Transformer that reads ids, not {model!r:.80}. {OWN_PIPELINE}")
    for tokenizer in tokenizers:
        if not isinstance(tokenizer, Tokenizer):
            raise TypeError(f"Translator takes a kt.Tokenizer, not a {type(tokenizer).__name__}. {OWN_PIPELINE}")


class PipelineCache:
    def __init__(self) -> None:
        self._held: list[object] = []
        self._get_pipeline: Callable[..., Pipeline]

    def get(self, parts: GraphParts, options: DecodingOptions, engine: str, language: str | None) -> Pipeline:
        """Another model, new adapters or quantizing replace the variables, and then every pipeline is made anew."""
        held: list[object] = [parts.tokenizer, parts.target_tokenizer]
        held += [weight for model in parts.models for weight in model.weights]
        if list(map(id, held)) != list(map(id, self._held)):
            self._get_pipeline = lru_cache(maxsize=16)(parts.pipeline)
            self._held = held
        return self._get_pipeline(options.with_changes(**INPUT_OPTIONS), engine, language)
