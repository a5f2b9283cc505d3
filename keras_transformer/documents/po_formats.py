"""The format strings of a gettext catalogue, whose translations must fit the program's arguments."""

import re

from keras_transformer.documents.job import Job
from keras_transformer.documents.messages import translate_message
from keras_transformer.support import printf

_PRINTF = re.compile(printf.DECLARED_DIRECTIVE)
_BRACES = re.compile(r"\{[^{}]*\}|[{}]")
_PRINTF_FLAGS = {f"{name}-format" for name in "awk c javascript java-printf lua objc perl php python ruby tcl".split()}
_BRACE_FLAGS = {f"{name}-format" for name in "c++ csharp perl-brace python-brace rust".split()}


def have_same_arguments(one: str, other: str) -> bool:
    return all(sorted(kind.findall(one)) == sorted(kind.findall(other)) for kind in (_PRINTF, _BRACES))


def translate_format(source: str, flags: list[str], job: Job) -> str | None:
    """None if it would break the program that formats it."""
    target = translate_message(source, job, is_java="java-format" in flags)
    if _BRACE_FLAGS.intersection(flags) and sorted(_BRACES.findall(source)) != sorted(_BRACES.findall(target)):
        return None
    if target == source or not _PRINTF_FLAGS.intersection(flags):
        return target
    wanted = [directive for directive in _PRINTF.findall(source) if directive != "%%"]
    own = re.compile("|".join([*map(re.escape, sorted(set(wanted), key=len, reverse=True)), "%%", "%"]))
    target = own.sub(lambda found: "%%" if found[0] == "%" else found[0], target)
    found = [directive for directive in own.findall(target) if directive != "%%"]
    if sorted(found) != sorted(wanted):
        return None
    if found == wanted or re.match(r"%(\d+\$|\()", wanted[0]):
        return target
    if {"python-format", "lua-format"} & set(flags) or "*" in "".join(wanted) or "%m" in wanted:
        return None  # these cannot number their arguments

    places = {each: [number for number, other in enumerate(wanted, start=1) if other == each] for each in set(wanted)}
    return own.sub(lambda each: each[0] if each[0] == "%%" else f"%{places[each[0]].pop(0)}${each[0][1:]}", target)
