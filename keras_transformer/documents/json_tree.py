"""JSON as a tree that knows where each value is in the text, which the `json` module does not say."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from keras_transformer.support.errors import InputError

_STRING = r'"(?:[^"\\]|\\.)*+"'
_TOKEN = re.compile(rf"(?P<lead>\s*+)(?:(?P<key>{_STRING})\s*+:\s*+)?(?P<value>{_STRING}|[\[\]{{}},]|[^\s,\]}}]+)")
_DECODER = json.JSONDecoder(strict=False, parse_int=str)


@dataclass(slots=True, eq=False)
class Node:
    token: re.Match[str]  # the space before it, its key, and its value or the bracket that opens it
    line: int
    start: int  # of its value
    end: int
    key: str
    kind: str  # a bracket or a quotation mark, or else the first character of a number or a constant
    text: str  # of a string
    members: list["Node"] = field(default_factory=list)

    @property
    def is_empty(self) -> bool:
        return self.token["value"] in ('""', "null", "[", "{") and not self.members

    def named(self) -> dict[object, "Node"]:
        """The members by their keys. An item of a list goes by its id, or else by its place."""
        if self.kind == "{":
            return {member.key: member for member in self.members}
        ids = [next((each.token["value"] for each in item.members if each.key == "id"), None) for item in self.members]
        has_ids = all(ids) and len(set(ids)) == len(ids)
        return dict(zip(ids if has_ids else range(len(ids)), self.members, strict=True))

    def walk(self) -> Iterator["Node"]:
        yield self
        for member in self.members:
            yield from member.walk()


def parse(text: str, name: str) -> Node:
    try:
        _DECODER.decode(text)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{name}, line {error.lineno}, is not JSON ({error.msg}). Look there for a comment, a stray comma "
            "or a missing quotation mark."
        ) from None
    top: list[Node] = []
    opened: list[Node] = []
    line, counted = 1, 0
    for token in _TOKEN.finditer(text, 0, len(text.rstrip())):
        start, value = token.start("value"), token["value"]
        line, counted = line + text.count("\n", counted, start), start
        if value in ("]", "}"):
            opened.pop().end = token.end()
        elif value != ",":
            node = Node(token, line, start, token.end(), _string(token["key"] or ""), value[0], _string(value))
            (opened[-1].members if opened else top).append(node)
            if value in ("[", "{"):
                opened.append(node)
    return top[0]


def _string(literal: str) -> str:
    return _DECODER.decode(literal) if literal.startswith('"') else ""
