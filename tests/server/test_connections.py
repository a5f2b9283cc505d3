"""Clients that are too slow. The timeout is shortened, and each test waits for an event, never for a time."""

import contextlib
import select
import socket

import pytest
import uvicorn
from local_server import Shouter, serving, until
from uvicorn.protocols.http.h11_impl import H11Protocol

from keras_transformer.server import connections

BODY = b'{"q": "hold", "source": "en", "target": "de"}'


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(connections, "TIMEOUT", 1.0)


def trickle(connection):
    """Sends a byte at a time, until the server answers or hangs up. Gives its answer."""
    with connection, contextlib.suppress(ConnectionError):
        for _ in range(1000):
            if select.select([connection], [], [], 0.02)[0]:
                return connection.recv(4096)
            connection.sendall(b" ")
        raise TimeoutError
    return b""


def open_connections(client):
    return len(client.http.server_state.connections)


def test_uvicorn_has_the_names_that_we_build_on():
    assert H11Protocol.on_response_complete and H11Protocol.shutdown
    with serving(model := Shouter()) as client, client.begin(BODY):
        assert model.holding.wait(60)
        (connection,) = client.http.server_state.connections
        assert isinstance(connection, connections.Connection), uvicorn.__version__
        assert connection.loop and connection.transport
        assert (connection.cycle.more_body, connection.cycle.response_complete) == (False, False)


def test_an_idle_connection_and_a_header_that_trickles_are_closed():
    with serving(Shouter()) as client, client.connect() as idle:
        for before in (b"", b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n"):
            connection, answer = client.connect(), b""
            connection.sendall(before)
            while before and not answer.endswith(b"}"):
                answer += connection.recv(4096)
            connection.sendall(b"GET /health HTTP/1.1\r\nHost: ")
            assert trickle(connection) == b""
        assert idle.recv(1) == b""


def test_a_body_that_stalls_or_trickles_is_a_408_and_frees_its_memory():
    with serving(Shouter()) as client, client.begin(b"{", "Content-Length: 9") as stalled:
        assert trickle(client.begin(b"{" + b" " * 500_000, "Content-Length: 900000")).startswith(b"HTTP/1.1 408")
        assert stalled.recv(4096).startswith(b"HTTP/1.1 408")
        assert client.server.budget.left == 2**28


def test_a_client_that_never_reads_its_answer_is_dropped():
    with serving(Shouter(suffix="a" * 2**24)) as client, client.begin(BODY.replace(b"hold", b"long")) as connection:
        assert connection.recv(12, socket.MSG_PEEK) == b"HTTP/1.1 200"
        until(lambda: open_connections(client) == 0)


def test_a_slow_model_is_not_cut_off_even_while_the_server_stops():
    with serving(model := Shouter()) as client, client.begin(BODY) as waiting:
        assert model.holding.wait(60)
        with client.connect() as idle:
            assert idle.recv(1) == b""  # so the timeout has passed
        with client.begin(b"{", "Content-Length: 9"):
            until(lambda: open_connections(client) == 2)
            client.http.should_exit = True
            until(lambda: open_connections(client) == 1)  # and again
        model.go.set()
        assert waiting.recv(4096).startswith(b"HTTP/1.1 200")


def test_a_body_that_is_just_fast_enough_does_not_delay_the_exit(monkeypatch):
    monkeypatch.setattr(connections, "MIN_RATE", 0.001)
    with serving(Shouter()) as client:
        connection = client.begin(b"{", "Content-Length: 900000")
        until(lambda: client.server.budget.left < 2**28)
        client.http.should_exit = True
        trickle(connection)
        client.thread.join(60)
        assert not client.thread.is_alive()
