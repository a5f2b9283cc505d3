"""A real server on loopback, in a thread, and stand-ins for models. A test can hold one still."""

import contextlib
import socket
import threading
import time

import numpy as np
import requests
import tensorflow as tf
from fake_translation import shout

from keras_transformer.export.saved_model import DESCRIPTION
from keras_transformer.server.app import Server
from keras_transformer.server.models import Model, Signature
from keras_transformer.server.options import ServerOptions
from keras_transformer.server.running import http_server, listen
from keras_transformer.speech.audio import AudioError
from keras_transformer.speech.transcripts import Segment
from keras_transformer.translation.handling import sentences
from keras_transformer.translation.handling.preprocessing import Split
from keras_transformer.translation.results import Link


class Shouter(Model):
    """Writes capitals, flags digits, fails on "boom", and waits at "hold" until `go` is set."""

    def __init__(self, name="en-de", languages=("en", "de"), suffix="", write=shout):
        self.batches, self.holding, self.go = [], threading.Event(), threading.Event()
        self.suffix, self.write = suffix, write
        example = {"text": ["a"]}
        signatures = {"serving_default": Signature(self.best, example), "n_best": Signature(self.n_best, example)}
        super().__init__(name, signatures, 1, languages, _split, _ends, self)
        self.batches.clear()

    def n_best(self, text):
        self.batches.append(texts := [each.decode(errors="replace") for each in text.numpy()])
        if any("hold" in each.lower() for each in texts):
            self.holding.set()
            assert self.go.wait(60)
        if faulty := [each for each in texts if "boom" in each]:
            raise RuntimeError(faulty[0])
        written = [[self.write(each) + self.suffix, each.swapcase() + "?" * bool(each), ""] for each in texts]
        return {
            "translation": tf.constant(written),
            "score": np.array([[-1, -2, -1e9]] * len(texts), "float32"),
            "flags": tf.constant([["numbers" * any(map(str.isdigit, each)), "unsure", ""] for each in texts]),
            "status": tf.constant(["too_long" if "endless" in each else "ok" for each in texts]),
        }

    def best(self, text):
        return {name: value[:, 0] if len(value.shape) == 2 else value for name, value in self.n_best(text).items()}


def _split(texts):
    """A sentence that ends in a comma counts as one that a limit has cut."""
    parts = sentences.split(tf.constant(texts))
    return Split(parts, tf.fill(parts.texts.shape, "'"), tf.strings.regex_full_match(parts.texts, ".*,"))


def _ends(source, target):
    """The last word comes from the last word."""
    texts = source.decode().rstrip("."), target.decode().rstrip(".")
    return (Link(*(at for text in texts for at in (text.rfind(" ") + 1, len(text)))),)


def listener():
    """A speech model that hears a file's words, one a second. A dash is silence. It cannot read an empty file."""

    def segments(content, language, timed):
        if not content:
            raise AudioError("Recording 1", "is empty.")
        for at, word in enumerate(content.decode().split()):
            yield [] if word == "-" else [Segment(at * timed, (at + 1) * timed, word, language, ("invented",))]

    def signature(audio):
        return {"text": audio, "flags": tf.zeros_like(audio), "status": tf.where(audio == "", "empty", "ok")}

    return Model("ears", {"serving_default": Signature(signature, {"audio": [b""]})}, segments=segments)


def write_export(folder):
    """A small SavedModel that writes capitals, from English to German."""

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, name="text")], autograph=False)
    def translate(text):
        return {"translation": tf.strings.upper(text), "status": tf.fill(tf.shape(text), "ok")}

    tf.saved_model.save(tf.Module(), folder, signatures=translate)
    (folder / DESCRIPTION).parent.mkdir(exist_ok=True)
    (folder / DESCRIPTION).write_text('{"languages": ["en", null], "tag": "de"}')


class Client:
    def __init__(self, server, port):
        self.server, self.port, self.url = server, port, f"http://127.0.0.1:{port}"

    def get(self, path, **arguments):
        return requests.get(self.url + path, timeout=120, **arguments)

    def post(self, path, json=None, **arguments):
        return requests.post(self.url + path, json=json, timeout=120, **arguments)

    def translate(self, q, **fields):
        return self.post("/translate", {"q": q, "source": "en", "target": "de", **fields})

    def upload(self, name, content, path="/translate_file", **fields):
        return self.post(path, data={"source": "en", "target": "de", **fields}, files={"file": (name, content)})

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), timeout=60)

    def begin(self, body, headers=None, path="/translate"):
        """A connection on which a request has been sent, or begun."""
        connection = self.connect()
        headers = f"Content-Length: {len(body)}" if headers is None else headers
        head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n{headers}\r\n\r\n"
        connection.sendall(head.encode() + body)
        return connection

    def wait_for_requests(self, count):
        until(lambda: self.server.scheduler.admitted.total() == count)


def until(condition):
    for _ in range(6000):
        if condition():
            return
        time.sleep(0.01)
    raise TimeoutError


@contextlib.contextmanager
def serving(*models, key=None, port=0, **options):
    server = Server(list(models), ServerOptions(port=port, **options), key)
    with listen(server.options, key) as listening:
        client = Client(server, listening.getsockname()[1])
        client.http = http_server(server)
        thread = threading.Thread(target=client.http.run, args=([listening],))
        client.thread = thread
        thread.start()
        try:
            until(lambda: client.http.started)
            yield client
        finally:
            for model in models:
                getattr(model, "go", threading.Event()).set()
            client.http.should_exit = True
            thread.join()
