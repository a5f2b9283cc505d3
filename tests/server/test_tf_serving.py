"""The forms and the codes are those of TensorFlow Serving's api_rest.md, json_tensor.cc and http_server.cc."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from local_server import Shouter, serving

from keras_transformer.server.bodies import MAX_ROWS
from keras_transformer.server.models import Model, Signature

PREDICT = "/v1/models/en-de:predict"


@pytest.fixture(scope="module")
def client():
    joining = Signature(lambda a, b: {"both_bytes": a + b}, {"a": ["a"], "b": ["b"]})
    with serving(Shouter(), Model("pairs", {"serving_default": joining}, version=7)) as client:
        yield client


def test_the_rest_client_works_unchanged(client):
    script = Path(__file__).parents[2] / "savedmodels/rest_client.py"
    command = [sys.executable, script, "--server", f"127.0.0.1:{client.port}", "a dog", "endless"]
    assert subprocess.check_output(command, text=True) == "A DOG\n[too_long]\n"


def test_the_shipped_batching_config_takes_the_largest_request_that_we_do():
    config = (Path(__file__).parents[2] / "savedmodels/batching.config").read_text()
    values = dict(re.findall(r"(\w+) \{ value: (\w+)", config))
    assert (int(values["max_batch_size"]), values["enable_large_batch_splitting"]) == (MAX_ROWS, "true")
    assert int(values["max_enqueued_batches"]) * int(values["max_execution_batch_size"]) >= MAX_ROWS


def test_status_and_metadata_have_their_forms(client):
    status = {"version": "7", "state": "AVAILABLE", "status": {"error_code": "OK", "error_message": ""}}
    for path in ("/v1/models/pairs", "/v1/models/pairs/versions/7"):
        assert client.get(path).json() == {"model_version_status": [status]}
    metadata = client.get("/v1/models/en-de/metadata").json()
    assert metadata["model_spec"] == {"name": "en-de", "signature_name": "", "version": "1"}
    signature = metadata["metadata"]["signature_def"]["signature_def"]["n_best"]
    shape = {"dim": [{"size": "-1", "name": ""}, {"size": "3", "name": ""}], "unknown_rank": False}
    assert signature["outputs"]["score"] == {"dtype": "DT_FLOAT", "tensor_shape": shape, "name": "score:0"}
    assert (signature["inputs"]["text"]["dtype"], signature["method_name"]) == (
        "DT_STRING",
        "tensorflow/serving/predict",
    )


def test_rows_are_answered_in_rows_and_columns_in_columns(client):
    row = {"flags": "", "score": -1.0, "status": "ok", "translation": "A"}
    for instances in (["a", {"b64": "YQ=="}], [{"text": {"b64": "YQ"}}, {"text": "a"}]):
        assert client.post(PREDICT, {"instances": instances}).json() == {"predictions": [row, row]}
    for inputs in (["a"], {"text": ["a"], "other": 1}):
        answer = client.post(PREDICT, {"inputs": inputs, "signature_name": ""}).json()
        assert answer == {"outputs": {name: [value] for name, value in row.items()}}
    answer = client.post(PREDICT, data='{"instances": ["a"], "signature_name": "n_best"}').json()
    assert answer["predictions"][0]["translation"] == ["A", "A?", ""]


def test_a_single_output_goes_without_its_name_and_bytes_are_base64(client):
    path, both = "/v1/models/pairs/versions/7:predict", [{"b64": "Yf8="}]
    assert client.post(path, {"instances": [{"b": {"b64": "/w=="}, "a": "a"}]}).json() == {"predictions": both}
    assert client.post(path, {"inputs": {"a": ["a"], "b": [{"b64": "/w=="}]}}).json() == {"outputs": both}


@pytest.mark.parametrize(
    ("path", "content", "status", "words"),
    [
        ("half:predict", "{}", 404, "Servable not found for request: Latest(half)"),
        ("pairs/versions/1:predict", "{}", 404, "Servable not found for request: Specific(pairs, 1)"),
        ("half/metadata", None, 404, "Servable not found for request: Latest(half)"),
        ("half", None, 404, "Could not find any versions of model half"),
        ("pairs/versions/0", None, 404, "Could not find version 0 of model pairs"),
        ("pairs/labels/stable", None, 400, "Unrecognized servable version label: stable"),
        ("en-de:predict", None, 400, "Malformed request: GET /v1/models/en-de:predict"),
        ("en-de:classify", "{}", 400, "no signature for classify"),
        ("en-de:predict", "", 400, "JSON Parse error: The document is empty"),
        ("en-de:predict", '{"instances": [', 400, "JSON Parse error"),
        ("en-de:predict", '["a"]', 400, "not an object"),
        ("en-de:predict", "{}", 400, "Missing 'inputs' or 'instances' key"),
        ("en-de:predict", '{"inputs": ["a"], "instances": ["a"]}', 400, "only one of"),
        ("en-de:predict", '{"instances": []}', 400, "at least one"),
        ("en-de:predict", '{"instances": ["a", 1]}', 400, "1 is not of expected type: string"),
        ("en-de:predict", '{"instances": [["a"]]}', 400, "is not of expected type: string"),
        ("en-de:predict", '{"instances": [{"text": "a"}, "a"]}', 400, "Element 1"),
        ("en-de:predict", '{"instances": [{"b64": "é"}]}', 400, "Unable to base64 decode"),
        ("en-de:predict", '{"inputs": "a"}', 400, "must be a list"),
        ("en-de:predict", '{"inputs": ["a"], "signature_name": "x"}', 400, 'name: "x" not found in signature def'),
        ("pairs:predict", '{"instances": ["a"]}', 400, "keys: a, b"),
        ("pairs:predict", '{"inputs": {"a": ["a"]}}', 400, "Missing named input: b in 'inputs' object."),
        ("pairs:predict", '{"inputs": {"a": ["a"], "b": []}}', 400, "a value for each row"),
    ],
)
def test_an_error_has_its_form_and_its_code(client, path, content, status, words):
    path = f"/v1/models/{path}"
    answer = client.get(path) if content is None else client.post(path, data=content.encode())
    assert (answer.status_code, list(answer.json())) == (status, ["error"])
    assert words in answer.json()["error"]
