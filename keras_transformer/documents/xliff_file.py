"""An XLIFF file as a tree, the changes to make to its text, and adding the units that a newer source has."""

import re
from collections import Counter
from collections.abc import Iterator

from keras_transformer.documents.attributes import with_attributes
from keras_transformer.documents.job import spliced
from keras_transformer.documents.xml_units import Element, parse_units
from keras_transformer.support.errors import InputError

UNITS = ("trans-unit", "unit")  # in versions 1 and 2
_CONTAINERS = ("file", "body", "group")
_TAG = re.compile(rb"""<(?:[^>"']|"[^"]*"|'[^']*')*+>""")


class XliffFile:
    """`units` are under keys that the same unit has in another version of the file."""

    def __init__(self, text: str, name: str) -> None:
        self.name, self.content = name, text.encode()
        self.edits: dict[tuple[int, int], bytes] = {}
        [self.root] = parse_units([text], name, "xliff", ["xliff"])
        self.units: dict[tuple[object, ...], Element] = {}
        repeats: Counter[object] = Counter()
        for unit in _units_in(self.root):
            key = next((_label(each) for each in unit.lineage() if each.name == "file"), None), _label(unit)
            repeats[key] += 1
            self.units[*key, repeats[key]] = unit

    def edited(self) -> str:
        return spliced(self.content, self.edits).decode()

    def tag_at(self, start: int) -> str:
        found = _TAG.match(self.content, start)
        assert found, "the parser saw a tag here"
        return found[0].decode()

    def end_of(self, element: Element) -> int:
        start = element.start if self.tag_at(element.start).endswith("/>") else element.closing
        return start + len(self.tag_at(start).encode())

    def raw(self, element: Element) -> str:
        return self.content[element.start : self.end_of(element)].decode()

    def inside(self, element: Element) -> str:
        return self.content[element.start + len(self.tag_at(element.start).encode()) : element.closing].decode()

    def prefix_of(self, element: Element) -> str:
        return re.split(r"[\s/>]", self.tag_at(element.start)[1:])[0].removesuffix(element.name)

    def space_before(self, start: int) -> str:
        before = self.content[max(start - 200, 0) : start]
        return before[len(before.rstrip()) :].decode()

    def set_attributes(self, element: Element, values: dict[str, str]) -> None:
        tag = self.tag_at(element.start)
        self.edits[element.start, element.start + len(tag.encode())] = with_attributes(tag, values).encode()

    def set_content(self, element: Element, content: str, attributes: dict[str, str] | None = None) -> None:
        tag = with_attributes(self.tag_at(element.start), attributes or {})
        tag = tag[:-2].rstrip() + ">" if tag.endswith("/>") else tag
        closing = f"</{self.prefix_of(element)}{element.name}>"
        self.edits[element.start, self.end_of(element)] = (tag + content + closing).encode()

    def insert(self, at: int, text: str) -> None:
        self.edits[at, at] = self.edits.get((at, at), b"") + text.encode()

    def append(self, element: Element, text: str) -> None:
        if self.tag_at(element.start).endswith("/>"):
            self.set_content(element, text)
        else:
            self.insert(element.closing - len(self.space_before(element.closing)), text)


def with_new_units(old: XliffFile, source: XliffFile) -> XliffFile:
    """`old`, with each unit that only `source` has at the end of its group or file."""
    versions = [each.root.attributes.get("version", "")[:1] for each in (old, source)]
    if all(versions) and versions[0] != versions[1]:
        raise InputError(
            f"{old.name} is XLIFF {versions[0]}, but {source.name} is XLIFF {versions[1]}. Export both in one version."
        )
    new = {unit for key, unit in source.units.items() if key not in old.units}
    if not new:
        return old

    def copied(element: Element) -> str:
        """Without the units that `old` has elsewhere."""
        known = (unit for unit in _units_in(element) if unit not in new)
        cuts = {(unit.start - element.start, source.end_of(unit) - element.start): b"" for unit in known}
        return source.space_before(element.start) + spliced(source.raw(element).encode(), cuts).decode()

    def grow(holder: Element, original: Element) -> None:
        twins = {(each.name, _label(each)): each for each in _parts(holder) if each.name in _CONTAINERS}
        twins.pop(("group", None), None)  # nothing says which group that is
        added = []
        for part in _parts(original):
            if twin := twins.get((part.name, _label(part))):
                grow(twin, part)
            elif part in new or not new.isdisjoint(_units_in(part)):
                added.append(copied(part))
        if added:
            old.append(holder, "".join(added))

    grow(old.root, source.root)
    undeclared = sorted(source.root.attributes.keys() - old.root.attributes.keys())
    if prefixes := {name: source.root.attributes[name] for name in undeclared if name.startswith("xmlns:")}:
        old.set_attributes(old.root, prefixes)
    return XliffFile(old.edited(), old.name)


def _label(element: Element) -> str | None:
    names = ("original", "id") if element.name == "file" else ("id", "resname")
    return next((element.attributes[name] for name in names if name in element.attributes), None)


def _parts(element: Element) -> list[Element]:
    return [part for part in element.content if isinstance(part, Element) and part.name in _CONTAINERS + UNITS]


def _units_in(element: Element) -> Iterator[Element]:
    for part in _parts(element):
        part.parent = element
        yield from [part] if part.name in UNITS else _units_in(part)
