"""One string of a program's interface, from a PO, XLIFF or JSON catalogue."""

import re
from collections.abc import Iterator

from keras_transformer.documents import icu
from keras_transformer.documents.job import Job

_DATE_FIELD = re.compile(r"([A-Za-z])\1*|Do|(?=...)(?:[yY]+|M+|[dD]+|E+|T|[Hh]+|mm|ss)++")
_DATE_LITERAL = re.compile(r"'[^']*'|\[[^\[\]]*\]")  # as in "d MMM 'at' HH:mm"
_INTERVAL = re.compile(r"\s*(?:\{[\d, ]+\}|[\[\]][-\d., *Inf]+[\[\]])")  # Symfony's and Laravel's {0} and [2,*]


def translate_message(text: str, job: Job, *, is_java: bool = False) -> str:
    """`is_java` says that java.text.MessageFormat reads it."""
    if _is_date_pattern(text):
        return text
    if is_java or icu.is_message(text):
        return icu.translate(text, job, is_java=is_java)
    forms = list(_forms(text))
    intervals = [found[0] for form in forms if (found := _INTERVAL.match(form))]
    if len(forms) == 1 or len(intervals) < len(forms):
        intervals = [""] * len(forms)
    return "|".join(each + _translated(form[len(each) :], job) for each, form in zip(intervals, forms, strict=True))


def _is_date_pattern(text: str) -> bool:
    """Whether it has no words but the likes of MMM, d and yyyyMMdd."""
    fields = re.findall(r"[^\W\d_]+", _DATE_LITERAL.sub(" ", text))
    return bool(re.search(r"([yYMdDEHhm])\1|[YM]\W?[mMd]|[Hh]:", "".join(fields) + text)) and (
        len("".join(fields)) > 1 and all(map(_DATE_FIELD.fullmatch, fields))
    )


def _forms(text: str) -> Iterator[str]:
    """The plural forms in "one apple | {n} apples". A bar within brackets belongs to a placeholder or a tag."""
    start = depth = 0
    for sign in re.finditer(r"(?:\A|(?<=\|))" + _INTERVAL.pattern + r"|[|(\[{<>}\])]", text):
        if sign[0] == "|" and not depth:
            yield text[start : sign.start()]
            start = sign.end()
        elif len(sign[0]) == 1 and sign[0] != "|":
            depth = depth + 1 if sign[0] in "([{<" else max(depth - 1, 0)
    yield text[start:]


def _translated(source: str, job: Job) -> str:
    """The string does not say what will read it. ICU takes ' before a brace for a quotation, and Java takes any so.

    Other readers would show a doubled one twice. The typographic apostrophe is safe with them all.
    """
    target = job.translate(source)
    if target == source or "{" not in source or re.search("''|'[{}]", source):
        return target
    target = re.sub(r"(?<!\w)'(\{[^{}]*\})'", r"‘\1’", target)
    if re.search(r"\{\d", source):
        return re.sub(r"(?<=\w)'(?=\w)|'(?=[{}])", "’", target) if "'" in source else target.replace("'", "’")
    return re.sub("'(?=[{}])", "’", target)
