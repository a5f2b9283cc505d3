"""Lets `keras.models.clone_model` give a model of the same class.

Keras clones a functional model's layers, and wires the clones. It hands that graph to the model's own class only if
the constructor looks like `Functional`'s, and otherwise returns a plain model, which has no `generate`.

This file uses one private Keras name, `_run_through_graph`.
"""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import keras

if TYPE_CHECKING:
    from keras import Model as _Model
else:
    _Model = object  # Keras rewrites the bases of a functional model's class, so a mixin must not have one

Constructor = TypeVar("Constructor", bound=Callable[..., None])


def clonable(constructor: Constructor) -> Constructor:
    """For the `__init__` of a `ClonedWhole`. Like `Functional`'s, the wrapper names no argument."""

    @functools.wraps(constructor)
    def wrapper(self: Any, *args: Any, **kwargs: Any) -> None:
        if _is_cloned_graph(args):  # `__new__` has made the whole clone
            return
        constructor(self, *args, **kwargs)

    return wrapper  # type: ignore[return-value]


class ClonedWhole(_Model):
    """A clone is made from the model's config. If the caller has changed a layer or an input, it is a plain model."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        if not _is_cloned_graph(args):
            return super().__new__(cls, *args, **kwargs)
        original, clone_of, call_function = args[1]._rewiring
        layers = [layer for layer in original.layers if not isinstance(layer, keras.layers.InputLayer)]
        has_own_inputs = _names(args[0]) != _names(original.input)
        if (
            call_function is None
            and not has_own_inputs
            and all(_is_fresh_copy(clone_of(layer), layer) for layer in layers)
        ):
            return cls.from_config({**original.get_config(), "id_conflicts": {}})
        return keras.Model(*args, **kwargs)

    def _run_through_graph(self, inputs: Any, operation_fn: Any = None, call_fn: Any = None, **kwargs: Any) -> Any:
        """Notes on a symbolic output how it was made, as `clone_model` tells the class nothing else."""
        if operation_fn is not None:
            kwargs["operation_fn"] = operation_fn
        outputs = super()._run_through_graph(inputs, call_fn=call_fn, **kwargs)
        if isinstance(outputs, keras.KerasTensor):
            outputs._rewiring = self, operation_fn, call_fn
        return outputs


def _is_cloned_graph(args: tuple[Any, ...]) -> bool:
    return len(args) == 2 and hasattr(args[1], "_rewiring")


def _is_fresh_copy(clone: keras.Layer, layer: keras.Layer) -> bool:
    return clone is not layer and type(clone) is type(layer) and clone.get_config() == layer.get_config()


def _names(inputs: Any) -> list[str]:
    return [tensor.name for tensor in keras.tree.flatten(inputs)]
