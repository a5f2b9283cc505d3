"""Markdown: CommonMark with tables. Each paragraph, heading and cell is replaced where it stands."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import accumulate

from markdown_it.token import Token

from keras_transformer.documents.html_pages import Page, entity_piece
from keras_transformer.documents.inline import translated, written
from keras_transformer.documents.job import Job, has_letters, spliced
from keras_transformer.documents.markdown_spans import parser
from keras_transformer.documents.pieces import Kind, Piece, phrases

_FRONT_MATTER = re.compile(r"(?sm)(---|\+\+\+)[ \t]*\n(?!\n).*?^(\1|\.\.\.)[ \t]*$")
_HARD_BREAK = re.compile(r"((?<! ) {2,}\n *)")
_TITLE = re.compile(r'(?<=\s")[^"\\&\n]+(?="\s*\)$)')
_SPECIAL = re.compile(r"[\\`*\[\]~]|(?<![^\W_])_|_(?![^\W_])|&(?=#?\w+;|$)|(?<!\S)#(?=#*(?!\S))")
_START, _END = "\ud800", "\ud801"  # around new text while it is escaped. No decoded file holds these


def translate_markdown(text: str, job: Job) -> str:
    front = found[0] if (found := _FRONT_MATTER.match(text)) else ""
    body = text[len(front) :]
    lines = body.split("\n")
    starts = [0, *accumulate(len(line) + 1 for line in lines)]
    first_line = front.count("\n") + 1
    page, edits, done, in_table = Page(job), {}, 0, False
    references: dict[str, object] = {}
    for token in parser().parse(body, references):
        in_table = token.type == "table_open" or (in_table and token.type != "table_close")
        if token.type not in ("inline", "html_block") or not token.map or not has_letters(token.content):
            continue
        job.line = first_line + token.map[0]
        if token.type == "html_block":
            source = token.content.rstrip()
            target = page.translate(source)
        else:
            source, depth = token.content, len(page.opened)
            target = _translate_inline(source, token.children or [], page, references)
            page.close_to(depth)
        if in_table:
            source, target = source.replace("|", r"\|"), target.replace("|", r"\|")
        column = max(done - starts[token.map[0]], token.meta.get("column", 0))
        if not (place := _place(source, lines, token.map[0], column)):
            job.give_up("passages", "their place in the file was not found")
            continue
        margins, end = place
        done = starts[token.map[0] + len(margins) - 1] + end
        if target != source:
            first, *others = target.split("\n")
            margined = (margins[min(number, len(margins) - 1)] + line for number, line in enumerate(others, start=1))
            edits[starts[token.map[0]] + len(margins[0]), done] = "\n".join([first, *margined])
    return front + spliced(body, edits)


def _place(content: str, lines: list[str], first: int, column: int) -> tuple[list[str], int] | None:
    """What stands before `content` on each of its lines, such as "> " or "1. ", and where it ends on the last."""
    margins, end = [], 0
    for number, part in enumerate(content.split("\n")):
        line, bare = lines[first + number], part.strip()
        at = line.rfind(bare) if "\n" in content else line.find(bare, column)
        if at < 0:
            return None
        margins.append(line[:at].removesuffix(part[: part.find(bare)] if bare else part))
        end = at + len(bare)
    return margins, end


def _translate_inline(source: str, tokens: list[Token], page: Page, references: dict[str, object]) -> str:
    pieces = list(translated(list(_pieces(source, tokens, page, references)), page.job, flowing=True))
    if written(pieces, str) == source:
        return source
    target = _written(pieces)
    if _emphases(parser().parseInline(target, references)[0].children or []) == _emphases(tokens):
        return target
    # Marks do not work everywhere: "_" not within a word, and "*" not between a letter and a bracket.
    return _written([piece._replace(raw=piece.longhand or piece.raw) for piece in pieces])


def _pieces(source: str, tokens: list[Token], page: Page, references: dict[str, object]) -> Iterator[Piece]:
    done = label_start = 0
    for token in tokens:
        if "span" not in token.meta or token.type == "text":
            continue
        start, end = token.meta["span"]
        start, end = start - (token.type == "strong_open"), end + (token.type == "strong_close")
        yield from _text_pieces(source[done:start], page)
        raw, done = source[start:end], end
        if token.type == "html_inline":
            yield from page.pieces(raw)
        elif token.type in ("hardbreak", "wall"):
            yield Piece(Kind.WALL, raw)
        elif page.is_kept:
            yield Piece(Kind.ATOM, raw)
        elif token.type == "text_special":
            yield entity_piece(raw, token.content) if raw[0] == "&" else Piece(Kind.TEXT, raw, token.content)
        elif token.type == "image":
            words_now = _translate_inline(token.content, token.children or [], page, references)
            tail = _link_end(raw[2 + len(token.content) :], token.content, page.job)
            yield Piece(Kind.MARK, "![" + words_now + (tail.longhand if words_now != token.content else tail.raw))
        elif token.type == "script":
            name = "sub" if raw[0] == "~" else "sup"
            yield from (Piece(Kind.OPEN, raw[0], name=name), *phrases(raw[1:-1]), Piece(Kind.CLOSE, raw[0], name=name))
        elif token.meta.get("whole"):
            yield Piece(Kind.ATOM, raw)
        elif token.type == "link_close":
            yield _link_end(raw, source[label_start:start], page.job)
        elif token.type == "link_open":
            label_start = end
            yield Piece(Kind.OPEN, raw, name="a")
        elif token.nesting > 0:
            yield Piece(Kind.OPEN, raw, name=raw, longhand=f"<{token.tag}>")
        else:
            yield Piece(Kind.CLOSE, raw, name=raw, longhand=f"</{token.tag}>")
    yield from _text_pieces(source[done:], page)


def _text_pieces(text: str, page: Page) -> Iterator[Piece]:
    for index, part in enumerate(_HARD_BREAK.split(text)):
        if index % 2 or page.is_kept:
            yield Piece(Kind.WALL if index % 2 else Kind.ATOM, part)
        else:
            yield from phrases(part)


def _link_end(raw: str, label: str, job: Job) -> Piece:
    """Once its words change, "[label]" finds its definition only as "[new words][label]"."""
    raw = _TITLE.sub(lambda title: re.sub(r'[\\"&]', r"\\\g<0>", " ".join(job.translate(title[0]).split())), raw)
    return Piece(Kind.CLOSE, raw, name="a", longhand=f"][{' '.join(label.split())}]" if raw in ("]", "][]") else raw)


def _written(pieces: list[Piece]) -> str:
    pieces = [piece._replace(raw=piece.longhand or piece.raw) if piece.name == "a" else piece for piece in pieces]
    text = written(pieces, lambda new: _START + _SPECIAL.sub(r"\\\g<0>", new).replace("<", "&lt;") + _END)
    text = re.sub(
        rf"(?m)^( *){_START}(\d+(?=[.)](?:\s|{_END}))|(?=[-+>=:|]))", r"\1\2\\", text
    )  # it would open a block
    text = re.sub(rf"!{_END}\[", r"\\![", text)  # it would make the link an image
    return text.replace(_START, "").replace(_END, "")


def _emphases(tokens: list[Token]) -> Counter[str]:
    return Counter(token.tag for token in tokens if token.tag in ("em", "strong", "s"))
