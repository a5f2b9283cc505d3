"""What a table's labels say about its columns. Labels arrive in lower case."""

import re
from collections.abc import Sequence

ROLES = (("source", "target"), ("src", "tgt"), ("src", "trg"), ("input", "output"), ("text", "translation"))
LANGUAGE_NAMES = (
    "arabic bengali chinese czech danish deutsch dutch englisch english español finnish français french german greek "
    "hebrew hindi hungarian indonesian italian japanese korean norwegian persian polish portuguese romanian russian "
    "spanish swahili swedish thai turkish ukrainian vietnamese"
).split()
LANGUAGE_CODES = (
    "ar bg bn ca cs da de el en es et fa fi fr he hi hr hu id it ja ko lt lv nl no pl pt ro ru sk sl sr sv sw th tr uk "
    "vi zh ara deu eng fra ita jpn kor nld pol por rus spa zho"
).split()
_SUFFIX = r"([ _-](text|sentence|sentences|phrase|translation))?"
_LANGUAGE = re.compile(rf"({'|'.join(LANGUAGE_NAMES)}){_SUFFIX}|({'|'.join(LANGUAGE_CODES)})([-_][a-z]{{2,4}})?")


def labelled_columns(labels: Sequence[str]) -> list[int] | None:
    """The indexes of the source and the target, if the labels give their roles or name exactly two languages."""
    for roles in ROLES:
        found = [[i for i, label in enumerate(labels) if re.fullmatch(role + _SUFFIX, label)] for role in roles]
        if all(len(indexes) == 1 for indexes in found):
            return [indexes[0] for indexes in found]
    languages = [index for index, label in enumerate(labels) if _LANGUAGE.fullmatch(label)]
    if len(languages) > 2:
        languages = [index for index in languages if labels[index] != "id"]  # a key, and not Indonesian
    return languages if len(languages) == 2 and labels[languages[0]] != labels[languages[1]] else None


def is_identifier(cell: str) -> bool:
    """Such as "17", "s17" or a UUID."""
    return bool(re.fullmatch(r"[\w.:-]*\d[\w.:-]*", cell.strip()))
