"""Options are declared once, as dataclass fields. Checks, TOML keys, flags and help all derive from them."""

import dataclasses
import difflib
import sys
import types
import typing
from collections.abc import Collection, Mapping
from numbers import Integral, Real
from typing import Any

from keras_transformer.support.errors import InputError

_KINDS: dict[type, tuple[Any, str]] = {
    int: (Integral, "a whole number"),
    float: (Real, "a number"),
    bool: (bool, "true or false"),
    str: (str, "text"),
    tuple: (tuple, "a list"),
}


def option(
    default: Any,
    help: str,
    *,
    minimum: float | None = None,
    above: float | None = None,
    below: float | None = None,
    maximum: float | None = None,
    choices: Collection[str] = (),
) -> Any:
    """A dataclass field with its help text and its range."""
    limits = {"at least": minimum, "above": above, "below": below, "at most": maximum}
    limits = {words: limit for words, limit in limits.items() if limit is not None}
    return dataclasses.field(default=default, metadata={"help": help, "limits": limits, "choices": tuple(choices)})


def value_type(field: dataclasses.Field[Any]) -> type:
    """`int` for a field of type `int` or `int | None`; `tuple` for `tuple[str, ...]`."""
    hint: Any = typing.get_args(field.type)[0] if isinstance(field.type, types.UnionType) else field.type
    return typing.get_origin(hint) or hint


def check_fields(options: Any) -> None:
    """Refuse a dataclass's first value that has the wrong type or is out of range."""
    for field in dataclasses.fields(options):
        value: Any = getattr(options, field.name)
        if value is None and isinstance(field.type, types.UnionType):
            continue
        kind: Any = value_type(field)
        accepted, words = _KINDS[kind]
        if not isinstance(value, accepted) or (isinstance(value, bool) and kind is not bool):
            raise InputError(f"{field.name} must be {words}, but is {value!r}.")
        if choices := field.metadata["choices"]:
            for item in value if kind is tuple else [value]:
                if item not in choices:
                    raise InputError(f"{field.name} must be one of {', '.join(choices)}, but is {item!r}.")
        if kind in (int, float):
            _check_range(field.name, value, field.metadata["limits"])
            object.__setattr__(options, field.name, kind(value))  # JSON cannot hold NumPy's numbers


def _check_range(name: str, value: Any, limits: Mapping[str, float]) -> None:
    if not abs(value) <= sys.float_info.max:
        raise InputError(f"{name} must be finite, but is {value}.")
    for words, limit in limits.items():
        holds = {"at least": value >= limit, "above": value > limit, "below": value < limit, "at most": value <= limit}
        if not holds[words]:
            raise InputError(f"{name} must be {words} {limit}, but is {value}.")


def field_names(options: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(options)]


def check_names(given: Collection[str], known: Collection[str], where: str) -> None:
    """Refuse a misspelt name, and suggest the right one."""
    for name in given:
        if name not in known:
            close = difflib.get_close_matches(name, known, n=1)
            remedy = f"Did you mean {close[0]!r}?" if close else f"Choose from {', '.join(known)}."
            raise InputError(f"{name!r} is not known in {where}. {remedy}")
