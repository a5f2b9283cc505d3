"""Lines of text from a file as people save it."""

import codecs
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any, BinaryIO

import webencodings

from keras_transformer.support.compressed import decompressing
from keras_transformer.support.errors import EncodingError, InputError
from keras_transformer.support.files import PathLike, local_path

MAX_LINE_CHARACTERS = 2**20
OPENING = 2**14  # a file that names its own encoding, as XML, HTML and PO do, does so within this many bytes
COMPRESSED = (".gz", ".xz", ".bz2", ".zst")
_BREAKING_SPACES = re.compile(r"[^\S\u00a0\u2007\u202f]+")
_CHUNK = 2**16
_UNDECODABLE = "\udfff"  # a lone surrogate, which no decoder yields from valid bytes
codecs.register_error("keras_transformer.mark", lambda error: (_UNDECODABLE, error.end))


def clean(text: str) -> str:
    """NFC, with each run of whitespace as one space, and none at the ends. No-break spaces inside stay, for French."""
    text = unicodedata.normalize("NFC", text)
    if "\u00a0" in text or "\u2007" in text or "\u202f" in text:
        return _BREAKING_SPACES.sub(" ", text).strip()
    return " ".join(text.split())  # several times as quick


class BadLine(str):
    """Stands in for a line that cannot be read. Its text says why."""


def plain_name(path: PathLike) -> Path:
    """The file's name in lower case, without the ending of its compression."""
    name = Path(Path(path).name.lower())
    return Path(name.stem) if name.suffix in COMPRESSED else name


@contextmanager
def open_bytes(path: PathLike) -> Iterator[BinaryIO]:
    """A plain or compressed file's content. A failure to open, read or decompress it is an `InputError`."""
    try:
        with local_path(path).open("rb") as raw, decompressing(raw) as file:
            yield file
    except Exception as error:
        if isinstance(error, OSError) and error.strerror:
            raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
        # Each decompressor has an error class of its own, and which one runs depends on the platform.
        if isinstance(error, OSError | EOFError) or re.search("gzip|zlib|lzma|zstd", type(error).__module__):
            raise InputError(f"{path} is cut short or damaged ({error}). Fetch or compress it again.") from None
        raise


def read_lines(path: PathLike, encoding: str = "utf-8", *, allow_cr: bool = False) -> Iterator[str]:
    """The lines of a plain or compressed file, without their line feeds."""
    return good_lines(file_lines(path, encoding, allow_cr=allow_cr), str(path))


def good_lines(arrivals: Iterable[list[str]], name: str) -> Iterator[str]:
    """One line after another, up to a `BadLine`, which is an error."""
    for number, line in enumerate(chain.from_iterable(arrivals), start=1):
        if isinstance(line, BadLine):
            raise InputError(f"{name}, line {number}, {line}")
        yield line


def paired_lines(sources: Iterable[str], targets: Iterable[str], names: Sequence[object]) -> Iterator[tuple[str, str]]:
    pairs = zip_longest(sources, targets)
    for count, pair in enumerate(pairs):
        if None in pair:
            longer = count + 1 + sum(1 for _ in pairs)
            counts = [count if line is None else longer for line in pair]
            raise InputError(
                f"{names[0]} has {counts[0]} lines, but {names[1]} has {counts[1]}. "
                "Line n of one must translate line n of the other, and lines end with LF or CRLF."
            )
        yield pair


def read_text(path: PathLike, encoding: str) -> Iterator[str]:
    """A file's text in pieces, for a format whose lines may have any length."""
    with open_bytes(path) as file:
        yield from decoded(file, str(path), make_decoder(encoding))


def decoded(stream: Any, name: str, decoder: Any) -> Iterator[str]:
    line = 1
    for text in filter(None, _texts(stream, decoder)):
        if _is_garbled(text):
            line += re.split(f"[{_UNDECODABLE}\0]", text)[0].count("\n")
            raise EncodingError(f"{name}, line {line}, {_wrong_encoding(decoder)}")
        line += text.count("\n")
        yield text


def file_lines(path: PathLike, encoding: str, *, allow_cr: bool = False) -> Iterator[list[str]]:
    """`arriving_lines` of a plain or compressed file."""
    with open_bytes(path) as file:
        yield from arriving_lines(file, str(path), encoding, allow_cr=allow_cr)


def arriving_lines(stream: Any, name: str, encoding: str, *, allow_cr: bool = False) -> Iterator[list[str]]:
    """The lines of a binary stream, as many at a time as have arrived. A byte-order mark overrides `encoding`.

    Only a line feed ends a line, so that a stray separator cannot misalign two files. A table cannot be misaligned
    so, and may `allow_cr` too.
    """
    decoder = make_decoder(encoding)

    def checked(line: str) -> str:
        if _is_garbled(line):
            return _wrong_encoding(decoder)
        if len(line) > MAX_LINE_CHARACTERS:
            return BadLine(
                f"is over {MAX_LINE_CHARACTERS:,} characters long. Put one sentence on each line, and end lines with "
                "LF or CRLF."
            )
        return line

    texts = _texts(stream, decoder)
    for lines in filter(None, _split(_with_cr_as_lf(texts) if allow_cr else texts, name)):
        yield list(map(checked, lines)) if isinstance(checked("".join(lines)), BadLine) else lines


def make_decoder(encoding: str) -> Any:
    if webencodings.lookup(encoding) is None:
        raise InputError(f"The encoding {encoding!r} is not known. Try utf-8, utf-16, windows-1252 or shift_jis.")
    return webencodings.IncrementalDecoder(encoding, errors="keras_transformer.mark")


def encoding_of(path: PathLike, declaration: re.Pattern[str] | None, given: str) -> str:
    """The encoding in the first group of `declaration`, or else `given`. A byte-order mark overrides either.

    A declared UTF-8 or UTF-16 counts for nothing: editors leave it there when they save a file another way.
    """
    make_decoder(given)  # refuses an unknown name
    with open_bytes(path) as file:
        found = declaration and declaration.search(file.read(OPENING).decode("latin-1"))
    declared = webencodings.lookup(found[1]) if found else None
    return declared.name if declared and not declared.name.startswith("utf") else given


def _texts(stream: Any, decoder: Any) -> Iterator[str]:
    while chunk := stream.read1(_CHUNK):
        # The decoder would hold back a first line that is shorter than a byte-order mark.
        yield decoder.decode(chunk, final=decoder.encoding is None and len(chunk) < 3 and chunk.endswith(b"\n"))
    yield decoder.decode(b"", final=True)


def _is_garbled(text: str) -> bool:
    return _UNDECODABLE in text or "\0" in text  # NULs are how UTF-16 without a mark looks in UTF-8


def _wrong_encoding(decoder: Any) -> BadLine:
    return BadLine(
        f"is not {decoder.encoding.name} text. If the file has another encoding, name it with --encoding "
        "(encoding= in Python), such as windows-1252. It applies to every file."
    )


def _with_cr_as_lf(texts: Iterator[str]) -> Iterator[str]:
    """Only where CR alone outnumbers LF at the start. Otherwise it is a stray one inside a sentence."""
    opening = ""
    while len(opening) < _CHUNK and (text := next(texts, None)) is not None:
        opening += text
    whole = chain([opening], texts)
    # `paste` leaves a CR before each tab where it joins files with CRLF.
    if "\n" in opening and len(re.findall("\r(?![\r\n\t])", opening)) <= opening.count("\n"):
        return whole
    return (text.replace("\r\n", "\n").replace("\r", "\n") for text in whole)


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
