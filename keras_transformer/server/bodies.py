"""Reading a request's fields. Its limits are checked as it arrives, so one that is too large is never held."""

import asyncio
import json
import re
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from itertools import accumulate
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from keras_transformer.server.scheduler import SHORT_BYTES, busy
from keras_transformer.support.errors import InputError

MOST_ROWS, MOST_FIELDS, DEEPEST = 1024, 32, 8
MOST_MARKS = 10 * MOST_ROWS  # brackets and commas. A row may be an object of objects
PATIENCE = 20  # seconds that a client may send nothing in the middle of a body
_TOO_MANY_ROWS = f"The request has over {MOST_ROWS:,} rows. Send it in parts."


class Upload(NamedTuple):
    name: str  # for messages and downloads. It is never a path
    content: bytes
    encoding: str = "utf-8"  # of a document that states none


class Room:
    """The bytes that all bodies together may still take."""

    def __init__(self, size: int) -> None:
        self.left = size


class Body:
    """Holds its share of the room until it is closed."""

    def __init__(self, request: Request, limit: int, room: Room) -> None:
        self._request, self._limit, self._room, self.size = request, limit, room, 0

    def close(self) -> None:
        self._room.left += self.size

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

    async def _chunks(self) -> AsyncGenerator[bytes, None]:
        self._check_size(int(self._request.headers.get("content-length", 0)))
        stream = self._request.stream()
        try:
            while chunk := await asyncio.wait_for(anext(stream), PATIENCE):
                self.size += len(chunk)
                self._room.left -= len(chunk)
                self._check_size(self.size)
                if self._room.left < 0 and self.size > SHORT_BYTES:
                    raise busy()
                yield chunk
        except TimeoutError:
            raise HTTPException(408, "The rest of the request did not arrive.", {"Connection": "close"}) from None

    def _check_size(self, size: int) -> None:
        if size > self._limit:
            raise HTTPException(413, f"The request is over {self._limit >> 20} MiB. Send it in parts.")

    async def _multipart(self, chunks: AsyncGenerator[bytes, None]) -> dict[str, Any]:
        limits = {"max_files": 1, "max_fields": MOST_FIELDS, "max_part_size": self._limit}
        try:
            form = await MultiPartParser(self._request.headers, chunks, **limits).parse()
        except MultiPartException as error:
            raise InputError(f"The form cannot be read. {error.message}") from None
        try:
            return {
                name: value if isinstance(value, str) else Upload(_plain_name(value.filename), await value.read())
                for name, value in form.items()
            }
        finally:
            await form.close()


def lingering(app: ASGIApp) -> ASGIApp:
    """Discards the rest of a refused body. Many clients read no answer until they have sent it all."""

    async def run(scope: Scope, receive: Receive, send: Send) -> None:
        unread = True

        async def receiving() -> Message:
            nonlocal unread
            unread = (message := await receive()).get("more_body", False)
            return message

        async def sending(message: Message) -> None:
            if unread and message["type"] == "http.response.body":
                await send({**message, "more_body": True})  # the whole answer, but the connection stays open
                with suppress(TimeoutError):
                    async with asyncio.timeout(PATIENCE):
                        while unread:
                            await receiving()
                message = {"type": "http.response.body"}
            await send(message)

        await app(scope, receiving, sending)

    return run


def check_rows(rows: list[Any]) -> None:
    if len(rows) > MOST_ROWS:
        raise HTTPException(413, _TOO_MANY_ROWS)


def _plain_name(name: str | None) -> str:
    return "".join(filter(str.isprintable, re.split(r"[/\\]", name or "")[-1]))[-200:]


def _form(content: bytes) -> dict[str, Any]:
    text = content.decode(errors="surrogateescape")
    try:
        return dict(parse_qsl(text, errors="surrogateescape", max_num_fields=MOST_FIELDS))
    except ValueError:
        raise InputError(f"The form has over {MOST_FIELDS} fields. Write each & of a text as %26.") from None


async def _json(chunks: AsyncGenerator[bytes, None]) -> dict[str, Any]:
    """Parsed, a small body of many values would be large. So they are counted first, a chunk at a time."""
    content, escape, in_string, values, depth = bytearray(), b"", 0, 0, 0
    async for chunk in chunks:
        unescaped = (escape + chunk).replace(b"\\\\", b"").replace(b'\\"', b"")
        parts, escape = unescaped.split(b'"'), b"\\" * unescaped.endswith(b"\\")
        marks = re.sub(rb"[^\[\]{},]+", b"", b"".join(parts[in_string::2]))
        in_string, values = (in_string + len(parts) - 1) % 2, values + len(marks)
        depths = list(accumulate(((mark in b"[{") - (mark in b"]}") for mark in marks[:MOST_MARKS]), initial=depth))
        if max(depths) > DEEPEST:
            raise InputError(f"JSON Parse error: The document is nested over {DEEPEST} deep.")
        if values > MOST_MARKS:
            raise HTTPException(413, _TOO_MANY_ROWS)
        depth = depths[-1]
        content += chunk
    try:
        fields = json.loads(content.decode("utf-8-sig", "surrogateescape"))
    except ValueError as error:
        raise InputError(f"JSON Parse error: {error if content else 'The document is empty'}") from None
    if not isinstance(fields, dict):
        raise InputError("The JSON value is not an object.")
    return fields
