"""The one way that XML is opened: as a stream of small trees, with no entity fetched or expanded."""

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, pairwise
from typing import NoReturn
from xml.parsers import expat

from keras_transformer.support.errors import InputError
from keras_transformer.support.files import PathLike
from keras_transformer.support.lines import encoding_of, read_text
from keras_transformer.support.notes import Notes

DECLARATION = re.compile(r"""\A<\?xml[^>]*\sencoding\s*=\s*["']([\w.:-]+)""")
MAX_DEPTH = 100
AROUND_TEXT = ("hi", "g", "pc", "mrk")  # other inline elements hold the codes of the original document


@dataclass(slots=True, eq=False)
class Element:
    name: str  # without its namespace's prefix
    attributes: dict[str, str]
    parent: "Element | None"  # not inside a unit, where the cycle would keep it in memory
    start: int  # where its start tag is, in bytes of UTF-8
    line: int
    closing: int = 0  # where its end tag is
    content: list["str | Element"] = field(default_factory=list)

    def children(self, name: str) -> list["Element"]:
        return [child for child in self.content if isinstance(child, Element) and child.name == name]

    def child(self, name: str) -> "Element | None":
        return next(iter(self.children(name)), None)

    def lineage(self) -> Iterator["Element"]:
        """Itself, and then each element around it."""
        yield self
        if self.parent:
            yield from self.parent.lineage()

    def inherited(self, *names: str) -> str | None:
        """The nearest attribute with one of these names."""
        return next(
            (each.attributes[name] for each in self.lineage() for name in names if name in each.attributes), None
        )


def read_units(path: PathLike, encoding: str, root: str, units: Collection[str]) -> Iterator[Element]:
    return parse_units(read_text(path, encoding_of(path, DECLARATION, encoding)), str(path), root, units)


def parse_units(texts: Iterable[str], name: str, root: str, units: Collection[str]) -> Iterator[Element]:
    """Each element named in `units`, whole. The elements around it keep only their attributes."""
    parser = expat.ParserCreate()
    opened: list[Element] = []
    ready: list[Element] = []
    unit: Element | None = None

    def refuse(problem: str) -> NoReturn:
        raise InputError(f"{name}, line {parser.CurrentLineNumber}, {problem}") from None

    def start(tag: str, attributes: dict[str, str]) -> None:
        nonlocal unit
        parent = opened[-1] if opened and not unit else None
        element = Element(tag.rpartition(":")[2], attributes, parent, parser.CurrentByteIndex, parser.CurrentLineNumber)
        if not opened and element.name != root:
            refuse(f"opens with <{tag}> where <{root}> is expected. Check that the file's ending fits its format.")
        if len(opened) > MAX_DEPTH:
            refuse(f"has elements nested over {MAX_DEPTH} deep. Look for missing end tags.")
        if unit:
            opened[-1].content.append(element)
        elif element.name in units:
            unit = element
        opened.append(element)

    def end(tag: str) -> None:
        nonlocal unit
        element = opened.pop()
        element.closing = parser.CurrentByteIndex
        if element is unit:
            ready.append(element)
            unit = None

    def text(characters: str) -> None:
        if unit:
            opened[-1].content.append(characters)

    def entity(entity_name: str, *_: object) -> None:
        refuse(f"has an entity of its own, {entity_name!r}, which is not safe to expand. Write its text in its place.")

    parser.buffer_text = True
    parser.StartElementHandler, parser.EndElementHandler, parser.CharacterDataHandler = start, end, text
    parser.EntityDeclHandler = parser.SkippedEntityHandler = entity
    for chunk, last in chain(((chunk, False) for chunk in texts), [("", True)]):
        try:
            parser.Parse(chunk, last)
        except expat.ExpatError as error:
            refuse(
                f"is not well-formed XML ({expat.ErrorString(error.code)}). Mend it there, or export the file again."
            )
        yield from ready
        ready.clear()


def segment_text(segment: Element, notes: Notes) -> str:
    """A segment of TMX or XLIFF without its inline tags."""
    joined = ""
    for before, text in pairwise(chain([""], _texts(segment, notes))):
        if text:  # a code between two words, such as a line break, still parts them
            joined += " " + text if before is None and joined[-1:].isalnum() and text[0].isalnum() else text
    return joined


def _texts(element: Element, notes: Notes) -> Iterator[str | None]:
    """None stands for a code that is not one of a pair."""
    for part in element.content:
        if isinstance(part, str):
            yield part
            continue
        if part.name != "mrk":
            notes["inline tags dropped"] += 1
        if part.name in AROUND_TEXT:
            yield from _texts(part, notes)
        elif part.name in ("ph", "x", "ut", "cp"):
            yield None
