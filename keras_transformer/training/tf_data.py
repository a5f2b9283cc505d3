"""Going on from the middle of a `tf.data.Dataset`, which may feed any back end.

tf.data has no public way to a data set's steps, so this file uses `_inputs` and the names of its classes.
"""

import logging
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from keras_transformer.support.errors import InputError

logger = logging.getLogger(__name__)

# Each hands on one batch for each that it gets, in order, and remembers none.
_SEEKABLE_STEPS = ("Map", "ParallelMap", "Prefetch", "Repeat", "Options")


class BatchDataset(tf.data.Dataset):
    """One epoch of `batches`, from its `position` on.

    Args:
        with_fixed_shapes: Gives the same pairs in a few fixed shapes, for a model that turns out to be compiled.
    """

    def __init__(self, batches: Any, with_fixed_shapes: Callable[[], tf.data.Dataset] | None = None) -> None:
        self.batches = batches
        self.with_fixed_shapes = with_fixed_shapes
        self._pipeline = batches.pipeline()
        super().__init__(tf.data.experimental.to_variant(self._pipeline))

    @property
    def element_spec(self) -> Any:
        return self._pipeline.element_spec

    def _inputs(self) -> list[tf.data.Dataset]:
        return [self._pipeline]


def batches_behind(dataset: tf.data.Dataset) -> Any:
    """The seekable batches that the data set was made from, or None if it has another origin."""
    steps = list(_steps(dataset))
    root = next((step for step in steps if isinstance(step, BatchDataset)), None)
    if root is None:
        return None
    for step in steps[: steps.index(root)]:
        if _name(step) not in _SEEKABLE_STEPS:
            raise InputError(
                f"checkpoint_dir cannot seek through the data set's {_name(step).lower()} step. After make_dataset, "
                "which shuffles by itself, use only map, prefetch, repeat and with_options."
            )
    return root.batches


def warn_if_shuffled(dataset: tf.data.Dataset) -> None:
    if any(_name(step) == "Shuffle" for step in _steps(dataset)):
        logger.warning(
            "tf.data's shuffle cannot be repeated, so a resumed run will meet the examples in another order. "
            "To resume exactly, pass fit arrays, which it shuffles itself."
        )


def dataset_of_arrays(batches: Any) -> tf.data.Dataset:
    """One epoch of an `ArrayBatches`, which workers can share out. A pass reads `position` at its first batch."""
    specs = tf.nest.map_structure(lambda array: tf.TensorSpec((None, *array.shape[1:]), array.dtype), batches.arrays)
    options = tf.data.Options()
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.DATA
    return dataset_by_position(lambda: batches.position, len(batches), batches.at, specs).with_options(options)


def dataset_by_position(
    begin_pass: Callable[[], int], count: int, read: Callable[[int], Any], specs: Any
) -> tf.data.Dataset:
    """`read(position)` for `count` positions, from the one that `begin_pass` gives as each pass draws its first.

    `Dataset.from_generator` would do, but it changes glibc's allocator for good, which slows the whole process.
    """
    flat_specs = tf.nest.flatten(specs)

    def positions(_: tf.Tensor) -> tf.data.Dataset:
        first = tf.numpy_function(lambda: np.int64(begin_pass()), [], tf.int64)
        first = tf.ensure_shape(first, [])
        return tf.data.Dataset.range(first, first + count)

    def read_arrays(position: np.int64) -> list[np.ndarray]:
        arrays = tf.nest.flatten(read(int(position)))
        return [np.asarray(array, spec.dtype.as_numpy_dtype) for array, spec in zip(arrays, flat_specs, strict=True)]

    def batch(position: tf.Tensor) -> Any:
        tensors = tf.numpy_function(read_arrays, [position], [spec.dtype for spec in flat_specs])
        shaped = [tf.ensure_shape(tensor, spec.shape) for tensor, spec in zip(tensors, flat_specs, strict=True)]
        return tf.nest.pack_sequence_as(specs, shaped)

    dataset = tf.data.Dataset.range(1).flat_map(positions).map(batch)
    return dataset.apply(tf.data.experimental.assert_cardinality(count))


def _steps(dataset: tf.data.Dataset) -> Iterator[Any]:
    """From the last to the first."""
    yield dataset
    for earlier in dataset._inputs():
        yield from _steps(earlier)


def _name(step: tf.data.Dataset) -> str:
    return type(step).__name__.strip("_").removesuffix("Dataset")
