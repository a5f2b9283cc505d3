"""Running a function of a model under XLA, and padding its inputs to a few shapes, as each costs a compilation."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_transformer.decoding.backend import BACKEND, map_tensors

SHORTEST = 16  # of the lengths that rows are padded to


class Compiled:
    """`function`, from nests of NumPy arrays to one, compiled once for each shape of its inputs.

    The models' weights are arguments of the compiled program, so it follows training. PyTorch has no XLA, and runs
    `function` as it is.
    """

    def __init__(self, function: Callable[..., Any], models: Sequence[keras.Model]) -> None:
        self._function = function
        self._weights = [weight for model in models for weight in model.weights]
        self._programs: dict[str, Callable[..., Any]] = {}

    def __call__(self, *inputs: Any) -> Any:
        shapes = repr([None if x is None else (x.shape, x.dtype) for x in keras.tree.flatten(inputs)])
        if shapes not in self._programs:
            self._programs[shapes] = self._new_program(inputs)
        return map_tensors(_as_array, self._programs[shapes](*inputs))

    def _new_program(self, inputs: tuple[Any, ...]) -> Callable[..., Any]:
        if BACKEND == "tensorflow":
            import tensorflow as tf

            specs = map_tensors(lambda x: tf.TensorSpec(x.shape, x.dtype), inputs)
            return tf.function(partial(self._function), jit_compile=True, autograph=False).get_concrete_function(*specs)
        if BACKEND == "jax":
            import jax

            program = jax.jit(self._with_weights)
            return lambda *inputs: program([weight.value for weight in self._weights], *inputs)
        return partial(run_eagerly, self._function)

    def _with_weights(self, values: list[Any], *inputs: Any) -> Any:
        with keras.StatelessScope(list(zip(self._weights, values, strict=True))):
            return self._function(*inputs)


def run_eagerly(function: Callable[..., Any], *inputs: Any) -> Any:
    """Op by op, and without keeping what a gradient would need."""
    tensors = map_tensors(ops.convert_to_tensor, inputs)
    if BACKEND != "torch":
        return function(*tensors)
    import torch

    with torch.no_grad():
        return function(*tensors)


def padded_size(size: int, least: int = 1) -> int:
    """The next power of 2. PyTorch compiles nothing, so it needs no padding."""
    if BACKEND == "torch":
        return size
    return max(least, 1 << max(size - 1, 0).bit_length())


def pad_rows(nest: Any) -> Any:
    """Each array gets copies of its last row. They end when that one does, so they cost no further steps."""

    def pad(x: np.ndarray) -> np.ndarray:
        if x.ndim == 0:
            return x
        return x[np.minimum(np.arange(padded_size(len(x))), len(x) - 1)]

    return map_tensors(pad, nest)


def pad_ids(ids: np.ndarray, pad_id: int, most: int | None = None, least: int = SHORTEST) -> np.ndarray:
    """`ids` with a longer last axis, which has at most `most` places."""
    length = ids.shape[-1]
    size = padded_size(length, least)
    if most is not None:
        size = max(length, min(size, most))
    padded = np.full((*ids.shape[:-1], size), pad_id, ids.dtype)
    padded[..., :length] = ids
    return padded


def _as_array(x: Any) -> np.ndarray:
    return ops.convert_to_numpy(x) if BACKEND == "torch" else np.asarray(x)
