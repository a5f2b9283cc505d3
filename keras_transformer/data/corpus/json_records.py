"""The records of a JSON file: one after another, in an array, or in an array under one key."""

import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from keras_transformer.data.corpus.columns import Choice, fold, labelled_sides, read_label
from keras_transformer.data.corpus.direction import Opened
from keras_transformer.data.corpus.records import Numbered, open_records
from keras_transformer.support.errors import InputError
from keras_transformer.support.files import PathLike
from keras_transformer.support.lines import MAX_LINE_CHARACTERS, plain_name, read_text

_ARRAY_OF_RECORDS = re.compile(r"\s*\[(?=\s*[\[\]{])")
_BETWEEN_VALUES = re.compile(r"[\s,]*")


def open_json(path: PathLike, choice: Choice, encoding: str) -> Opened:
    name = str(path)
    decoder = json.JSONDecoder(strict=False, object_pairs_hook=_without_conflicts if choice.glossary_for else None)

    def values() -> Iterator[Numbered]:
        texts = read_text(path, encoding)
        return _values(_head(texts), texts, decoder, name)

    is_object = plain_name(path).suffix == ".json" and _head(read_text(path, encoding)).lstrip().startswith("{")
    if is_object and len(opening := list(islice(values(), 2))) == 1:
        records = _records_in(opening[0][1], name, choice)
        return open_records(lambda: enumerate(records, start=1), name, "record", choice)
    return open_records(values, name, "line", choice)


def _head(texts: Iterator[str]) -> str:
    """Enough to hold the first line, and the start of the second."""
    head = ""
    while len(head) <= MAX_LINE_CHARACTERS and "\n" not in head.strip() and (more := next(texts, None)) is not None:
        head += more
    return head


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


def _records_in(document: dict[str, Any], name: str, choice: Choice) -> list[Any]:
    """The records of a file that is one object."""
    lists = [value for value in document.values() if isinstance(value, list)]
    if len(lists) == 1:  # such as {"version": 1, "data": [...]}
        return lists[0]
    if lists or sum(isinstance(value, dict) for value in document.values()) > 1:
        raise InputError(
            f"{name} is one object with the keys {list(document)!r:.100}, and not a list of records. Save one record "
            "for each pair, as pandas does with to_json(orient='records')."
        )
    # Among more terms, "input" and "output" are terms too.
    is_record = len(document) == 2 and labelled_sides([read_label(fold(key)) for key in document], choice)
    if choice.glossary_for and not is_record:
        return [{"source": term, "target": translation} for term, translation in document.items()]
    return [document]
