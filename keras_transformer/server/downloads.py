"""Results that wait to be fetched. They are only in memory, under names that cannot be guessed."""

import asyncio
import secrets
from urllib.parse import quote

from starlette.exceptions import HTTPException
from starlette.responses import Response

MINUTES, MOST_FILES, MOST_BYTES = 30, 1024, 2**28


class Downloads:
    def __init__(self) -> None:
        self._files: dict[str, tuple[str, bytes, asyncio.TimerHandle]] = {}

    def add(self, name: str, content: bytes) -> str:
        token = secrets.token_urlsafe(24)
        self._files[token] = name, content, asyncio.get_running_loop().call_later(60 * MINUTES, self._drop, token)
        while len(self._files) > MOST_FILES or sum(len(file[1]) for file in self._files.values()) > MOST_BYTES:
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
        self._files.pop(token)[2].cancel()
