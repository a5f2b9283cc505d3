"""A model as the server sees it, whatever kind of folder it came from."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf.meta_graph_pb2 import SignatureDef

from keras_transformer.server.scheduler import Row
from keras_transformer.speech.transcripts import Segment
from keras_transformer.support.errors import InputError, listed
from keras_transformer.support.languages import Languages, closest, language_of, same_language, same_script, standard
from keras_transformer.translation.handling.preprocessing import Split
from keras_transformer.translation.results import Link

DEFAULT = "serving_default"


class Signature:
    """Takes rows of strings, and gives each row's outputs by name. Making one warms it up.

    Args:
        function: From a column for each input to a column for each output.
        example: A column for each input.
        definition: By default, it is read off the example.
    """

    def __init__(
        self,
        function: Callable[..., Mapping[str, Any]],
        example: Mapping[str, Sequence[str | bytes]],
        definition: SignatureDef | None = None,
    ) -> None:
        self._function, self.inputs = function, list(example)
        outputs = self._run(list(example.values()))
        self.definition = definition or SignatureDef(
            inputs={name: _described(name, np.array([b""])) for name in example},
            outputs={name: _described(name, column) for name, column in outputs.items()},
            method_name="tensorflow/serving/predict",
        )

    def __call__(self, rows: list[Row]) -> list[dict[str, Any]]:
        outputs = self._run(list(zip(*rows, strict=True)))
        columns = [column.tolist() for column in outputs.values()]
        return [dict(zip(outputs, row, strict=True)) for _, *row in zip(rows, *columns, strict=True)]

    def _run(self, columns: Sequence[Sequence[str | bytes]]) -> dict[str, np.ndarray]:
        tensors = {name: tf.constant(column, tf.string) for name, column in zip(self.inputs, columns, strict=True)}
        return {name: np.asarray(column) for name, column in self._function(**tensors).items()}


def _described(name: str, column: np.ndarray) -> dict[str, Any]:
    shape = tf.TensorShape([None, *column.shape[1:]]).as_proto()
    return {"name": f"{name}:0", "dtype": tf.as_dtype(column.dtype).as_datatype_enum, "tensor_shape": shape}


@dataclass(eq=False)
class Model:
    name: str
    signatures: dict[str, Signature]
    version: int = 1
    languages: Languages = (None, None)
    split: Callable[[list[bytes]], Split] | None = None  # as the model itself would
    align: Callable[[bytes, bytes], tuple[Link, ...]] | None = None
    for_documents: "Model | None" = None  # itself, or a form of it, that brings markup through
    segments: Callable[..., Iterator[list[Segment]]] | None = None  # a list for every few minutes of a recording

    @property
    def reads(self) -> str | None:
        """The input that it turns into text: "text" or "audio"."""
        if default := self.signatures.get(DEFAULT):
            for kind, output in (("text", "translation"), ("audio", "text")):
                if default.inputs == [kind] and {output, "status"} <= set(default.definition.outputs):
                    return kind
        return None


def parsed_flags(output: bytes) -> tuple[str, ...]:
    """A signature joins them with commas."""
    return tuple(output.decode().split(",")) if output else ()


def languages_with(languages: Languages, tag: str | None) -> Languages:
    """A tag names the target language, unless it names a domain."""
    source, target = languages
    return standard(source), language_of((tag or "").strip("<2>_")) or standard(target)


def by_pair(models: Sequence[Model]) -> dict[tuple[str, str], Model]:
    """For each pair of languages, the first model that translates it."""
    pairs: dict[tuple[str, str], Model] = {}
    for model in models:
        source, target = model.languages
        if source and target and model.reads == "text":
            pairs.setdefault((source, target), model)
    return pairs


def for_pair(models: Sequence[Model], source: str, target: str) -> Model:
    """A model into de will do for de-CH, but one into zh-Hans will not for zh-Hant."""
    pairs = by_pair(models)
    fitting = [pair for pair in pairs if same_language(source, pair[0]) and same_script(target, pair[1])]
    targets = closest(target, [pair[1] for pair in fitting])
    if not targets:
        raise _no_model(models, f"{source} to {target}")
    sources = closest(source, [pair[0] for pair in fitting if pair[1] == targets[0]])
    return pairs[sources[0], targets[0]]


def sources_for(models: Sequence[Model], target: str) -> list[str]:
    """The languages that some model translates into `target`. There is at least one."""
    pairs = [pair for pair in by_pair(models) if same_language(target, pair[1]) and same_script(target, pair[1])]
    if not pairs:
        raise _no_model(models, f"into {target}")
    return [source for source, _ in pairs]


def _no_model(models: Sequence[Model], wanted: str) -> InputError:
    pairs = by_pair(models)
    message = f"No model translates {wanted}. The pairs are: {listed(map(' to '.join, pairs), 200) or 'none'}."
    if others := [model.name for model in models if model.reads == "text" and model not in pairs.values()]:
        message += f" The field model can also name {listed(others, 200)}."
    return InputError(message)


def named(models: Sequence[Model], name: object, reads: str) -> Model:
    fitting = [model for model in models if model.reads == reads]
    for model in fitting:
        if name in (model.name, None):
            return model
    names = listed((model.name for model in fitting), 200) or "none"
    raise InputError(f"There is no such model. Those for {reads} are: {names}.")
