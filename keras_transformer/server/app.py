"""The routes, and what happens to every request around its route's own work."""

import asyncio
import json
import logging
import time
import traceback
from collections.abc import Awaitable, Callable, Mapping
from contextlib import closing
from functools import partial
from typing import Any, TypeAlias

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from keras_transformer.server import access, libretranslate, page, recordings, tf_serving
from keras_transformer.server.bodies import Body, MemoryBudget
from keras_transformer.server.calls import Call
from keras_transformer.server.connections import discarding_unread_body
from keras_transformer.server.detection import detect
from keras_transformer.server.downloads import Downloads
from keras_transformer.server.metrics import Metrics
from keras_transformer.server.models import Model
from keras_transformer.server.options import ServerOptions
from keras_transformer.server.scheduler import Scheduler
from keras_transformer.support.errors import EncodingError, InputError

logger = logging.getLogger(__name__)

Handler: TypeAlias = Callable[[Call], Awaitable[Any]]  # gives a response, or a value for JSON
TF_SERVING = "/v1/{rest:path}"
WITHOUT_KEY = {"/", "/static/{name}", "/health", "/languages", "/frontend/settings", "/download_file/{token}"}
CLIENT_LEFT = 499


class Server:
    def __init__(self, models: list[Model], options: ServerOptions, key: str | None = None) -> None:
        self.models, self.options, self.key = models, options, key
        self.metrics, self.downloads = Metrics(), Downloads()
        self.scheduler = Scheduler(options.max_queue, self.metrics.batch_rows.observe)
        self.budget = MemoryBudget(4 * max(options.max_text_mb, options.max_audio_mb) << 20)
        routes: list[tuple[str, str, Handler]] = [
            ("GET", "/", page.static_file),
            ("GET", "/static/{name}", page.static_file),
            ("GET", "/models", page.models),
            ("POST", "/align", page.align),
            ("GET POST", TF_SERVING, tf_serving.answer),
            ("POST", "/translate", libretranslate.translate),
            ("POST", "/translate_file", libretranslate.translate_file),
            ("GET", "/download_file/{token}", libretranslate.download),
            ("POST", "/detect", libretranslate.detect_language),
            ("GET", "/languages", libretranslate.languages),
            ("GET", "/frontend/settings", libretranslate.settings),
            ("POST", "/transcribe", recordings.transcribe),
            ("GET", "/health", _health),
            ("GET", "/metrics", self.metrics.report),
        ]
        middleware = [Middleware(discarding_unread_body)]
        if options.allow_origin:
            headers = ["Authorization", "Content-Encoding"]
            middleware.append(Middleware(CORSMiddleware, options.allow_origin, ["GET", "POST"], headers))
        self.app = Starlette(
            routes=[
                Route(path, partial(self._respond, path, handler), methods=methods.split(), name=handler.__name__)
                for methods, path, handler in routes
            ],
            middleware=middleware,
            exception_handlers={HTTPException: lambda _, error: _failure(error)},
        )
        self.app.state.needs_key = bool(key)
        detect("", ["en"])  # loads its model

    async def _respond(self, route: str, handler: Handler, request: Request) -> Response:
        start = time.monotonic()
        try:
            result = await self._result(route, handler, request)
            response = result if isinstance(result, Response) else _json(result)
        except Exception as error:
            response = _failure(error)
        response.headers.update({"X-Content-Type-Options": "nosniff", "Cache-Control": "no-store"})
        self.metrics.requests.labels(route, response.status_code).inc()
        self.metrics.seconds.labels(route).observe(time.monotonic() - start)
        return response

    async def _result(self, route: str, handler: Handler, request: Request) -> Any:
        access.check_sender(request.headers, self.options)
        key = None if route in WITHOUT_KEY else self.key
        bearer = access.bearer_key(request.headers)
        if bearer or route == TF_SERVING:  # otherwise it may be in the body
            access.check_key(key, bearer or request.query_params.get("api_key"))
        with closing(Body(request, self._max_bytes(route, request), self.budget)) as body:
            fields = await body.fields(always_json=route == TF_SERVING)
            access.check_key(key, bearer or fields.get("api_key"))
            call = Call(request, fields, self.models, self.scheduler, self.downloads, self.options)
            if request.method != "POST":  # it needs no model, so it is answered even when the queue is full
                return await handler(call)
            with self.scheduler.admitting(body.size + len(request.scope["query_string"])):
                return await _while_connected(request, handler(call))

    def _max_bytes(self, route: str, request: Request) -> int:
        if route == TF_SERVING:
            model, _ = tf_serving.addressed(request, self.models)
            return self.options.max_bytes(model.reads)
        return self.options.max_bytes("audio" if route == "/transcribe" else "text")


async def _health(call: Call) -> dict[str, str]:
    return {"status": "ok"}


async def _while_connected(request: Request, work: Awaitable[Any]) -> Any:
    async def wait_for_disconnect() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass

    working = asyncio.ensure_future(work)
    watching = asyncio.ensure_future(wait_for_disconnect())
    try:
        await asyncio.wait([working, watching], return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise ClientDisconnect
        return working.result()
    finally:
        working.cancel()
        watching.cancel()


def _failure(error: Exception) -> Response:
    """Both interfaces give an error in this form."""
    if isinstance(error, HTTPException):
        return _json({"error": error.detail}, error.status_code, error.headers)
    if isinstance(error, EncodingError):
        return _json({"error": str(error), "field": "encoding"}, 400)
    if isinstance(error, InputError):
        return _json({"error": str(error)}, 400)
    if isinstance(error, ClientDisconnect):
        return Response(status_code=CLIENT_LEFT)
    # Its message may quote a user's text, so only its kind and its place are logged.
    logger.error(f"A request failed with {type(error).__name__}:\n{''.join(traceback.format_tb(error.__traceback__))}")
    return _json({"error": f"The request failed with {type(error).__name__}. The server's log says where."}, 500)


def _json(value: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    content = json.dumps(value, ensure_ascii=False).encode(errors="backslashreplace")
    return Response(content, status, headers, "application/json")
