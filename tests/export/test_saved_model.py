import contextlib
import io
import json
import re
import shutil
import socket
import subprocess
import sys
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import tensorflow as tf
from cheap_graphs import quickly_served, shortcuts
from cpp_loader import Server
from helpers import VARIANTS, randomize, small_model

import keras_transformer as kt
from keras_transformer.cli import main
from keras_transformer.translation import signatures

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the C++ loader is reached through a Linux library")
EXAMPLES = Path(__file__).parents[2] / "savedmodels"


@pytest.fixture(scope="module")
def version(translator, tmp_path_factory):
    folder = tmp_path_factory.mktemp("exports")
    for name in ("7", "notes"):
        (folder / name).mkdir()
    saved = tmp_path_factory.mktemp("unservable")
    kt.Translator(translator.model, translator.tokenizer, sample=True, top_k=3, mbr=8, truncate=True).save(saved)
    with (
        contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO())) as output,
        contextlib.redirect_stderr(io.StringIO()) as errors,
        shortcuts(False),
    ):
        assert main(["export", str(saved), str(folder), "--max-source-pieces", "60", "--no-truncate"]) == 0
    assert "goes without the translator's sample and mbr," in errors.getvalue()
    assert re.findall(r"\((\d) of 3\)", errors.getvalue()) == ["1", "2", "3"]
    path = Path(output.buffer.getvalue().decode().strip())
    assert sorted(each.name for each in folder.iterdir()) == ["7", "8", "notes"]
    assert path == folder / "8"
    (folder / "7").rmdir()
    return path


@pytest.fixture(scope="module")
def server(version):
    return Server(version)


@pytest.fixture(scope="module")
def unoptimized(version):
    """For `n_best`, whose graph is nearly that of the default signature."""
    return Server(version, optimized=False)


@pytest.fixture(scope="module")
def sources(pairs):
    return [source for source, _ in pairs[:40]]


def encoded(texts):
    return [text.encode() for text in texts]


def test_the_export_keeps_the_stock_servers_rules(server, version):
    graph = server.meta_graph.graph_def
    nodes = [*graph.node, *(node for function in graph.library.function for node in function.node_def)]
    assert not any("PyFunc" in node.op or "NormalizeUTF8" in node.op for node in nodes)
    assert not any("_XlaMustCompile" in each.attr for each in [*nodes, *graph.library.function])
    for name in ("serving_default", "n_best", "score"):
        signature = server.meta_graph.signature_def[name]
        assert all(t.tensor_shape.dim[0].size == -1 for t in [*signature.inputs.values(), *signature.outputs.values()])
    assert len(list(tf.data.TFRecordDataset(str(version / "assets.extra/tf_serving_warmup_requests")))) == 3


def test_the_export_holds_the_weights_their_prepared_forms_and_no_optimizer_state(version, translator):
    variables = tf.train.list_variables(str(version / "variables/variables"))
    prepared = 1 + len(translator.model.decoder.layers)
    assert sum(not name.startswith("_") for name, _ in variables) == len(translator.model.weights) + prepared


def test_every_signature_answers_as_python_does(server, unoptimized, translator, sources):
    best, lists = server.predict(text=encoded(sources)), unoptimized.predict("n_best", text=encoded(sources))
    assert best["translation"] == translator.translate(sources)
    assert set(best["status"]) == {"ok"}
    assert all(best["finished"])
    assert lists["translation"] == [
        [each.text for each in found] for found in translator.candidates(sources, check=False)
    ]
    scores = server.predict("score", source=encoded(sources), target=encoded(best["translation"]))["score"]
    assert scores == pytest.approx(translator.score(sources, best["translation"]), abs=1e-4)


def test_a_bad_row_never_changes_its_neighbours(server, sources):
    bad = [b"", b"\xff\xfe", b"x" * 20_000_000, b"six " * 61, b"\xed\xa0\x80", b" "]
    good = [*encoded(sources[:2]), "\ufeffsix \ufffd".encode()]
    answer = server.predict(text=[good[0], *bad, *good[1:]])
    assert answer["status"] == ["ok", "ok", "invalid_utf8", "too_long", "too_long", "invalid_utf8", "ok", "ok", "ok"]
    assert answer["translation"][1:7] == [""] * 6
    assert answer["score"][1:7] == [0, -1e9, -1e9, -1e9, -1e9, 0]
    assert [answer["translation"][index] for index in (0, 7, 8)] == server.predict(text=good)["translation"]
    pairs = server.predict("score", source=[b"six", b"\xff", b"six"], target=[b"sechs", b"sechs", bad[2]])
    assert pairs["status"] == ["ok", "invalid_utf8", "too_long"]
    assert pairs["score"][1:] == [-1e9, -1e9]


def test_an_empty_batch_gives_empty_outputs(server, unoptimized):
    for answer in (
        server.predict(text=[]),
        unoptimized.predict("n_best", text=[]),
        server.predict("score", source=[], target=[]),
    ):
        assert not any(answer.values())


def test_threads_get_the_answers_of_a_single_thread(server, sources):
    requests = [encoded(sources[at : at + 1 + at % 3]) for at in range(16)]
    expected = [server.predict(text=request) for request in requests]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda request: server.predict(text=request), requests * 3)) == expected * 3


def test_every_variant_exports_with_two_vocabularies(pairs, sources, tmp_path):
    corpus = kt.Corpus.from_pairs(pairs)
    source, target = (kt.Tokenizer.train(corpus, vocab_size=300, side=side) for side in ("source", "target"))
    variants = [
        VARIANTS["learned"] | VARIANTS["own_dims"],
        VARIANTS["rotary_rms_swiglu"],
        VARIANTS["relative_grouped_gelu"],
    ]
    models = [randomize(small_model(300, target_vocab_size=300, use_bias=False, **options)) for options in variants]
    members = [kt.Translator(model, source, target_tokenizer=target, beam_size=2, max_length=6) for model in models]
    everything = kt.Translator.ensemble(members)
    answer = quickly_served(everything, tmp_path, check=False).predict(text=encoded(sources[:4]))
    assert answer["translation"] == everything.translate(sources[:4])
    assert not all(answer["finished"])


def test_a_model_that_cannot_be_served_is_not_published(translator, tmp_path, monkeypatch):
    monkeypatch.setattr(signatures, "signature_functions", lambda pipeline: {})
    with shortcuts(False), pytest.raises(kt.InputError, match="not published"):
        translator.export(tmp_path)
    assert not list(tmp_path.iterdir())
    with pytest.raises(kt.InputError, match="cannot bake in sample"):
        translator.export(tmp_path, sample=True)


def test_a_full_queue_of_the_shipped_batcher_fits_the_shipped_deadlines():
    sizes = {
        name: int(value)
        for name, value in re.findall(r"(\w+) \{ value: (\d+)", (EXAMPLES / "batching.config").read_text())
    }
    rows = sizes["max_execution_batch_size"] * (sizes["max_enqueued_batches"] + sizes["num_batch_threads"])
    seconds = int(re.search(r"rest_api_timeout_in_ms=(\d+)", (EXAMPLES / "compose.yaml").read_text())[1]) // 1000
    assert rows / 2 <= seconds  # at the two sentences a second that the files assume
    assert all(f"timeout={seconds}" in (EXAMPLES / f"{kind}_client.py").read_text() for kind in ("rest", "grpc"))


@pytest.mark.skipif(not shutil.which("tensorflow_model_server"), reason="tensorflow_model_server is not on PATH")
def test_a_real_server_answers_both_example_clients(version, translator, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    grpc = f"unix:{tmp_path}/grpc"
    flags = {
        "model_name": "translator",
        "model_base_path": version.parent,
        "port": 0,
        "grpc_socket_path": tmp_path / "grpc",
        "rest_api_port": port,
        "enable_batching": "true",
        "batching_parameters_file": EXAMPLES / "batching.config",
    }
    with subprocess.Popen(
        ["tensorflow_model_server", *(f"--{name}={value}" for name, value in flags.items())]
    ) as process:
        try:
            for _ in range(240):
                assert process.poll() is None
                try:
                    with urllib.request.urlopen(f"http://127.0.0.1:{port}/v1/models/translator") as response:
                        if json.load(response)["model_version_status"][0]["state"] == "AVAILABLE":
                            break
                except OSError:
                    time.sleep(0.5)
            for client, address in (("rest_client.py", f"127.0.0.1:{port}"), ("grpc_client.py", grpc)):
                output = subprocess.check_output(
                    [sys.executable, EXAMPLES / client, "--server", address, "six"], text=True
                )
                assert output.splitlines() == translator.translate(["six"])
        finally:
            process.kill()
