"""The blocks that makers of sites add to CommonMark, which would take them for paragraphs or for code."""

import re
from bisect import bisect

from markdown_it.rules_block import StateBlock

# Each opens a block that is no prose, and gives what closes it.
_VERBATIM = (
    (re.compile(r"\$\$"), "$$"),
    (re.compile(r"(\\\\?)\[\s*$"), r"\1]"),
    (re.compile(r"\\begin(\{[\w*]+\})"), r"\\end\1"),
    (re.compile(r"\{%-?\s*(highlight|code\w*|comment|mermaid|plantuml|katex|math\w*)\b"), r"end\1"),
    (re.compile(r"\{\{[<%]\s*(highlight|code\w*|mermaid|katex|math\w*)\b"), r"/\1"),
    (re.compile(r"--8<--\s*$"), "--8<--"),
)
_BLOCK_END = re.compile(r"[\s>%}-]*$")
_DIRECTIVE = re.compile(
    r"([=!?:/+%@;^])\1\1|<<|::\w|--8<--"  # signs that no sentence starts with
    r"|[!@#](?i:include|import)\b|\{!|@\[|\[![\w-]++ ?\[|\*\[[^\]]*\]:|\([\w:-]++\)=$"  # includes and definitions
    r"""|import\s.*["'];?$|export (?:const|default|function)\s"""  # MDX
)
_INDENTED_BODY = ("!!!", "???", "===")  # MkDocs's notes and tabs
_TITLE = re.compile(
    r'[!?]{3}\+?[\w -]*+"(.+)"\s*$|:{3,}+\w++\[(.+)\]\s*$'
    r"|:{3,}+ *+(?:note|tip|info|warning|danger|caution|important|details) ++([^{]+)$"
)


def dialect_block(state: StateBlock, line: int, end_line: int, silent: bool) -> bool:
    """A rule for markdown-it. It gives no token for what is to stay as it is."""
    if state.sCount[line] - state.blkIndent >= 4:
        return False
    start = state.bMarks[line] + state.tShift[line]
    text = state.src[start : state.eMarks[line]]
    last = _end_of_verbatim(state, text, start, end_line)
    if last is None and not _DIRECTIVE.match(text):
        return False
    if silent:
        return True
    state.line = (line if last is None else last) + 1
    if (title := _TITLE.match(text)) and title.lastindex:
        token = state.push("inline", "", 0)
        token.content, token.map, token.children = title[title.lastindex].strip(), [line, line + 1], []
        token.meta["column"] = start + title.start(title.lastindex) - state.src.rfind("\n", 0, start) - 1
    if text.startswith(_INDENTED_BODY):
        outer, state.blkIndent = state.blkIndent, state.sCount[line] + 4
        state.md.block.tokenize(state, line + 1, end_line)
        state.blkIndent = outer
    return True


def _end_of_verbatim(state: StateBlock, text: str, start: int, end_line: int) -> int | None:
    """The last line of the block that `text` opens, if it opens one."""
    for opening, template in _VERBATIM:
        if found := opening.match(text):
            closing, after = found.expand(template), start + found.end()
            places = state.env.setdefault("closings", {})  # or each block that never closes would search the rest
            if places.get(closing, -1) < after:
                places[closing] = state.src.find(closing, after) % (len(state.src) + 1)
            last = bisect(state.eMarks, places[closing])
            if last < end_line and _BLOCK_END.match(state.src, places[closing] + len(closing), state.eMarks[last]):
                return last
    return None
