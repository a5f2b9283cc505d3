"""Names for a layer's parts and variables that are the same in every instance, such as "layer_0/feed_forward".

Keras's own paths hold the scopes that a model was made in, and numbers such as "dense_17" that count the process's
layers. This file uses one private Keras name, `_flatten_layers`.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import keras


def named_layers(root: keras.Layer) -> dict[str, keras.Layer]:
    """`root` under "", and each layer inside it, parents first. A shared layer appears once."""
    found: dict[int, tuple[str, keras.Layer]] = {}

    def visit(path: str, layer: keras.Layer) -> None:
        if id(layer) not in found:
            found[id(layer)] = path, layer
            for name, part in _distinct(_parts(layer)):
                visit(_join(path, name), part)

    visit("", root)
    return dict(found.values())


def named_variables(root: keras.Layer, variables: Iterable[keras.Variable]) -> dict[str, keras.Variable]:
    """Some of `root.variables`, in the order given."""
    names: dict[int, str] = {}
    for path, layer in named_layers(root).items():
        inherited = {id(variable) for part in _parts(layer) for variable in part.variables}
        for name, variable in _distinct(each for each in layer.variables if id(each) not in inherited):
            names.setdefault(id(variable), _join(path, name))
    return {names[id(variable)]: variable for variable in variables}


def named_weights(root: keras.Layer) -> dict[str, keras.Variable]:
    """Each weight under a name such as "encoder/layer_0/self_attention/query/kernel"."""
    return named_variables(root, root.weights)


def numbered(names: Iterable[str]) -> Iterator[str]:
    """The names, with a number after each repeat: "dense", "dense_1"."""
    counts = Counter[str]()
    for name in names:
        yield f"{name}_{counts[name]}" if counts[name] else name
        counts[name] += 1


def _parts(layer: keras.Layer) -> list[keras.Layer]:
    return layer._flatten_layers(include_self=False, recursive=False)


def _distinct(siblings: Iterable[Any]) -> Iterator[tuple[str, Any]]:
    siblings = list(siblings)
    return zip(numbered(map(_without_keras_number, siblings)), siblings, strict=True)


def _without_keras_number(thing: Any) -> str:
    stem = re.sub(r"_\d+$", "", thing.name)
    return stem if stem.replace("_", "") == type(thing).__name__.replace("_", "").lower() else thing.name


def _join(path: str, name: str) -> str:
    return f"{path}/{name}" if path else name
