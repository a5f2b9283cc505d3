"""One of the corpora that a run mixes: its options, and how a flag, a TOML table or a dict gives them."""

import dataclasses
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from keras_transformer.data.corpus.corpus import Corpus
from keras_transformer.data.corpus.options import CorpusOptions
from keras_transformer.data.tokenizer.tags import check_tag
from keras_transformer.support.errors import InputError, MissingSplitError
from keras_transformer.support.options import check_fields, check_names, field_names, option, value_type

MAX_VALIDATION_PAIRS = 5000
IN_PYTHON = ("corpus", "valid_corpus")  # a `Corpus` may stand in for the options that name one
TRAINING_TEXT = ("source", "target", "table", "dataset")
VALIDATION_TEXT = ("valid_source", "valid_target", "valid_table")
TABLE_LAYOUT = ("source_column", "target_column", "header", "sheet")


@dataclass(frozen=True, kw_only=True)
class CorpusSettings(CorpusOptions):
    valid_source: tuple[str, ...] = option((), "A source file for validation.")
    valid_target: tuple[str, ...] = option((), "The file that translates --valid-source.")
    valid_table: str | None = option(None, "A table for validation, laid out as --table is.")
    hold_out: int | None = option(
        None,
        "Validate on this many random pairs of each corpus that has no validation text, and never train on them.",
        minimum=1,
        maximum=MAX_VALIDATION_PAIRS,
    )
    tag: str | None = option(None, "A word to put before each source of this corpus. translate --tag then chooses it.")
    weight: float | None = option(
        None, "This corpus's share of the pairs, against the weights in --mix.", minimum=1e-6, maximum=1e6
    )

    def __post_init__(self) -> None:
        check_fields(self)
        if self.tag:
            check_tag(self.tag)

    @property
    def names_text(self) -> bool:
        return any(getattr(self, name) for name in TRAINING_TEXT)

    def open_validation(self) -> Corpus | None:
        files: dict[str, Any] = {"source": self.valid_source, "target": self.valid_target, "table": self.valid_table}
        if any(files.values()):
            return dataclasses.replace(self, **files, dataset=None).open("validation")
        try:
            return self.open("validation") if self.dataset else None
        except MissingSplitError:
            return None

    def beside(self, keys: Mapping[str, Any]) -> "CorpusSettings":
        """The part with these keys. Where they do not say how to read it, or what to hold out, it is as this one."""
        own = {*TRAINING_TEXT, *VALIDATION_TEXT, "tag", "weight"}
        own.update(() if keys.keys() & {"table", "valid_table"} else TABLE_LAYOUT)
        shared = {name: getattr(self, name) for name in field_names(CorpusSettings) if name not in own}
        return CorpusSettings(**shared | {name: value for name, value in keys.items() if name not in IN_PYTHON})


_FIELDS = {field.name: field for field in dataclasses.fields(CorpusSettings)}


def as_declared(field: dataclasses.Field[Any], value: Any) -> Any:
    """TOML and Python may give one file for a list of them, a path object, or a column's number as a number."""
    if value_type(field) is tuple:
        items = value if isinstance(value, list | tuple) else [value]
        return tuple(map(_keys_of_part if field.name == "mix" else str, items))
    is_number = isinstance(value, int) and field.name.endswith(("_column", "sheet"))
    return str(value) if is_number or isinstance(value, os.PathLike) else value


def _keys_of_part(given: Any) -> dict[str, Any]:
    keys = _parsed(given) if isinstance(given, str) else {"corpus": given} if isinstance(given, Corpus) else given
    if not isinstance(keys, Mapping):
        raise InputError(f"Each entry of mix must be a [[mix]] table, a dict or a Corpus, but one is {given!r:.80}.")
    check_names(keys, [*_FIELDS, *IN_PYTHON], "an entry of mix")
    if wrong := [name for name in IN_PYTHON if not isinstance(keys.get(name), Corpus | None)]:
        raise InputError(f"{wrong[0]} in mix takes a Corpus, in Python. Name files with source and target, or table.")
    return {
        name: value if name in IN_PYTHON else as_declared(_FIELDS[name], value)
        for name, value in keys.items()
        if value is not None
    }


def _parsed(flag: str) -> dict[str, Any]:
    """Only a comma or space before the next KEY= ends a value, so that a file's name may hold either."""
    keys: dict[str, Any] = {}
    for item in re.split(r"[,\s]+(?=[\w-]+=)", flag.strip(", ")):
        name, _, text = item.partition("=")
        name, text = name.lstrip("-").replace("-", "_"), os.path.expanduser(text)  # a shell leaves this ~ alone
        if not text:
            raise InputError(f"--mix takes KEY=VALUE pairs, as in source=a.en,target=a.fr,tag=fr, but got {item!r}.")
        check_names([name], _FIELDS, "--mix")
        if (kind := value_type(_FIELDS[name])) is tuple:
            keys.setdefault(name, []).append(text)
            continue
        if name in keys:
            raise InputError(f"One --mix has {name} twice. Give each corpus a --mix of its own.")
        try:
            keys[name] = {"true": True, "false": False}[text.lower()] if kind is bool else kind(text)
        except (KeyError, ValueError):
            keys[name] = text  # which the field's own check refuses
    return keys
