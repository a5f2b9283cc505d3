"""markdown-it, taught to say where each piece of inline markup is. It gives positions only for blocks."""

import re
from collections.abc import Callable
from functools import cache
from typing import TypeAlias

from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline

from keras_transformer.documents.html_pages import TEMPLATE

Rule: TypeAlias = Callable[[StateInline, bool], bool]

# What GitHub and the makers of sites add to CommonMark, and a translation must leave alone.
_EXTENSION = re.compile(
    rf"(?m){TEMPLATE}"
    r"|(?P<lead>\A\[[ xX]\](?=\s)|^\[!\w+\]|^\[\^[^\]\s]+\]:|^(?::::|!!!).*|\{[:#.][^{}\n]*\}$)"  # tasks, alerts, ids
    r"|\[\^[^\]\s]+\]|\[\[[^\[\]\n]+\]\]|\[TOC\]|(?<!\w):[a-z][\w+-]*:(?!\w)"  # footnotes, wiki links, emoji
    r"|\$\$[^$]+\$\$|\$(?=[^\s{])[^$\n]+(?<=\S)\$(?!\d)|\$?\{\w+\}"  # mathematics, placeholders
    r"|(?:(?<=http)|(?<=https))://[^\s<>`\[\]]*[^\s<>`\[\].,:;!?)\"'*_~]"  # a bare URL, where rules start: at its colon
)


@cache
def parser() -> MarkdownIt:
    """Its tokens of inline markup have their `meta["span"]`. What lies between them is text."""
    markdown = MarkdownIt("commonmark", {"maxNesting": 100}).enable(["table", "strikethrough"])
    markdown.disable(["fragments_join", "text_join"])
    ruler = markdown.inline.ruler
    ruler.push("extension", _extension)
    for name, rule in list(zip(ruler.get_active_rules(), ruler.getRules(""), strict=True)):
        if name not in ("text", "newline"):
            ruler.at(name, _located(name, rule))
    return markdown


def _extension(state: StateInline, silent: bool) -> bool:
    if not (found := _EXTENSION.match(state.src, state.pos, state.posMax)):
        return False
    if not silent:
        state.push("wall" if found["statement"] or found["lead"] else "extension", "", 0)
    state.pos = found.end()
    return True


def _located(name: str, rule: Rule) -> Rule:
    def located(state: StateInline, silent: bool) -> bool:
        start, first = state.pos, len(state.tokens) + bool(state.pending)  # waiting text becomes a token first
        if not rule(state, silent):
            return False
        made = state.tokens[first:]
        if name in ("emphasis", "strikethrough"):  # a token for each mark, which is paired later
            for token in made:
                token.meta["span"] = (start, start := start + len(token.content))
        elif made and name == "link" and not state.src.startswith("[^", start):
            label_end = state.md.helpers.parseLinkLabel(state, start, True)
            made[0].meta["span"], made[-1].meta["span"] = (start, start + 1), (label_end, state.pos)
        elif made:
            for token in made:
                token.meta.pop("span", None)
            if state.src.startswith("://", start):
                start = state.src.rindex("http", 0, start)
            made[0].meta["span"] = (start, state.pos)
            made[0].meta["whole"] = True
        return True

    return located
