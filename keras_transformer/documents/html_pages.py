"""HTML pages and fragments. They are only cut at their tags, so nothing is tidied or rearranged."""

import html
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator

from keras_transformer.documents import templates
from keras_transformer.documents.attributes import values_of, with_attributes, with_values
from keras_transformer.documents.inline import translated, written
from keras_transformer.documents.job import Job
from keras_transformer.documents.pieces import Kind, Piece, phrases
from keras_transformer.documents.target_language import is_right_to_left

DECLARATION = re.compile(r"""(?i)(?:<meta\s[^<>]*charset|\A<\?xml[^>]*encoding)\s*=\s*["']?([\w.:-]+)""")

_ENDS_PARAGRAPH = set(
    "address article aside blockquote dd details dialog div dl dt fieldset figcaption figure footer form h1 h2 h3 h4 "
    "h5 h6 header hgroup hr li main menu nav ol p pre section table ul".split()
)
_BLOCKS = _ENDS_PARAGRAPH | set(
    "audio base body br button canvas caption center col colgroup datalist desc head html iframe label legend link "
    "meta noscript object optgroup option rp rt script select style summary svg tbody td template text textarea tfoot "
    "th thead title tr video".split()
)
_EMPTY = set("area base br col embed hr img input link meta param source track wbr".split())
_CODE = set("code kbd math pre samp script style textarea tt var xmp".split())
# A start tag ends the elements named first, unless one of those named second is nearer.
_ENDS = {
    **dict.fromkeys(_ENDS_PARAGRAPH, ("p", "button td th")),
    "li": ("li p", "ul ol menu"),
    **dict.fromkeys(("dd", "dt"), ("dd dt p", "dl")),
    **dict.fromkeys(("td", "th"), ("td th", "table")),
    "tr": ("tr td th", "table"),
    "option": ("option", "select"),
}
_SHOWN = {"alt", "aria-description", "aria-label", "label", "placeholder", "title"}
_DESCRIPTIONS = {"description", "og:description", "og:title", "twitter:description", "twitter:title"}
_SHOWN_SOMEWHERE = _SHOWN | {"value", "content", "lang", "xml:lang"}
_TEMPLATE_CODE = re.compile(templates.CODE)
_MASK = re.compile("\ud802(?P<code>\\d+)\ud803")  # hides a template's code from `_MARKUP`. No decoded file has these
_IN_TEXT = re.compile(rf"{_MASK.pattern}|(?P<quoted>&lt;/?\w[^&<>\n\ud802]*&gt;|</>)|&#?\w+;?")
# As a browser reads it: a quotation mark counts only after =, and what is never closed runs to the end.
_MARKUP = re.compile(
    r"""(?s)<(?P<slash>/?)(?P<name>[a-zA-Z][^\s/>]*+)(?:[^>=]++|=\s*+(?:"[^"]*+"|'[^']*+')?)*+>"""
    r"|<!--(?:-?>|.*?--!?>)|<!\[CDATA\[.*?\]\]>|<(?!!--|!\[CDATA\[|/>)[!?/][^>]*+>|(?P<unended><(?!/>)[!?/a-zA-Z].*)"
)
_RAW_TEXT_END = {name: re.compile(rf"(?i)</{name}[\s/>]|\Z") for name in ("script", "style", "textarea", "xmp")}


class Page:
    """Remembers which elements are open, since Markdown gives its HTML a bit at a time."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.opened: list[tuple[str, bool]] = []  # each element's name, and whether its text is to be left alone
        self._depths: defaultdict[str, list[int]] = defaultdict(list)  # where each name is in `opened`
        self._codes: list[str] = []  # what each mask hides
        self._language: str | None = None  # that the page said it was in

    @property
    def is_kept(self) -> bool:
        return bool(self.opened) and self.opened[-1][1]

    def translate(self, fragment: str) -> str:
        no_break = "&nbsp;" if "&nbsp;" in fragment else "\xa0"  # XHTML need not know that entity
        pieces = translated(self.pieces(fragment), self.job, flowing=True)
        return written(pieces, lambda text: html.escape(text, quote=False).replace("\xa0", no_break))

    def pieces(self, fragment: str) -> Iterator[Piece]:
        first_line = line = self.job.line
        for raw, found in _cut(_TEMPLATE_CODE.sub(self._mask, fragment)):
            self.job.line = line
            line += self._unmasked(raw).count("\n")
            for piece in self._markup(found) if found else self._text_pieces(raw):
                yield piece._replace(raw=self._unmasked(piece.raw)) if "\ud802" in piece.raw else piece
        self.job.line = first_line

    def close_to(self, depth: int) -> None:
        while len(self.opened) > depth:
            self._depths[self.opened.pop()[0]].pop()

    def _mask(self, code: re.Match[str]) -> str:
        self._codes.append(code[0])
        return f"\ud802{len(self._codes) - 1}\ud803"

    def _unmasked(self, raw: str) -> str:
        return _MASK.sub(lambda mask: self._codes[int(mask["code"])], raw) if "\ud802" in raw else raw

    def _markup(self, found: re.Match[str]) -> Iterator[Piece]:
        if found["name"]:
            yield (self._end if found["slash"] else self._start)(found["name"].lower(), found[0])
            return
        if found["unended"]:
            self.job.note("tags or comments that never end, with all after them left untranslated")
        yield Piece(Kind.MARK, found[0])

    def _start(self, name: str, raw: str) -> Piece:
        attributes = values_of(raw.lower()) if "=" in raw else {}
        if name in _ENDS:
            self._close(*(names.split() for names in _ENDS[name]))
        wish = "no" if "notranslate" in attributes.get("class", "").split() else attributes.get("translate")
        is_kept = wish == "no" or (self.is_kept and wish not in ("yes", ""))
        if not is_kept and not _SHOWN_SOMEWHERE.isdisjoint(attributes):
            raw = with_values(raw, lambda key, value: self._value(name, attributes, key.lower(), value))
        if not is_kept and name in ("html", "body"):
            raw = self._with_direction(name, attributes, raw)
        is_kept = is_kept or (name in _CODE and (wish != "yes" or name in ("script", "style")))
        if _closes_itself(raw) or name in _EMPTY:
            return Piece(Kind.WALL if name in _BLOCKS else Kind.MARK, raw)
        self._depths[name].append(len(self.opened))
        self.opened.append((name, is_kept))
        return _tag(Kind.OPEN, raw, name, is_kept)

    def _end(self, name: str, raw: str) -> Piece:
        depth = self._nearest([name])
        is_kept = self.opened[depth][1] if depth >= 0 else self.is_kept
        self.close_to(depth if depth >= 0 else len(self.opened))
        return _tag(Kind.CLOSE, raw, name, is_kept)

    def _close(self, names: list[str], barriers: list[str]) -> None:
        while (depth := self._nearest(names)) >= 0 and depth > self._nearest(barriers):
            self.close_to(depth)

    def _nearest(self, names: list[str]) -> int:
        return max([depths[-1] for name in names if (depths := self._depths.get(name))], default=-1)

    def _value(self, name: str, attributes: dict[str, str], key: str, value: str) -> str:
        if key in ("lang", "xml:lang") and not _MASK.search(value):
            self._language = value if name in ("html", "body") else self._language
            if value == self._language and not self.job.language:
                self.job.note("lang attributes left as they were, for want of --target-language")
            return (self.job.language or value) if value == self._language else value
        is_shown = (
            key in _SHOWN
            or (key == "value" and attributes.get("type") in ("button", "reset", "submit"))
            or (key == "content" and attributes.get("name", attributes.get("property")) in _DESCRIPTIONS)
        )
        if not is_shown:
            return value
        parts = enumerate(_MASK.split(value))  # text, and the number of a mask, in turn
        pieces = [piece for index, part in parts for piece in ([self._code(part)] if index % 2 else phrases(part))]
        return written(translated(pieces, self.job, flowing=False), str)

    def _with_direction(self, name: str, attributes: dict[str, str], raw: str) -> str:
        """A browser does not take the direction from the language."""
        old = attributes.get("dir", "ltr" if name == "html" or not self._depths["html"] else "")
        new = "rtl" if is_right_to_left(self.job.language or "und") else "ltr"
        return with_attributes(raw, {"dir": new}) if self.job.language and {old, new} == {"ltr", "rtl"} else raw

    def _code(self, number: str) -> Piece:
        return Piece(Kind.ATOM if templates.is_value(self._codes[int(number)]) else Kind.WALL, f"\ud802{number}\ud803")

    def _text_pieces(self, raw: str) -> Iterator[Piece]:
        if self.is_kept:
            yield Piece(Kind.ATOM, raw)
            return
        done = 0
        for found in _IN_TEXT.finditer(raw):
            meaning = html.unescape(found[0])
            if not found.lastgroup and not found[0].endswith(";") and len(meaning) > 1:  # as in "R&D"
                continue
            yield from phrases(raw[done : found.start()])
            done = found.end()
            if found["code"]:
                yield self._code(found["code"])
            else:
                yield Piece(Kind.ATOM, found[0]) if found["quoted"] else entity_piece(found[0], meaning)
        yield from phrases(raw[done:])


def translate_html(text: str, job: Job) -> str:
    job.line = 1
    result = Page(job).translate(text)
    if text.isascii() and not result.isascii() and re.search(r"(?i)<head[\s>]", text) and not DECLARATION.search(text):
        job.line = 0
        job.note('page that now needs <meta charset="utf-8">, unless its server names the encoding')
    return result


def _cut(fragment: str) -> Iterator[tuple[str, re.Match[str] | None]]:
    """Each text, and each tag or comment with its match."""
    done = start = 0
    while found := _MARKUP.search(fragment, start):
        if found.start() > done:
            yield fragment[done : found.start()], None
        yield found[0], found
        done = start = found.end()
        closing = _RAW_TEXT_END.get((found["name"] or "").lower())
        if closing and not found["slash"] and not _closes_itself(found[0]) and (end := closing.search(fragment, done)):
            start = end.start()
    if done < len(fragment):
        yield fragment[done:], None


def _closes_itself(tag: str) -> bool:
    """As in XHTML and SVG. The slash of `<a href=/>` is a value."""
    return tag.endswith("/>") and ("=" not in tag or tag[-3] in " \t\n\"'")


def entity_piece(raw: str, meaning: str) -> Piece:
    """Letters, spaces and punctuation are text. A model could lose a symbol, such as &copy;."""
    is_symbol = len(meaning) > 1 or unicodedata.category(meaning or "\0")[0] in "SC"
    return Piece(Kind.ATOM, raw) if is_symbol and meaning != "\xad" else Piece(Kind.TEXT, raw, meaning)


def _tag(kind: Kind, raw: str, name: str, is_kept: bool) -> Piece:
    if name in _BLOCKS:
        return Piece(Kind.WALL, raw)
    return Piece(Kind.ATOM if is_kept else kind, raw, name=name)
