"""Results that wait to be fetched. They are only in memory, under names that cannot be guessed."""

import asyncio
import secrets
from typing import NamedTuple
from urllib.parse import quote

from starlette.exceptions import HTTPException
from starlette.responses import Response

MINUTES, MAX_FILES, MAX_BYTES = 30, 1024, 2**28


class _File(NamedTuple):
    name: str
    content: bytes
    expiry: asyncio.TimerHandle


class Downloads:
    def __init__(self) -> None:
        self._files: dict[str, _File] = {}

    def add(self, name: str, content: bytes) -> str:
        token = secrets.token_urlsafe(24)
        expiry = asyncio.get_running_loop().call_later(60 * MINUTES, self._drop, token)
        self._files[token] = _File(name, content, expiry)
        while len(self._files) > MAX_FILES or sum(len(file.content) for file in self._files.values()) > MAX_BYTES:
            self._drop(next(iter(self._files)))
        return token

    def response(self, token: str) -> Response:
        if token not in self._files:
            raise HTTPException(404, f"There is no such file. A result is kept for at most {MINUTES} minutes.")
        name, content, _ = self._files[token]
        name = quote(name, safe="")  # and as an attachment of no known type, so that no browser runs an uploaded page
        disposition = f"attachment; filename=\"{name}\"; filename*=UTF-8''{name}"
        return Response(content, headers={"Content-Disposition": disposition}, media_type="application/octet-stream")

    def _drop(self, token: str) -> None:
        self._files.pop(token).expiry.cancel()
