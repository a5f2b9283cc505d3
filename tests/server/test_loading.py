"""With real models."""

import base64
import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf
from cpp_loader import Server
from helpers import COMMAND
from local_server import Client, serving, until, write_export

import keras_transformer as kt
from keras_transformer.server import loading
from keras_transformer.server.models import Model
from keras_transformer.translation.signatures import WARMUP_REQUESTS

ROWS = [b"two hundred six", b"", b"\xff", b"six " * 5000, b"forty-one"]
ENCODED = [{"b64": base64.b64encode(row).decode()} for row in ROWS]


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    """A small stand-in, as version 10 beside a damaged version 9."""
    folder = tmp_path_factory.mktemp("exports") / "en-de"
    write_export(folder / "10")
    (folder / "9").mkdir()
    (folder / "9/saved_model.pb").write_text("?")
    return folder


def test_an_export_is_served_at_its_highest_version_and_by_its_languages(export):
    with serving(*loading.open_models([export])) as client:
        assert client.get("/v1/models/en-de").json()["model_version_status"][0]["version"] == "10"
        assert client.translate("a").json() == {"translatedText": "A", "flags": []}
        assert client.post("/align", {"q": "a", "translatedText": "A", "model": "en-de"}).status_code == 400


@pytest.mark.usefixtures("traced")
def test_a_folder_answers_with_no_more_tracing(saved, monkeypatch):
    graphs, make = [], tf.Graph.__init__
    with serving(*loading.open_models([saved])) as client:
        monkeypatch.setattr(tf.Graph, "__init__", lambda graph: (graphs.append(type(graph)), make(graph))[1])
        rows = client.post(f"/v1/models/{saved.name}:predict", {"instances": ENCODED}).json()["predictions"]
        assert [row["status"] for row in rows] == ["ok", "ok", "invalid_utf8", "too_long", "ok"]
        answer = client.translate(ROWS[0].decode(), alternatives=2, model=saved.name).json()
        assert answer["translatedText"] == rows[0]["translation"]
        assert len({answer["translatedText"], *answer["alternatives"]}) == 3
        pair = {"q": "six", "translatedText": "sechs", "model": saved.name}
        assert client.post("/align", pair).json() == {"alignment": [[0, 3, 0, 5]]}
    assert set(graphs) <= {tf.Graph}  # a trace makes a subclass


@pytest.mark.manual
@pytest.mark.skipif(sys.platform != "linux", reason="needs TensorFlow's C library")
def test_a_folder_and_its_export_predict_what_the_servers_own_loader_does(translator, saved, tmp_path):
    def tensors(name):
        found = client.get(f"/v1/models/{name}/metadata").json()["metadata"]["signature_def"]["signature_def"]
        return {
            (key, side, name): (tensor["dtype"], len(tensor["tensor_shape"]["dim"]))
            for key, signature in found.items()
            for side in ("inputs", "outputs")
            for name, tensor in signature[side].items()
        }

    loader = Server(translator.export(tmp_path / "export"))
    with serving(*loading.open_models([saved, tmp_path / "export"])) as client:
        assert tensors(saved.name) == tensors("export") != {}
        for signature, inputs in WARMUP_REQUESTS.items():
            request = {"signature_name": signature, "inputs": dict.fromkeys(inputs, ENCODED)}
            first, *others = (
                client.post(f"/v1/models/{name}:predict", request).json()["outputs"] for name in (saved.name, "export")
            )
            for other in others + ([loader.predict(text=ROWS)] if signature == "serving_default" else []):
                np.testing.assert_allclose(first["score"], other["score"], atol=1e-4)
                assert {**first, "score": None} == {**other, "score": None}


@pytest.mark.parametrize(
    ("default", "options", "expected"),
    [
        (None, {}, {"m@fr": "fr", "m@legal": "de"}),
        ("legal", {}, {"m": "de", "m@fr": "fr"}),
        ("legal", {"tag": "fr"}, {"m": "fr"}),
    ],
)
def test_each_tag_is_a_model_with_its_own_target(translator, monkeypatch, default, options, expected):
    tagged = kt.Translator(translator.model, translator.tokenizer, tag=default)
    tagged.tags, tagged.languages = ("fr", "legal"), ("en", "de")
    monkeypatch.setattr(loading, "_translator", lambda name, *_, **__: Model(name, {}))
    found = [(model.name, model.languages[1]) for model in loading.translators("m", tagged, options)]
    assert found == list(expected.items())


def test_a_mistake_in_the_command_is_one_line(cli, export, tmp_path, monkeypatch):
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        mistakes = {
            "Change --host or --port": [export, "--port", taken.getsockname()[1]],
            "Two folders are called en-de": [export / "10", tmp_path / "en-de", "--port", 0],
            "9 cannot be loaded": [export / "9", "--port", 0],
            "translator.json is missing": [tmp_path, "--port", 0],
        }
        for words, arguments in mistakes.items():
            status, output, errors = cli("serve", *arguments)
            assert (status, output, words in errors.splitlines()[-1]) == (1, "", True)


@pytest.mark.manual
def test_the_command_serves_as_python_translates_logs_no_text_and_finishes_on_sigterm(translator, pairs, tmp_path):
    handled = kt.Translator(translator.model, translator.tokenizer, text_handling=True)
    handled.languages = "en", "de"
    handled.save(tmp_path / "en-de")
    long = "".join(
        f"{source.capitalize()} %s.{' ' if at % 4 else chr(10)}" for at, (source, _) in enumerate(pairs[:200])
    )
    command, pipes = (
        [*COMMAND, "serve", tmp_path / "en-de", "--port", "0"],
        dict.fromkeys(["stdout", "stderr"], subprocess.PIPE),
    )
    with (
        subprocess.Popen(command, text=True, env={**os.environ, "TF_CPP_MIN_LOG_LEVEL": "3"}, **pipes) as process,
        ThreadPoolExecutor() as pool,
    ):
        try:
            client = Client(None, int(process.stdout.readline().rpartition(":")[2]))
            assert client.upload("private.txt", b"Six 7.").json()["warnings"]
            assert client.post("/translate?q=private&source=en&target=de").ok
            answer = pool.submit(client.translate, [long, "Six. <b>Two</b>!"])
            until(lambda: "queued_requests 1.0" in client.get("/metrics").text)
            process.terminate()
            assert answer.result().json()["translatedText"] == handled.translate([long, "Six. <b>Two</b>!"])
            assert (*process.communicate(timeout=60), process.returncode) == ("", "Loading and warming up en-de.\n", 0)
        finally:
            process.kill()
