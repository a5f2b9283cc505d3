"""Lines of text from a file as people save it."""

import codecs
import gzip
import re
import unicodedata
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import webencodings

from keras_transformer.errors import InputError
from keras_transformer.files import PathLike

MAX_LINE_CHARACTERS = 2**20
_WHITESPACE = re.compile(r"\s+")
_UNDECODABLE = "\udfff"  # a lone surrogate, which no decoder yields from valid bytes
codecs.register_error("keras_transformer.mark", lambda error: (_UNDECODABLE, error.end))


def clean(text: str) -> str:
    """NFC, with each run of whitespace as one space, and none at the ends."""
    return _WHITESPACE.sub(" ", unicodedata.normalize("NFC", text)).strip()


def read_lines(path: PathLike, encoding: str = "utf-8") -> Iterator[str]:
    """The lines of a plain or `.gz` file, without their line feeds."""
    path = Path(path)
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            yield from stream_lines(file, str(path), encoding)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} is not a whole gzip file ({error}). Fetch or compress it again.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def stream_lines(stream: Any, name: str, encoding: str = "utf-8") -> Iterator[str]:
    """The lines of a binary stream, each as soon as it has arrived. A byte-order mark overrides `encoding`.

    Only a line feed ends a line, so that a stray separator cannot misalign two files.
    """
    if webencodings.lookup(encoding) is None:
        raise InputError(f"The encoding {encoding!r} is not known. Try utf-8, utf-16, windows-1252 or shift_jis.")
    decoder = webencodings.IncrementalDecoder(encoding, errors="keras_transformer.mark")

    def texts() -> Iterator[str]:
        while chunk := stream.read1(2**16):
            yield decoder.decode(chunk)
        yield decoder.decode(b"", final=True)

    for number, line in enumerate(_split(texts(), name), start=1):
        if _UNDECODABLE in line or "\0" in line:  # NULs are how UTF-16 without a mark looks in UTF-8
            raise InputError(
                f"{name}, line {number}, is not {decoder.encoding.name} text. If the file has another encoding, "
                "name it with --encoding (encoding= in Python), such as windows-1252. It applies to every file."
            )
        if len(line) > MAX_LINE_CHARACTERS:
            raise InputError(
                f"{name}, line {number}, is over {MAX_LINE_CHARACTERS:,} characters long. "
                "Put one sentence on each line, and end lines with LF or CRLF."
            )
        yield line


def _split(texts: Iterable[str], name: str) -> Iterator[str]:
    rest, any_line = "", False
    for text in texts:
        *lines, rest = (rest + text).split("\n")
        any_line = any_line or bool(lines)
        yield from lines
        if len(rest) > MAX_LINE_CHARACTERS:
            break
    if not any_line and rest.count("\r") > 1:
        raise InputError(f"{name} seems to end its lines with CR alone, as old Macs did. Save it with LF or CRLF.")
    if rest:
        yield rest
