"""The encoding of a file that may name its own, as XML, HTML and PO do."""

import re

import webencodings

from keras_transformer.files import PathLike
from keras_transformer.lines import check_encoding, open_bytes

OPENING = 2**14  # a file names its encoding within this many bytes


def encoding_of(path: PathLike, declaration: re.Pattern[str] | None, given: str) -> str:
    """The encoding in the first group of `declaration`, or else `given`. A byte-order mark overrides either.

    A declared UTF-8 or UTF-16 counts for nothing: editors leave it there when they save a file another way.
    """
    check_encoding(given)
    with open_bytes(path) as file:
        found = declaration and declaration.search(file.read(OPENING).decode("latin-1"))
    declared = webencodings.lookup(found[1]) if found else None
    return declared.name if declared and not declared.name.startswith("utf") else given
