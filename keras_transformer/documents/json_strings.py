"""The prose of a JSON file, replaced where it stands, so that keys, numbers and layout stay as they are."""

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from keras_transformer.documents.job import Job, has_letters, spliced
from keras_transformer.documents.json_tree import Node, parse
from keras_transformer.documents.messages import translate_message

_LOCALE = "@@locale"  # ARB's
_MESSAGE_KEYS = {"message", "defaultMessage"}
# The last word of a key whose value is for the program, if that value is in lower case.
_TECHNICAL = set(
    "align class color colour file format href icon id image key kind lang layout locale mode path position "
    "role route size slug src style target theme type uri url variant".split()
)
_TECHNICAL_VALUE = re.compile(r"[a-z][!-z]*+|(?=.*-)[a-z\d -]++")  # home, or btn btn-primary
_KEY_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+")
_NAME = re.compile(
    r"[a-z][a-z\d]*+(?:[-_A-Z][\w-]*+)"  # arrow-left, submit_button, darkBlue
    r"|#[\da-fA-F]{3,8}|\.{0,2}/[!-~]*+"  # a colour, a path
    r"|\d{4}-\d\d-\d\d [\d:.+-]++ ?[A-Z]*+"  # a time stamp
    r"|(?=[^\d]*+\d)(?:(?![A-Za-z]{4})[\w:.+-]|[a-fA-F])++",  # a date, a UUID, 12px
    re.ASCII,
)


class _Match(NamedTuple):
    """A value of the source, and what the existing translation has for it."""

    node: Node
    old: Node | None
    neighbour: Node | None = None  # if there is no `old`: the existing member that it is to go beside
    goes_first: bool = False


def translate_json(text: str, job: Job) -> str:
    root = parse(text, job.name)
    prose = set(_prose(root, "", job))
    old_root = parse(job.existing.text, job.existing.name) if job.existing else None
    if job.existing and old_root and (locale := old_root.named().get(_LOCALE)):
        job.refuse_if_foreign(job.existing.name, locale.text)
    matches = list(_matches(root, old_root, job)) if old_root else []
    twins = {node.text: old.text for node, old, *_ in matches if old and old.text not in ("", node.text)}
    base = job.existing.text if job.existing else text
    escapes_all = base.isascii() and bool(re.search(r"\\u(?!00[0-7])", base))

    def translated(top: Node) -> str:
        edits = {}
        for node in top.walk():
            job.line = node.line
            if node in prose:
                target = _translation(node.text, twins, job)
            else:
                target = job.language.replace("-", "_") if job.language and node.key == _LOCALE else node.text
            if target != node.text:
                edits[node.start - top.start, node.end - top.start] = json.dumps(target, ensure_ascii=escapes_all)
        return spliced(text[top.start : top.end], edits)

    if not old_root:
        return spliced(text, {(root.start, root.end): translated(root)})
    additions: dict[tuple[int, int], list[str]] = {}
    for node, old, neighbour, goes_first in matches:
        if neighbour:
            lead = neighbour.token["lead"] or node.token["lead"]
            member = lead + text[node.token.end("lead") : node.start] + translated(node)
            at = neighbour.token.start() if goes_first else neighbour.end
            additions.setdefault((at, at), []).append(f"{member}," if goes_first else f",{member}")
        elif old and old.is_empty and not node.is_empty:
            additions[old.start, old.end] = [translated(node)]
    return spliced(base, {span: "".join(parts) for span, parts in additions.items()})


def _translation(source: str, twins: dict[str, str], job: Job) -> str:
    if source in twins:
        job.note("strings given the translation that the same text has under another key")
        return twins[source]
    if re.search("[\ud800-\udfff]", source):
        job.give_up("strings", "they hold half of a character")
        return source
    return translate_message(source, job)


def _matches(node: Node, old: Node, job: Job) -> Iterator[_Match]:
    job.line = node.line
    if old.is_empty or not (node.members or old.members):
        yield _Match(node, old)
    elif node.kind != old.kind:
        job.note("values not filled in, because the existing file has another kind of value there")
    else:
        members, olds = node.named(), old.named()
        if 0 in members and len(members) != len(olds):
            job.note("lists of another length in the existing file, whose items were matched by their places")
        before = None
        for key, member in members.items():
            if key in olds:
                before = olds[key]
                yield from _matches(member, before, job)
            else:
                yield _Match(member, None, before or old.members[0], goes_first=not before)


def _prose(node: Node, key: str, job: Job, *, is_message: bool = False) -> Iterator[Node]:
    """The strings that a user of the program reads. The items of a list go by the list's `key`."""
    if has_letters(text := node.text):
        if not _is_name(text, key):
            yield node
        else:
            job.line = node.line
            job.note("strings left as they are, because they look like names for the program")
    is_message = is_message or _has_placeholders(node)
    # Chrome's and FormatJS's catalogues hold nothing but messages, each with notes for its translator.
    are_messages = not key and all(_MESSAGE_KEYS & each.named().keys() for each in node.members)
    for member in node.members:
        is_note = is_message and member.key in ("description", "placeholders")
        if not is_note and not member.key.startswith(("@", "$schema")):  # ARB's and JSON-LD's metadata
            yield from _prose(member, member.key or key, job, is_message=are_messages and node.kind == "{")


def _has_placeholders(node: Node) -> bool:
    members = node.named() if node.kind == "{" else {}
    described = members["placeholders"].members if "placeholders" in members else []
    return "defaultMessage" in members or ("message" in members and any(each.members for each in described))


def _is_name(text: str, key: str) -> bool:
    """Whether a string is an identifier, such as an icon's name. Under the key `readOnly`, "read-only" is not."""
    key_words = [word.lower() for word in _KEY_WORD.findall(key)]
    if "_" not in text and "".join(key_words).endswith(text.replace("-", "")):
        return False
    last = next((word for word in reversed(key_words) if word != "name"), "")
    is_technical = last in _TECHNICAL or last.removesuffix("s") in _TECHNICAL
    return bool(_NAME.fullmatch(text) or (is_technical and _TECHNICAL_VALUE.fullmatch(text)))
