"""Going on from the middle of the data that `fit` was given: from `make_dataset`, arrays, or any other data set.

tf.data has no public way to a data set's steps, so this file uses `_inputs` and the names of its classes.
"""

import logging
import math
import zlib
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_transformer.support.errors import InputError

logger = logging.getLogger(__name__)

# Each hands on one batch for each that it gets, in order, and remembers none.
_SEEKABLE_STEPS = ("Map", "ParallelMap", "Prefetch", "Repeat", "Options")


class BatchDataset(tf.data.Dataset):
    """One epoch of `batches`, from its `position` on."""

    def __init__(self, batches: Any) -> None:
        self.batches, self._pipeline = batches, batches.pipeline()
        super().__init__(tf.data.experimental.to_variant(self._pipeline))

    @property
    def element_spec(self) -> Any:
        return self._pipeline.element_spec

    def _inputs(self) -> list[tf.data.Dataset]:
        return [self._pipeline]


class ArrayBatches:
    """An endless, seekable stream of batches of arrays, in an order that depends only on the epoch."""

    def __init__(self, arrays: Any, batch_size: int, shuffle: bool) -> None:
        self.arrays, self.batch_size, self.position = tf.nest.map_structure(np.asarray, arrays), batch_size, 0
        flat = tf.nest.flatten(self.arrays)
        lengths = {len(array) for array in flat}
        if len(lengths) > 1:
            raise InputError(f"The arrays must have the same number of rows, but have {sorted(lengths)}.")
        rows = np.arange(lengths.pop())
        self.count = math.ceil(len(rows) / batch_size)
        self.order = lru_cache(1)(lambda epoch: np.random.default_rng(epoch).permutation(rows) if shuffle else rows)
        digests = [zlib.crc32(np.ascontiguousarray(array).data) for array in flat]
        self.description = {"corpus": digests, "batch_size": batch_size, "shuffle": shuffle}

    def pipeline(self) -> tf.data.Dataset:
        def one_pass() -> Iterator[Any]:
            first, self.position = self.position, self.position + self.count
            for epoch, index in (divmod(position, self.count) for position in range(first, first + self.count)):
                rows = self.order(epoch)[index * self.batch_size :][: self.batch_size]
                yield tf.nest.map_structure(lambda array: array[rows], self.arrays)  # noqa: B023

        specs = tf.nest.map_structure(lambda array: tf.TensorSpec((None, *array.shape[1:]), array.dtype), self.arrays)
        options = tf.data.Options()
        options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.DATA
        dataset = tf.data.Dataset.from_generator(one_pass, output_signature=specs)
        return dataset.apply(tf.data.experimental.assert_cardinality(self.count)).with_options(options)


class Replayed:
    """A data set that cannot seek. The epoch's first batches are read again, and dropped."""

    position, description = 0, dict[str, Any]()

    def __init__(self, dataset: tf.data.Dataset, arguments: Mapping[str, Any]) -> None:
        if arguments.get("steps_per_epoch") or dataset.cardinality() < 1:
            raise InputError(
                "checkpoint_dir must know where an epoch of this data set ends. Leave out repeat() and "
                "steps_per_epoch. If len(dataset) fails, apply tf.data.experimental.assert_cardinality."
            )
        if any(_name(step) == "Shuffle" for step in _steps(dataset)):
            logger.warning(
                "tf.data's shuffle cannot be repeated, so a resumed run will meet the examples in another order. "
                "To resume exactly, pass fit arrays, which it shuffles itself."
            )


def seekable(arguments: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The stream of batches behind `fit`'s arguments, and those arguments that give `fit` its data."""
    x = arguments.get("x")
    if isinstance(x, tf.data.Dataset):
        batches = _batches_behind(x)
        return Replayed(x, arguments) if batches is None else batches, {"x": x}
    arrays = keras.utils.pack_x_y_sample_weight(x, arguments.get("y"), arguments.get("sample_weight"))
    if not all(hasattr(array, "shape") for array in tf.nest.flatten(arrays)) or arguments.get("validation_split"):
        raise InputError(
            "checkpoint_dir must seek in the data. Pass a data set from make_dataset, another tf.data.Dataset, or "
            "NumPy arrays with no validation_split."
        )
    size = arguments.get("batch_size") or 32
    batches = ArrayBatches(keras.tree.lists_to_tuples(arrays), size, bool(arguments.get("shuffle", True)))
    return batches, {"x": BatchDataset(batches), "y": None, "sample_weight": None, "shuffle": False}


def _batches_behind(dataset: tf.data.Dataset) -> Any:
    steps = list(_steps(dataset))
    root = next((step for step in steps if isinstance(step, BatchDataset)), None)
    if root is None:
        return None
    if refused := [name for name in map(_name, steps[: steps.index(root)]) if name not in _SEEKABLE_STEPS]:
        raise InputError(
            f"checkpoint_dir cannot seek through the data set's {refused[0].lower()} step. After make_dataset, which "
            "shuffles by itself, use only map, prefetch, repeat and with_options."
        )
    return root.batches


def _steps(dataset: tf.data.Dataset) -> Iterator[Any]:
    """From the last to the first."""
    yield dataset
    for earlier in dataset._inputs():
        yield from _steps(earlier)


def _name(step: tf.data.Dataset) -> str:
    return type(step).__name__.strip("_").removesuffix("Dataset")
