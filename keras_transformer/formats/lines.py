"""Lines of text from a file as people save it."""

import codecs
import gzip
import re
import unicodedata
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import webencodings

from keras_transformer.errors import InputError
from keras_transformer.files import PathLike, local_path

MAX_LINE_CHARACTERS = 2**20
_WHITESPACE = re.compile(r"\s+")
_UNDECODABLE = "\udfff"  # a lone surrogate, which no decoder yields from valid bytes
codecs.register_error("keras_transformer.mark", lambda error: (_UNDECODABLE, error.end))


def clean(text: str) -> str:
    """NFC, with each run of whitespace as one space, and none at the ends."""
    return _WHITESPACE.sub(" ", unicodedata.normalize("NFC", text)).strip()


class BadLine(str):
    """Stands in for a line that cannot be read. Its text says why."""


def read_lines(path: PathLike, encoding: str = "utf-8") -> Iterator[str]:
    """The lines of a plain or `.gz` file, without their line feeds."""
    lines = (line for arrived in file_lines(path, encoding) for line in arrived)
    for number, line in enumerate(lines, start=1):
        if isinstance(line, BadLine):
            raise InputError(f"{path}, line {number}, {line}")
        yield line


def file_lines(path: PathLike, encoding: str) -> Iterator[list[str]]:
    """`arriving_lines` of a plain or `.gz` file."""
    path = local_path(path)
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            yield from arriving_lines(file, str(path), encoding)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} is not a whole gzip file ({error}). Fetch or compress it again.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def arriving_lines(stream: Any, name: str, encoding: str) -> Iterator[list[str]]:
    """The lines of a binary stream, as many at a time as have arrived. A byte-order mark overrides `encoding`.

    Only a line feed ends a line, so that a stray separator cannot misalign two files.
    """
    if webencodings.lookup(encoding) is None:
        raise InputError(f"The encoding {encoding!r} is not known. Try utf-8, utf-16, windows-1252 or shift_jis.")
    decoder = webencodings.IncrementalDecoder(encoding, errors="keras_transformer.mark")

    def texts() -> Iterator[str]:
        while chunk := stream.read1(2**16):
            # The decoder would hold back a first line that is shorter than a byte-order mark.
            yield decoder.decode(chunk, final=decoder.encoding is None and len(chunk) < 3 and chunk.endswith(b"\n"))
        yield decoder.decode(b"", final=True)

    def checked(line: str) -> str:
        if _UNDECODABLE in line or "\0" in line:  # NULs are how UTF-16 without a mark looks in UTF-8
            return BadLine(
                f"is not {decoder.encoding.name} text. If the file has another encoding, name it with --encoding "
                "(encoding= in Python), such as windows-1252. It applies to every file."
            )
        if len(line) > MAX_LINE_CHARACTERS:
            return BadLine(
                f"is over {MAX_LINE_CHARACTERS:,} characters long. Put one sentence on each line, and end lines with "
                "LF or CRLF."
            )
        return line

    return (list(map(checked, lines)) for lines in _split(texts(), name) if lines)


def _split(texts: Iterable[str], name: str) -> Iterator[list[str]]:
    """A line that grows too long is given at once, and the rest of it is passed over."""
    rest, any_line, skipping = "", False, False
    for text in texts:
        if skipping:
            _, line_end, text = text.partition("\n")
            skipping = not line_end
        *lines, rest = (rest + text).split("\n")
        if len(rest) > MAX_LINE_CHARACTERS:
            lines, rest, skipping = [*lines, rest], "", True
        any_line = any_line or bool(lines)
        yield lines
    if not any_line and rest.count("\r") > 1:
        raise InputError(f"{name} seems to end its lines with CR alone, as old Macs did. Save it with LF or CRLF.")
    yield [rest] if rest else []
