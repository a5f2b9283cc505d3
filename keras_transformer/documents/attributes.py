"""The attributes of a start tag in HTML or XML, changed in place."""

import html
import re
from collections.abc import Callable

_ATTRIBUTE = re.compile(r"""(?<=[\s"'/])([^\s"'<>/=]+)(\s*=\s*)("[^"]*"|'[^']*'|[^\s>]+)""")


def values_of(tag: str) -> dict[str, str]:
    """Each attribute's value as it is written, under its name in lower case."""
    return {name.lower(): value.strip("\"'") for name, _, value in _ATTRIBUTE.findall(tag)}


def with_values(tag: str, change: Callable[[str, str], str]) -> str:
    """`change` takes each attribute's name and value, and gives its new value."""

    def rewrite(found: re.Match[str]) -> str:
        quote = found[3][0] if found[3][0] in "\"'" else ""
        value = html.unescape(found[3].removeprefix(quote).removesuffix(quote))
        if (new := change(found[1], value)) == value:
            return found[0]
        quote = quote or '"'
        return found[1] + found[2] + quote + html.escape(new, quote=False).replace(quote, html.escape(quote)) + quote

    return _ATTRIBUTE.sub(rewrite, tag)


def with_attributes(tag: str, values: dict[str, str]) -> str:
    """Those that the tag lacks go at its end."""
    missing = dict(values)
    tag = with_values(tag, lambda name, value: missing.pop(name if name in missing else name.lower(), value))
    end = len(tag.rstrip("/> \t\n"))
    return tag[:end] + "".join(f' {name}="{html.escape(value)}"' for name, value in missing.items()) + tag[end:]
