"""The start, end and padding ids that `generate` uses, and whether the training batches agreed with them."""

from typing import NamedTuple

import keras
import numpy as np

from keras_transformer.support.errors import InputError

MEANINGS = {"start_id": "begin with", "end_id": "end with", "pad_id": "are padded with"}
OVERRIDE = "If the config is right after all, call model.id_conflicts.clear()."


class SpecialIds(NamedTuple):
    start_id: int
    end_id: int
    pad_id: int | None


def ids_for_generating(model: keras.Model, start_id: int | None, end_id: int | None) -> SpecialIds:
    """The config's, or those that a call gives. A wrong one would give junk, so a doubtful one is refused."""
    config = model.config
    given = {"start_id": start_id, "end_id": end_id}
    chosen = {name: value for name, value in given.items() if value is not None}
    ids = SpecialIds(config.start_id, config.end_id, config.pad_id)._replace(**chosen)
    for name, value in chosen.items():
        if not isinstance(value, int | np.integer) or not 0 <= value < model.target_embedding.vocab_size:
            raise InputError(f"{name} must be an id from 0 to {model.target_embedding.vocab_size - 1}, not {value!r}.")
    faults = [_fault(name, getattr(ids, name), seen) for name, seen in model.id_conflicts.items() if name not in chosen]
    if faults:
        remedy = "Give the config the right ids" + (
            "." if "pad_id" in model.id_conflicts else ", or pass them to generate."
        )
        raise InputError(
            f"The model was trained with other ids than its config's: {'; '.join(faults)}. {remedy} {OVERRIDE}"
        )
    if model.encoder is not None and ids.start_id == ids.pad_id:
        raise InputError(f"start_id and pad_id are both {ids.pad_id}, so the start would be masked. Change one.")
    return ids


def _fault(name: str, configured: int | None, seen: int | None) -> str:
    if seen is None:
        return f"{name} is {configured}, but the batches do not use it so"
    return f"{name} is {configured}, but the targets {MEANINGS[name]} {seen}"
