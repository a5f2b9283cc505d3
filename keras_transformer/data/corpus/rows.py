"""Pairs from Python objects. Frames and data sets are known by their methods, so that neither library is needed."""

from collections.abc import Iterable, Mapping
from typing import Any

from keras_transformer.data.corpus.columns import Choice
from keras_transformer.data.corpus.direction import AS_GIVEN, Opened
from keras_transformer.data.corpus.records import open_records
from keras_transformer.support.errors import InputError

GIVEN = "the given pairs"


def open_rows(rows: Any, choice: Choice) -> Opened:
    if isinstance(rows, Mapping):
        raise InputError(
            f"The pairs are a mapping, with the keys {list(rows)!r:.100}. Give one split of a data set, a dict's "
            "items(), or zip(sources, targets)."
        )
    if hasattr(rows, "features"):  # a Hugging Face data set, which may be far larger than memory
        return _named(rows, choice)
    kept = list(_rows_of(rows))
    if any(choice.columns) or (kept and isinstance(_record(kept[0]), Mapping)):
        direction, read = _named(kept, choice)
        pairs = list(read())
        return direction, lambda: pairs
    for number, pair in enumerate(kept, start=1):
        if not _is_pair(pair):
            raise InputError(f"Pair {number} is {pair!r:.80}. Each pair must be two strings: (source, target).")
    return AS_GIVEN, lambda: kept


def _rows_of(table: Any) -> Any:
    if hasattr(table, "iterrows"):  # pandas
        return table.to_dict("records")
    if hasattr(table, "to_dicts"):  # Polars
        return table.to_dicts()
    return table.to_pylist() if hasattr(table, "to_pylist") else table  # Arrow


def _record(row: Any) -> Any:
    if hasattr(row, "_asdict"):  # from itertuples()
        return {name: value for name, value in row._asdict().items() if name != "Index"}
    if isinstance(row, tuple) and len(row) == 2 and hasattr(row[1], "to_dict"):  # from iterrows()
        return row[1].to_dict()
    if hasattr(row, "to_dict"):  # a pandas series
        return row.to_dict()
    return row.tolist() if hasattr(row, "tolist") else row  # NumPy


def _named(rows: Iterable[Any], choice: Choice) -> Opened:
    return open_records(lambda: enumerate(map(_record, rows), 1), "The given table", "row", choice, are_columns=True)


def _is_pair(pair: Any) -> bool:
    is_sequence = hasattr(pair, "__len__") and not isinstance(pair, str | Mapping)
    return is_sequence and len(pair) == 2 and all(isinstance(text, str) for text in pair)
