"""JSON as a tree that knows where each value is in the text, which the `json` module does not say."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from keras_transformer.errors import InputError

_STRING = r'"(?:[^"\\]|\\.)*+"'
_TOKEN = re.compile(rf"(?P<lead>\s*+)(?:(?P<key>{_STRING})\s*+:\s*+)?(?P<value>{_STRING}|[\[\]{{}},]|[^\s,\]}}]+)")


@dataclass(slots=True, eq=False)
class Node:
    token: re.Match[str]  # the space before it, its key, and its value or the bracket that opens it
    line: int
    end: int
    members: list["Node"] = field(default_factory=list)

    @property
    def start(self) -> int:
        return self.token.start("value")

    @property
    def key(self) -> str:
        return json.loads(self.token["key"], strict=False) if self.token["key"] else ""

    @property
    def kind(self) -> str:
        """A bracket or a quotation mark, or else the first character of a number or a constant."""
        return self.token.string[self.start]

    @property
    def text(self) -> str:
        return json.loads(self.token["value"], strict=False) if self.kind == '"' else ""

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
        json.loads(text, strict=False, parse_int=str)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{name}, line {error.lineno}, is not JSON ({error.msg}). Look there for a comment, a stray comma "
            "or a missing quotation mark."
        ) from None
    top: list[Node] = []
    opened: list[Node] = []
    line, counted = 1, 0
    for token in _TOKEN.finditer(text, 0, len(text.rstrip())):
        line, counted = line + text.count("\n", counted, token.start("value")), token.start("value")
        if token["value"] in ("]", "}"):
            opened.pop().end = token.end()
        elif token["value"] != ",":
            node = Node(token, line, token.end())
            (opened[-1].members if opened else top).append(node)
            if token["value"] in ("[", "{"):
                opened.append(node)
    return top[0]
