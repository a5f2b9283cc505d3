"""Reading a request's fields. Its limits are checked as it arrives, so one that is too large is never held."""

import asyncio
import json
import re
import time
import zlib
from collections import defaultdict
from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing
from itertools import accumulate
from typing import Any, NamedTuple, TypeAlias
from urllib.parse import parse_qsl

from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request

from keras_transformer.server import connections
from keras_transformer.server.scheduler import SHORT_BYTES, busy
from keras_transformer.support.errors import InputError

Chunks: TypeAlias = AsyncGenerator[bytes, None]

MAX_ROWS = 1024
MAX_FIELDS = MAX_ROWS + 32  # a form gives each row as a field
MAX_DEPTH = 8
MAX_PUNCTUATION = 10 * MAX_ROWS  # JSON's brackets and commas. A row may be an object of objects
_TOO_MANY_ROWS = f"The request has over {MAX_ROWS:,} rows. Send it in parts."
_GZIP = 16 + zlib.MAX_WBITS
_UNPACKED_CHUNK = 2**16  # bytes


class Upload(NamedTuple):
    name: str  # for messages and downloads. It is never a path
    content: bytes
    encoding: str = "utf-8"  # of a document that states none


class MemoryBudget:
    """The bytes that all bodies together may still take."""

    def __init__(self, size: int) -> None:
        self.left = size


class Body:
    """Holds its share of the budget until it is closed. `size` counts its bytes after unpacking."""

    def __init__(self, request: Request, limit: int, budget: MemoryBudget) -> None:
        self._request, self._limit, self._budget = request, limit, budget
        self.size = 0

    def close(self) -> None:
        self._budget.left += self.size

    async def fields(self, always_json: bool) -> dict[str, Any]:
        """Those of JSON or a form, and of the address. What is not UTF-8 is kept, as surrogates."""
        kind = self._request.headers.get("content-type", "").partition(";")[0].strip().lower()
        fields = _form(self._request.scope["query_string"])
        async with aclosing(self._chunks()) as chunks:
            if self._request.method == "POST" and (always_json or kind.endswith(("/json", "+json"))):
                return fields | await _json(chunks)
            if kind == "multipart/form-data":
                return fields | await self._multipart(chunks)
            return fields | _form(b"".join([chunk async for chunk in chunks]))

    async def _chunks(self) -> Chunks:
        compression = self._request.headers.get("content-encoding", "").strip().lower()
        if compression in ("br", "compress", "deflate", "zstd"):
            raise HTTPException(415, f"The server cannot unpack {compression}. Send the body plain, or as gzip.")
        chunks = _gunzipped(self._received()) if compression in ("gzip", "x-gzip") else self._received()
        async for chunk in chunks:
            self.size += len(chunk)
            self._budget.left -= len(chunk)
            self._check_size(self.size)
            if self._budget.left < 0 and self.size > SHORT_BYTES:
                raise busy()
            yield chunk

    async def _received(self) -> Chunks:
        """Each byte moves the deadline a little, so a body may neither stall nor trickle."""
        self._check_size(int(self._request.headers.get("content-length", 0)))
        stream, received, seconds_left = self._request.stream(), 0, connections.TIMEOUT
        while True:
            start = time.monotonic()
            try:
                chunk = await asyncio.wait_for(anext(stream), seconds_left)
            except TimeoutError:
                raise HTTPException(408, "The request arrived too slowly.", {"Connection": "close"}) from None
            if not chunk:
                return
            seconds_left += len(chunk) / connections.MIN_RATE - (time.monotonic() - start)
            seconds_left = min(seconds_left, connections.TIMEOUT)
            received += len(chunk)
            self._check_size(received)  # gzip can go on for ever, and unpack to nothing
            yield chunk

    def _check_size(self, size: int) -> None:
        if size > self._limit:
            raise HTTPException(413, f"The request is over {self._limit >> 20} MiB. Send it in parts.")

    async def _multipart(self, chunks: Chunks) -> dict[str, Any]:
        limits = {"max_files": 1, "max_fields": MAX_FIELDS, "max_part_size": self._limit}
        try:
            form = await MultiPartParser(self._request.headers, chunks, **limits).parse()
        except MultiPartException as error:
            raise InputError(f"The form cannot be read. {error.message}") from None
        try:
            pairs = [
                (name, value if isinstance(value, str) else Upload(_plain_name(value.filename), await value.read()))
                for name, value in form.multi_items()
            ]
        finally:
            await form.close()
        return _fields(pairs)


def check_rows(rows: list[Any]) -> None:
    if len(rows) > MAX_ROWS:
        raise HTTPException(413, _TOO_MANY_ROWS)


async def _gunzipped(chunks: Chunks) -> Chunks:
    """A little at a time, as a small body can unpack to a huge one. It may be several gzip files in a row."""
    unpacker = zlib.decompressobj(_GZIP)
    try:
        async for packed in chunks:
            while packed:
                if unpacker.eof:
                    unpacker = zlib.decompressobj(_GZIP)
                if unpacked := unpacker.decompress(packed, _UNPACKED_CHUNK):
                    yield unpacked
                packed = unpacker.unused_data if unpacker.eof else unpacker.unconsumed_tail
                await asyncio.sleep(0)  # other requests get their turn
    except zlib.error:
        raise InputError("The body is not valid gzip. Compress it again, or leave out Content-Encoding.") from None
    if not unpacker.eof:
        raise InputError("The gzip body is cut short. Compress it again, or leave out Content-Encoding.")


def _plain_name(name: str | None) -> str:
    last_part = re.split(r"[/\\]", name or "")[-1]
    return "".join(filter(str.isprintable, last_part))[-200:]


def _form(content: bytes) -> dict[str, Any]:
    text = content.decode(errors="surrogateescape")
    try:
        pairs = parse_qsl(text, keep_blank_values=True, errors="surrogateescape", max_num_fields=MAX_FIELDS)
    except ValueError:
        raise HTTPException(413, f"{_TOO_MANY_ROWS} Write each & of a text as %26.") from None
    return _fields(pairs)


def _fields(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """A repeated `q` is a list. Any other field with several values is one too, which its reader then refuses."""
    given: dict[str, list[Any]] = defaultdict(list)
    for name, value in pairs:
        if name == "q" or value not in given[name]:
            given[name].append(value)
    return {name: values if len(values) > 1 else values[0] for name, values in given.items()}


async def _json(chunks: Chunks) -> dict[str, Any]:
    content, counter = bytearray(), _JsonCounter()
    async for chunk in chunks:
        counter.add(chunk)
        content += chunk
    try:
        fields = json.loads(content.decode("utf-8-sig", "surrogateescape"))
    except ValueError as error:
        raise InputError(f"JSON Parse error: {error if content else 'The document is empty'}") from None
    if not isinstance(fields, dict):
        raise InputError("The JSON value is not an object.")
    return fields


class _JsonCounter:
    """Parsed, a small body of many values would be large. So its brackets and commas are counted first."""

    def __init__(self) -> None:
        self._count = self._depth = 0
        self._in_string = False
        self._open_escape = b""  # a backslash at the end of the last chunk

    def add(self, chunk: bytes) -> None:
        punctuation = re.sub(rb"[^\[\]{},]+", b"", self._outside_strings(chunk))
        steps = ((mark in b"[{") - (mark in b"]}") for mark in punctuation[:MAX_PUNCTUATION])
        depths = list(accumulate(steps, initial=self._depth))
        if max(depths) > MAX_DEPTH:
            raise InputError(f"JSON Parse error: The document is nested over {MAX_DEPTH} deep.")
        self._depth = depths[-1]
        self._count += len(punctuation)
        if self._count > MAX_PUNCTUATION:
            raise HTTPException(413, _TOO_MANY_ROWS)

    def _outside_strings(self, chunk: bytes) -> bytes:
        unescaped = (self._open_escape + chunk).replace(b"\\\\", b"").replace(b'\\"', b"")
        self._open_escape = b"\\" if unescaped.endswith(b"\\") else b""
        parts = unescaped.split(b'"')
        outside = parts[1::2] if self._in_string else parts[::2]
        if len(parts) % 2 == 0:  # an odd number of quotes
            self._in_string = not self._in_string
        return b"".join(outside)
