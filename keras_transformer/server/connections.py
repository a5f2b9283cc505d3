"""How long the server waits for a client. uvicorn itself limits only the silence between two requests.

It builds on uvicorn's undocumented `H11Protocol`. A test checks the names that it uses.
"""

import asyncio
from contextlib import suppress

from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol

TIMEOUT = 20.0  # seconds
MIN_RATE = 4096  # bytes a second, at which a client must send a body or read an answer


class Connection(H11Protocol):
    """Closes itself if the client is too slow to send its headers or to read its answer. `bodies.py` times a body."""

    _timer: asyncio.TimerHandle | None = None
    _is_stopping = False

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._restart_timer()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._cancel_timer()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        self._restart_timer()

    def shutdown(self) -> None:
        """The server is about to exit, so the client has one more `TIMEOUT` to finish, at any rate."""
        super().shutdown()
        self._is_stopping = True
        self._restart_timer()

    def _cancel_timer(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _restart_timer(self) -> None:
        self._cancel_timer()
        self._timer = self.loop.call_later(TIMEOUT, self._check, self.transport.get_write_buffer_size())

    def _check(self, unsent_before: int) -> None:
        if self._may_go_on(unsent_before):
            self._restart_timer()
        else:
            self.transport.abort()  # `close` would wait for the client to read

    def _may_go_on(self, unsent_before: int) -> bool:
        if unsent_before:  # the client is reading an answer
            sent = unsent_before - self.transport.get_write_buffer_size()
            return not self._is_stopping and sent >= min(unsent_before, MIN_RATE * TIMEOUT)
        if self.cycle is None or self.cycle.response_complete:  # it is idle, or in the middle of its headers
            return False
        if self.cycle.more_body:
            return not self._is_stopping
        return True  # it is waiting for us


def discarding_unread_body(app: ASGIApp) -> ASGIApp:
    """Reads the rest of a refused body, as many clients read no answer until they have sent it all."""

    async def run(scope: Scope, receive: Receive, send: Send) -> None:
        has_more = True

        async def receiving() -> Message:
            nonlocal has_more
            message = await receive()
            has_more = message.get("more_body", False)
            return message

        async def sending(message: Message) -> None:
            if has_more and message["type"] == "http.response.body":
                await send({**message, "more_body": True})  # the whole answer, but the connection stays open
                with suppress(TimeoutError):
                    async with asyncio.timeout(TIMEOUT):
                        while has_more:
                            await receiving()
                message = {"type": "http.response.body"}
            await send(message)

        await app(scope, receiving, sending)

    return run
