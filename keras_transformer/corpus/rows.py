"""Pairs from Python objects. Frames and data sets are known by their methods, so that neither library is needed."""

from collections.abc import Iterator, Mapping
from typing import Any

from keras_transformer.corpus.columns import Choice
from keras_transformer.corpus.direction import AS_GIVEN, Direction, Opened, languages_of
from keras_transformer.corpus.records import record_pairs
from keras_transformer.errors import InputError

GIVEN = "the given pairs"


def open_rows(rows: Any, choice: Choice) -> Opened:
    if isinstance(rows, Mapping):
        raise InputError(
            f"The pairs are a mapping, with the keys {list(rows)!r:.100}. Give one split of a data set, a dict's "
            "items(), or zip(sources, targets)."
        )
    if hasattr(rows, "features"):  # a Hugging Face data set, which may be far larger than memory
        return _named(rows, choice)[0], lambda: _named(rows, choice)[1]
    kept = list(_rows_of(rows))
    if not choice.columns and not (kept and _is_named(kept[0])):
        return _plain(kept), lambda: kept
    direction, found = _named(kept, choice)
    pairs = list(found)
    return direction, lambda: pairs


def _rows_of(table: Any) -> Any:
    if hasattr(table, "iterrows"):  # pandas
        return table.to_dict("records")
    if hasattr(table, "to_dicts"):  # Polars
        return table.to_dicts()
    return table.to_pylist() if hasattr(table, "to_pylist") else table  # Arrow


def _is_named(row: Any) -> bool:
    """Two strings in a named tuple are a pair as they stand."""
    return isinstance(_record(row), Mapping) and not (isinstance(row, tuple) and _is_pair(row))


def _record(row: Any) -> Any:
    if hasattr(row, "_asdict"):  # from itertuples()
        return {name: value for name, value in row._asdict().items() if name != "Index"}
    if isinstance(row, tuple) and len(row) == 2 and hasattr(row[1], "to_dict"):  # from iterrows()
        return row[1].to_dict()
    if hasattr(row, "to_dict"):  # a pandas series
        return row.to_dict()
    return row.tolist() if hasattr(row, "tolist") else row  # NumPy


def _named(rows: Any, choice: Choice) -> tuple[Direction, Iterator[tuple[str, str]]]:
    records = enumerate(map(_record, rows), start=1)
    return record_pairs(records, "The given table", "row", choice, are_columns=True)


def _plain(pairs: list[Any]) -> Direction:
    for number, pair in enumerate(pairs, start=1):
        if not _is_pair(pair):
            raise InputError(f"Pair {number} is {pair!r:.80}. Each pair must be two strings: (source, target).")
    fields = getattr(pairs[0], "_fields", None) if pairs else None
    return AS_GIVEN._replace(languages=languages_of(*fields)) if fields else AS_GIVEN


def _is_pair(pair: Any) -> bool:
    is_sequence = hasattr(pair, "__len__") and not isinstance(pair, str | Mapping)
    return is_sequence and len(pair) == 2 and all(isinstance(text, str) for text in pair)
