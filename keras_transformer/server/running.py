"""The server's process: its socket, its log and its signals."""

import logging
import signal
import socket
import sys
from collections.abc import Callable

import uvicorn

from keras_transformer.server.access import check_address
from keras_transformer.server.app import Server
from keras_transformer.server.connections import Connection
from keras_transformer.server.models import Model
from keras_transformer.server.options import ServerOptions
from keras_transformer.support.errors import InputError


def serve(load: Callable[[], list[Model]], options: ServerOptions, key: str | None) -> None:
    """Prints its address when it is ready, and returns only by a signal."""
    # uvicorn takes the signal while it runs, finishes its requests, and then raises it again.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with listen(options, key) as listener:  # first, so that a port in use does not cost the wait
        server = Server(load(), options, key)
        for handler in logging.getLogger("keras_transformer").handlers:  # the library's warnings may quote a text
            handler.addFilter(logging.Filter("keras_transformer.server"))
        sys.setswitchinterval(0.0005)  # or each step of a short request waits 5 ms for a thread that parses a document
        host, port = listener.getsockname()[:2]
        print(f"Serving at http://{f'[{host}]' if ':' in host else host}:{port}", flush=True)
        http_server(server).run([listener])


def listen(options: ServerOptions, key: str | None) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(options.host, options.port, type=socket.SOCK_STREAM)[0]
        check_address(str(address[0]), key)
        listener = socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", error)
        raise InputError(f"Cannot listen on {options.host}:{options.port}: {cause}. Change --host or --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each answer's body waits 40 ms for an ACK
    return listener


def http_server(server: Server) -> uvicorn.Server:
    """With no access log, as some clients put their text and key in the address."""
    config = uvicorn.Config(server.app, http=Connection, log_level="error", access_log=False, ws="none", lifespan="off")
    return uvicorn.Server(config)
