"""The records of a JSON file: one after another, in an array, or in one object as pandas writes them."""

import json
import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

from keras_transformer.corpus.columns import Choice, fold, labelled_sides
from keras_transformer.corpus.direction import Direction
from keras_transformer.corpus.headers import Warn
from keras_transformer.corpus.records import Numbered, headed_pairs
from keras_transformer.errors import InputError
from keras_transformer.files import PathLike
from keras_transformer.lines import MAX_LINE_CHARACTERS, plain_name, read_text

_ARRAY_OF_RECORDS = re.compile(r"\s*\[(?=\s*[\[\]{])")
_BETWEEN_VALUES = re.compile(r"[\s,]*")


def json_pairs(
    path: PathLike, choice: Choice, encoding: str, warn: Warn
) -> tuple[Direction, Iterator[tuple[str, str]]]:
    decoder = json.JSONDecoder(strict=False, object_pairs_hook=_without_conflicts if choice.glossary_for else None)
    texts, head = read_text(path, encoding), ""
    while len(head) <= MAX_LINE_CHARACTERS and "\n" not in head.strip() and (more := next(texts, None)) is not None:
        head += more
    values = _values(head, texts, decoder, str(path))
    opening = list(islice(values, 2))
    is_document = len(opening) == 1 and head.lstrip().startswith("{") and plain_name(path).suffix == ".json"
    if is_document and (records := _records_in(opening[0][1], choice)) is not None:
        return headed_pairs(enumerate(records, start=1), str(path), "record", choice, warn)
    return headed_pairs(chain(opening, values), str(path), "line", choice, warn)


def _without_conflicts(items: list[tuple[str, Any]]) -> dict[str, Any]:
    """`json` keeps the last value of a repeated key, which in a glossary is a term."""
    found = dict(items)
    if lost := [key for key, value in items if found[key] != value]:
        raise ValueError(f"{lost[0]!r} has two values")
    return found


def _values(text: str, texts: Iterator[str], decoder: json.JSONDecoder, name: str) -> Iterator[Numbered]:
    """Each outermost value with its line, or each item of an array of records. Only one is in memory at a time."""
    array = None if _is_json_lines(text, decoder) else _ARRAY_OF_RECORDS.match(text)
    in_array, start, line, counted = bool(array), array.end() if array else 0, 1, 0
    while True:
        start = _BETWEEN_VALUES.match(text, start).end()  # type: ignore[union-attr]
        line, counted = line + text.count("\n", counted, start), start
        if in_array and text.startswith("]", start):
            in_array, start = False, start + 1
            continue
        try:
            value, start = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            failed_at = getattr(error, "pos", start)
            # Near the end of what has been read, the value may only be unfinished. Doubling keeps the retries linear.
            more = "".join(islice(texts, 1 + (len(text) - start) // 2**15))
            if more and len(text) - failed_at <= MAX_LINE_CHARACTERS:
                text, start, counted = text[start:] + more, 0, 0
                continue
            if start == len(text) and not in_array:
                return
            line += text.count("\n", start, failed_at)
            cause = "it is cut short" if failed_at == len(text) else str(getattr(error, "msg", error))[:80]
            raise InputError(f"{name}, line {line}, is not JSON ({cause}). Mend it, or save it again.") from None
        yield line, value


def _is_json_lines(head: str, decoder: json.JSONDecoder) -> bool:
    """Whether the first line is whole, and another follows. Then even a list of objects on it is one record."""
    first, _, rest = head.strip().partition("\n")
    try:
        return bool(rest) and decoder.raw_decode(first)[1] == len(first.rstrip())
    except (ValueError, RecursionError):
        return False


def _records_in(document: dict[str, Any], choice: Choice) -> list[Any] | None:
    """The records of a file that is one object, or None if that is itself a record."""
    values = list(document.values())
    if isinstance(document.get("columns"), list) and _holds_records(document.get("data")):
        return [dict(zip(document["columns"], row, strict=False)) for row in document["data"]]
    if len(tables := list(filter(_holds_records, values))) == 1:  # such as {"version": 1, "data": [...]}
        return tables[0]
    if len(values) > 1 and all(isinstance(value, list) and len(value) == len(values[0]) for value in values):
        return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
    is_labelled = labelled_sides(list(map(fold, document)), choice)
    if len(values) > 1 and all(isinstance(value, dict) for value in values):
        # Either {row: {column: text}} or {column: {row: text}}. Rows have numbers, or else columns have known labels.
        if not (is_labelled or all(map(str.isdecimal, values[0]))):
            return values
        rows = dict.fromkeys(chain.from_iterable(values))
        return [{column: cells.get(row) for column, cells in document.items()} for row in rows]
    is_one_entry = is_labelled and len(values) == 2  # among more terms, "input" and "output" are terms too
    if choice.glossary_for and not is_one_entry and all(isinstance(value, str | None) for value in values):
        return list(document.items())
    return None


def _holds_records(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, dict | list) for item in value)
