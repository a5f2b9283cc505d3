"""Finding the stream of batches, which holds the position, behind a user's data set.

tf.data has no public way to a data set's inputs, so this file uses `_inputs` and the names of its classes.
"""

from typing import Any

import tensorflow as tf

from keras_transformer.errors import InputError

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


def batches_behind(dataset: Any) -> Any:
    steps = []
    while isinstance(dataset, tf.data.Dataset) and not isinstance(dataset, BatchDataset) and dataset._inputs():
        steps.append(type(dataset).__name__.strip("_").removesuffix("Dataset"))
        dataset = dataset._inputs()[0]
    if not isinstance(dataset, BatchDataset):
        raise InputError("checkpoint_dir must seek in the data. Pass a data set that comes from make_dataset.")
    if refused := [step for step in steps if step not in _SEEKABLE_STEPS]:
        raise InputError(
            f"checkpoint_dir cannot seek through the data set's {refused[0].lower()} step. After make_dataset, which "
            "shuffles by itself, use only map, prefetch, repeat and with_options."
        )
    return dataset.batches
