"""Checkpoints of earlier releases, brought up to today's format.

1. A group's arrays are numbered in the model's order.
2. They have names. The state adds `iterations` and `current_rate`.
"""

from collections.abc import Iterable, Mapping
from typing import Any

CHECKPOINT_VERSION = 2


def current_checkpoint_state(state: Mapping[str, Any], step: int) -> dict[str, Any]:
    return {"iterations": step, "current_rate": None, **state}


def current_array_names(state: Mapping[str, Any], names: Iterable[str]) -> dict[str, str]:
    """Today's name for each array of a checkpoint's group that has another. `names` are in the model's order."""
    return {str(index): name for index, name in enumerate(names)} if state["format_version"] == 1 else {}
