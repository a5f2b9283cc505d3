"""Going on from the middle of the data that `fit` was given: from `make_dataset`, arrays, or any other data set.

A run's position is the number of batches that it has had, on every back end.
"""

import math
import zlib
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import keras
import numpy as np

from keras_transformer.support.errors import InputError


class TrainingData(NamedTuple):
    dataset: Any  # what `fit` reads. A pass is one epoch
    epoch_batches: int
    batches: Any  # a pass begins at its `position`. None if the data cannot seek

    @property
    def description(self) -> Mapping[str, Any]:
        """What must not change during a run."""
        return {} if self.batches is None else self.batches.description


def training_data(arguments: Mapping[str, Any]) -> TrainingData:
    """From the arguments of `fit`."""
    x, steps_per_epoch = arguments.get("x"), arguments.get("steps_per_epoch")
    if hasattr(x, "element_spec") and hasattr(x, "as_numpy_iterator"):  # a tf.data.Dataset, without importing it
        return _from_dataset(x, steps_per_epoch)
    arrays = keras.utils.pack_x_y_sample_weight(x, arguments.get("y"), arguments.get("sample_weight"))
    if not all(hasattr(array, "shape") for array in keras.tree.flatten(arrays)) or arguments.get("validation_split"):
        raise InputError(
            "checkpoint_dir must seek in the data. Pass a data set from make_dataset, another tf.data.Dataset, or "
            "NumPy arrays with no validation_split."
        )
    batch_size, shuffle = arguments.get("batch_size") or 32, bool(arguments.get("shuffle", True))
    batches = ArrayBatches(keras.tree.lists_to_tuples(arrays), batch_size, shuffle, steps_per_epoch)
    if keras.backend.backend() != "tensorflow":
        return TrainingData(batches, len(batches), batches)

    from keras_transformer.training.tf_data import dataset_of_arrays

    return TrainingData(dataset_of_arrays(batches), len(batches), batches)


def _from_dataset(dataset: Any, steps_per_epoch: int | None) -> TrainingData:
    from keras_transformer.training.tf_data import batches_behind, warn_if_shuffled

    batches, length = batches_behind(dataset), int(dataset.cardinality())
    if batches is None:
        if steps_per_epoch or length < 1:
            raise InputError(
                "checkpoint_dir must know where an epoch of this data set ends. Leave out repeat() and "
                "steps_per_epoch. If len(dataset) fails, apply tf.data.experimental.assert_cardinality."
            )
        warn_if_shuffled(dataset)
    epoch_batches = steps_per_epoch or length
    if epoch_batches < 1:
        raise InputError("The data set repeats without end. Give fit steps_per_epoch, or leave out repeat().")
    if epoch_batches != length:
        dataset = dataset.repeat().take(epoch_batches)
    return TrainingData(dataset, epoch_batches, batches)


class ArrayBatches(keras.utils.PyDataset):
    """An endless, seekable stream of batches of arrays. As a data set, it is one epoch from `position` on."""

    def __init__(self, arrays: Any, batch_size: int, shuffle: bool, steps_per_epoch: int | None) -> None:
        super().__init__()
        self.arrays = keras.tree.map_structure(np.asarray, arrays)
        self.position = 0
        flat = keras.tree.flatten(self.arrays)
        lengths = {len(array) for array in flat}
        if len(lengths) > 1:
            raise InputError(f"The arrays must have the same number of rows, but have {sorted(lengths)}.")
        self._rows, self._batch_size, self._shuffle = lengths.pop(), batch_size, shuffle
        self._batches_in_a_pass = math.ceil(self._rows / batch_size)
        self._epoch_batches = steps_per_epoch or self._batches_in_a_pass
        self._order = lru_cache(1)(self._order_of_pass)
        digests = [zlib.crc32(np.ascontiguousarray(array).data) for array in flat]
        self.description = {"corpus": digests, "batch_size": batch_size, "shuffle": shuffle}

    def __len__(self) -> int:
        return self._epoch_batches

    def __getitem__(self, index: int) -> Any:
        return self.at(self.position + index)

    def at(self, position: int) -> Any:
        passes, index = divmod(position, self._batches_in_a_pass)
        first = index * self._batch_size
        rows = self._order(passes)[first : first + self._batch_size]
        return keras.tree.map_structure(lambda array: array[rows], self.arrays)

    def _order_of_pass(self, number: int) -> np.ndarray:
        rows = np.arange(self._rows)
        return np.random.default_rng(number).permutation(rows) if self._shuffle else rows
