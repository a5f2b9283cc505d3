"""Reading a file that may be compressed, to its very end."""

import bz2
import io
import lzma
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

_CHUNK = 2**16
# Python's own readers of these stop in silence at padding between two streams, or at a later stream that is damaged.
_DECOMPRESSORS = {b"\xfd7zXZ\0": lzma.LZMADecompressor, b"BZh": bz2.BZ2Decompressor}


def decompressing(file: io.BufferedReader) -> BinaryIO:
    from xopen import xopen  # slow to import

    for signature, decompressor in _DECOMPRESSORS.items():
        if file.peek().startswith(signature):
            return io.BufferedReader(_Chunks(_all_streams(file, decompressor)), _CHUNK)
    return xopen(file, "rb", threads=0)


def _all_streams(file: BinaryIO, make_decompressor: Callable[[], Any]) -> Iterator[bytes]:
    data = b""
    while data or (data := file.read(_CHUNK)):
        if not (data := data.lstrip(b"\0")):  # padding
            continue
        decompressor = make_decompressor()
        while not decompressor.eof:
            if decompressor.needs_input and not (data := data or file.read(_CHUNK)):
                raise EOFError("it ends inside a stream")
            yield decompressor.decompress(data, _CHUNK)
            data = b""
        data = decompressor.unused_data


class _Chunks(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._rest = filter(None, chunks), b""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        chunk = self._rest or next(self._chunks, b"")
        size = min(len(chunk), len(buffer))
        buffer[:size], self._rest = chunk[:size], chunk[size:]
        return size
