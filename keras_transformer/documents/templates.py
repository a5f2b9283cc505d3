"""The code of template languages, within a page: Jinja, Liquid, Handlebars, Go, PHP, ERB, JSP and the like."""

import re

# A pattern stops at its own next opening, so that a run of openings is not searched again for each one.
CODE = (
    r"(?s:(?<!\{)\{\{++(?:(?!\{\{|\}\}).)*+\}\}+|\{%(?:(?!\{%|%\}).)*+%\}|<%(?:(?!<%|%>).)*+%>)"
    r"|(?s:<\?(?:(?i:php)|[=\s]).*?(?:\?>|\Z))"  # the last ?> of a file may be left out
    r"|\{[#/][^{}]*+\}|[$#]\{[^{}]*+\}|</?[#@][a-z][^<>]*+>"  # Svelte, expressions, FreeMarker
    r"|(?m:^[ \t]*+(?:\} *+)?@(?:if|else|for|while|switch|case|default|empty|section|extends|include|end)[a-z]*+"
    r"(?: if)? *+(?:[({].*|$)|^[ \t]*+\}[ \t]*+$)"  # lines of Angular, Blade and Razor
)
_VALUE = re.compile(
    r"\{\{(?!-?\s*+(?:[<%#/^>!]|(?:if|else|end|range|with|block|define)\b))|[$#]\{|<[%?]=|<\?(?:php)?\s++(?:echo|print)\b"
)
_OPENS_BLOCK = re.compile(r"(?:\bdo(?: *\|[^|]*\|)?|\{)\s*-?[%?]>$")


def is_value(code: str) -> bool:
    """Whether it only prints something, and so may move within its sentence."""
    return bool(_VALUE.match(code)) and not _OPENS_BLOCK.search(code[-80:])
