"""A user's subclasses of our layers: finding one by its stored name, and seeing what it overrides."""

import inspect
from collections.abc import Callable, Iterator
from typing import Any

import keras


class UnknownClassError(ValueError):
    """A stored model names a class that this process does not have."""


def find_subclass(base: type, wanted: type | str | None) -> Any:
    """A name is sought among the classes that exist already. Nothing is imported."""
    if isinstance(wanted, str):
        wanted = keras.saving.get_registered_object(wanted) or _only_one_called(base, wanted)
    if wanted is not None and not (isinstance(wanted, type) and issubclass(wanted, base)):
        raise TypeError(f"A subclass of {base.__name__} is needed, but got {wanted!r}. Pass the class itself.")
    return wanted or base


def overrides(layer: Any, base: type, method: str) -> bool:
    return getattr(type(layer), method) is not getattr(base, method)


def takes_argument(method: Callable[..., Any], name: str) -> bool:
    return name in inspect.signature(method).parameters


def length_bound_for(layer: keras.Layer, length_bound: int | None) -> dict[str, int]:
    """The keyword for a call of `layer`. It only saves time, so a subclass's `call` need not take it."""
    if length_bound is None or not takes_argument(layer.call, "length_bound"):
        return {}
    return {"length_bound": length_bound}


def is_stock(layer: Any) -> bool:
    return _is_stock_class(type(layer))


def stock_class(layer: Any) -> type:
    """The class of ours or of Keras's that the layer's own class is, or is made from."""
    return next(kind for kind in type(layer).__mro__ if _is_stock_class(kind))


def _is_stock_class(kind: type) -> bool:
    return kind.__module__.partition(".")[0] in ("keras", "keras_transformer")


def _only_one_called(base: type, name: str) -> type:
    found = {kind for kind in _descendants(base) if kind.__name__ == name.rpartition(">")[2]}
    if len(found) != 1:
        remedy = (
            "Several classes have that name: mark the right one with keras.saving.custom_object_scope."
            if found
            else "In Python, define or import that class before you load the model."
        )
        raise UnknownClassError(f"The model is made with {name!r}, a subclass of {base.__name__}. {remedy}")
    return found.pop()


def _descendants(base: type) -> Iterator[type]:
    kind: type
    for kind in base.__subclasses__():
        yield kind
        yield from _descendants(kind)
