"""Notices when the batches of `fit` use other start, end or padding ids than the model's config names.

Training is right with any start and end. `generate` is not, so it refuses what is noted here.
"""

import inspect
import logging
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import keras
import numpy as np

from keras_transformer.config import SPECIAL_IDS

if TYPE_CHECKING:
    from keras import Model as _Model
else:
    _Model = object  # Keras rewrites the bases of a functional model's class, so a mixin must not have one

logger = logging.getLogger(__name__)

ROWS = 64  # that are looked at


class WatchesIds(_Model):
    @property
    def id_conflicts(self) -> dict[str, int | None]:
        """For each special id that the last `fit` spoke against, the id that its batches had instead, or None."""
        return self.__dict__.setdefault("_id_conflicts", {})  # past Keras, which would track it

    def fit(self, x: Any = None, y: Any = None, *args: Any, **kwargs: Any) -> Any:
        self.id_conflicts.clear()
        if inspect.isgenerator(x):
            return super().fit(self._watched(x), y, *args, **kwargs)
        # Reading a data set's first batch changes how it is shuffled next, so wait, unless the model is saved before.
        callbacks = keras.tree.flatten(kwargs.get("callbacks"))
        if y is not None or any(isinstance(callback, keras.callbacks.ModelCheckpoint) for callback in callbacks):
            self._look_at(x, y)
        try:
            history = super().fit(x, y, *args, **kwargs)
        except KeyboardInterrupt:
            self._look_at(x, y)
            raise
        self._look_at(x, y)
        return history

    def _watched(self, batches: Iterator[Any]) -> Iterator[Any]:
        for number, batch in enumerate(batches):
            if number == 0:
                self._note(*batch[:2])
            yield batch

    def _look_at(self, x: Any, y: Any) -> None:
        if y is not None:
            self._note(x, y)
        elif isinstance(x, keras.utils.PyDataset):
            self._note(*x[0][:2])
        elif hasattr(x, "as_numpy_iterator") and hasattr(x, "batches"):  # `make_dataset`'s, with our tokenizer's ids
            self._set_conflicts({name: id_ for name, id_ in SPECIAL_IDS.items() if getattr(self.config, name) != id_})
        elif hasattr(x, "as_numpy_iterator") or hasattr(x, "collate_fn"):  # of tf.data, or PyTorch's DataLoader
            batch = next(iter(x), None)
            if isinstance(batch, tuple | list) and len(batch) > 1:
                self._note(*batch[:2])

    def _note(self, inputs: Any, labels: Any) -> None:
        has_encoder = self.encoder is not None
        fed = inputs
        if isinstance(inputs, dict):
            fed = inputs.get("target" if has_encoder else "ids")
        elif has_encoder:
            fed = inputs[-1]
        if all(len(getattr(ids, "shape", ())) == 2 and not hasattr(ids, "row_lengths") for ids in (fed, labels)):
            fed, labels = (np.asarray(keras.ops.convert_to_numpy(ids[:ROWS]), np.int64) for ids in (fed, labels))
            self._set_conflicts(contradicted_ids(self.config, fed, labels, has_encoder=has_encoder))

    def _set_conflicts(self, conflicts: dict[str, Any]) -> None:
        if conflicts and conflicts != self.id_conflicts:
            logger.warning(f"The batches contradict the config's {' and '.join(conflicts)}, so generate will refuse.")
        self.__dict__["_id_conflicts"] = conflicts


def contradicted_ids(config: Any, fed: np.ndarray, labels: np.ndarray, *, has_encoder: bool) -> dict[str, int | None]:
    """For each special id of the config that a batch speaks against, the id that the batch has instead, or None.

    `fed` is what the decoder reads. A batch says nothing unless its labels are that, one position on.
    """
    if fed.ndim != 2 or fed.shape != labels.shape or fed.shape[1] < 2:
        return {}
    if (fed[:, 1:] == labels[:, :-1]).mean() < 0.5:
        return {}
    found: dict[str, int | None] = {}
    if has_encoder and config.start_id not in fed[:, 0]:
        found["start_id"] = _shared_by_most(fed[:, 0].tolist())

    rows = [[token for token in row if token >= 0] for row in labels.tolist()]  # a loss may ignore negative labels
    rows = [_without_trailing(row, config.pad_id) for row in rows]
    rows = [row for row in rows if row]
    padding = _other_padding(rows)
    if padding is not None:
        found["pad_id"] = padding
        rows = [_without_trailing(row, padding) for row in rows]
    elif config.pad_id != config.end_id and any(
        config.pad_id in _without_ends(row, config.pad_id) for row in fed.tolist()
    ):
        found["pad_id"] = None  # it stands inside a row, where only an end between two documents may

    inner = {token for row in rows for token in row[:-1]}
    last = _usual_end(rows)
    if last is not None and last != config.end_id and config.pad_id != config.end_id:
        found["end_id"] = last
    elif has_encoder and config.end_id in inner and last != config.end_id:
        found["end_id"] = None
    return found


def _other_padding(rows: list[list[int]]) -> int | None:
    """An id that ends several rows in a run, and that follows an end id."""
    runs = Counter(row[-1] for row in rows if row[-2:] == [row[-1]] * 2)
    for token, count in runs.most_common(1):
        unpadded = [_without_trailing(row, token) for row in rows]
        if count > 1 and not any(token in row for row in unpadded) and _usual_end(unpadded) is not None:
            return token
    return None


def _usual_end(rows: list[list[int]]) -> int | None:
    """An id that is last in most rows, and stands nowhere else."""
    last = _shared_by_most([row[-1] for row in rows if row]) if len(rows) > 1 else None
    return None if any(last in row[:-1] for row in rows) else last


def _shared_by_most(tokens: list[int]) -> int | None:
    for token, count in Counter(tokens).most_common(1):
        if 2 * count > len(tokens):
            return token
    return None


def _without_trailing(row: list[int], token: int | None) -> list[int]:
    end = len(row)
    while end and row[end - 1] == token:
        end -= 1
    return row[:end]


def _without_ends(row: list[int], token: int | None) -> list[int]:
    return _without_trailing(_without_trailing(row, token)[::-1], token)
