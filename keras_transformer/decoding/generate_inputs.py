"""What a user hands to `generate`, as batches that the model can read."""

from typing import Any

import keras
import numpy as np
from keras import ops

from keras_transformer.decoding.backend import is_tracing
from keras_transformer.decoding.special_ids import SpecialIds
from keras_transformer.support.errors import InputError


def as_batch(inputs: Any, values: Any, name: str, pad_id: int | None) -> Any:
    """`values` in the structure and the types of the model's `inputs`: NumPy arrays, or within a trace tensors."""

    def convert(wanted: keras.KerasTensor, value: Any) -> Any:
        if len(wanted.shape) == 2 and wanted.shape[1] is None:
            value = _padded(value, name, pad_id)
        if is_tracing():
            value = ops.cast(ops.convert_to_tensor(value), wanted.dtype)
        else:
            value = (ops.convert_to_numpy(value) if ops.is_tensor(value) else np.asarray(value)).astype(wanted.dtype)
        shape = tuple(value.shape)
        sizes_fit = (None in (size, other) or size == other for size, other in zip(shape, wanted.shape, strict=False))
        if len(shape) != len(wanted.shape) or not all(sizes_fit):
            raise InputError(f"The {name} must be a batch of shape {wanted.shape}, but has the shape {shape}.")
        return value

    if isinstance(inputs, list | tuple):
        values = type(inputs)(values)
    return keras.tree.map_structure_up_to(inputs, convert, inputs, values)


def check_ids(model: keras.Model, source: Any, prefix: np.ndarray | None, special_ids: SpecialIds) -> None:
    """On an accelerator, an id or a position outside its table would quietly be read as another."""
    if prefix is not None:
        _check_range(prefix, model.target_embedding.vocab_size, "prefix")
        if np.isin(prefix[prefix != special_ids.pad_id], [special_ids.start_id, special_ids.end_id]).any():
            raise InputError("The prefix holds the start id or the end id. Give only the ids that come between them.")
    if model.front_end is not None:
        return
    embedding = model.target_embedding if model.encoder is None else model.source_embedding
    _check_range(source, embedding.vocab_size, "source")
    if model.encoder is None and source.shape[1] == 0:
        raise InputError("The prompts have no ids. Begin each with one, such as the start id.")
    if model.max_positions is not None and source.shape[1] > model.max_positions:
        raise InputError(f"The model reads at most {model.max_positions} ids. Give a shorter source.")


def _check_range(ids: np.ndarray, vocab_size: int, name: str) -> None:
    if ((ids < 0) | (ids >= vocab_size)).any():
        raise InputError(f"The {name} holds an id outside 0 to {vocab_size - 1}. Use the model's own tokenizer.")


def _padded(ids: Any, name: str, pad_id: int | None) -> Any:
    """A ragged tensor, or a list of rows of different lengths, gets padding on the right."""
    is_ragged = hasattr(ids, "row_lengths")
    has_rows = isinstance(ids, list | tuple) and all(np.ndim(row) == 1 for row in ids)
    if not is_ragged and not (has_rows and len({len(row) for row in ids}) > 1):
        return ids
    if pad_id is None:
        raise InputError(f"The rows of the {name} may differ in length, but no id pads them. Give the config a pad_id.")
    if is_ragged:
        return ids.to_tensor(pad_id)
    return keras.utils.pad_sequences(ids, padding="post", value=pad_id)
