"""markdown-it, taught to say where each piece of inline markup is. It gives positions only for blocks."""

import re
from collections.abc import Callable
from functools import cache
from typing import TypeAlias

from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline

from keras_transformer.documents import templates
from keras_transformer.documents.markdown_dialects import dialect_block

Rule: TypeAlias = Callable[[StateInline, bool], bool]

# What GitHub and the makers of sites add to CommonMark, and a translation must leave alone.
_EXTENSION = re.compile(
    rf"(?m)(?P<code>{templates.CODE})"
    r"|(?P<wall>\A\[[ xX]\](?=\s)|^\[!\w+\][+-]?|^\[\^[^\[\]\s]+\]:|^: +|\{[:#.][^{}\n]*\}$)"  # tasks, alerts, ids
    r"|(?P<script>~[^\s~]{1,20}~(?!~)|\^[^\s^\[]{1,20}\^)"  # H~2~O and x^2^
    r"|\[\^[^\[\]\s]+\]|\[\[[^\[\]\n]+\]\]|\[TOC\]|(?<!\w):[a-z][\w+-]*:(?!\w)"  # footnotes, wiki links, emoji
    r"|\$\$[^$]+\$\$|\$(?=[^\s{])[^$\n]+(?<=\S)\$(?!\d)|\$?\{\w+\}"  # mathematics, placeholders
    r"|(?:(?<=http)|(?<=https))://[^\s<>`\[\]]*[^\s<>`\[\].,:;!?)\"'*_~]"  # a bare URL, where rules start: at its colon
)
_MATHEMATICS = re.compile(r"(?s)(\\\\?)(?:\((?P<inline>(?:(?!\1[()]).)++)\1\)|\[(?P<display>(?:(?!\1[\[\]]).)++)\1\])")


@cache
def parser() -> MarkdownIt:
    """Its tokens of inline markup have their `meta["span"]`. What lies between them is text."""
    markdown = MarkdownIt("commonmark", {"maxNesting": 100}).enable(["table", "strikethrough"])
    markdown.disable(["fragments_join", "text_join"])
    markdown.block.ruler.before("fence", "dialect", dialect_block, {"alt": ["paragraph", "reference", "blockquote"]})
    ruler = markdown.inline.ruler
    ruler.before("escape", "mathematics", _mathematics)
    ruler.push("extension", _extension)
    for name, rule in list(zip(ruler.get_active_rules(), ruler.getRules(""), strict=True)):
        if name not in ("text", "newline"):
            ruler.at(name, _located(name, rule))
    return markdown


def _extension(state: StateInline, silent: bool) -> bool:
    if not (found := _EXTENSION.match(state.src, state.pos, state.posMax)):
        return False
    if not silent:
        is_statement = found["code"] and not templates.is_value(found[0])
        state.push("wall" if is_statement else found.lastgroup or "extension", "", 0)
    state.pos = found.end()
    return True


def _mathematics(state: StateInline, silent: bool) -> bool:
    """CommonMark reads LaTeX's brackets as escaped ones, and so they are if there are only words between them."""
    if not (found := _MATHEMATICS.match(state.src, state.pos, state.posMax)):
        return False
    formula = found["inline"] or found["display"]
    if re.search(r"[^\W\d_]{3}", formula) and not re.search(r"[\^_=+{]|\\[a-zA-Z]", formula):
        return False
    if not silent:
        state.push("extension", "", 0)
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
