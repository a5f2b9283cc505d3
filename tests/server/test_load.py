"""Under load and faults. A model that is held still stands for a slow one, so nothing here measures time."""

import gzip
import json
import logging
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest
from local_server import Shouter, serving, until

from keras_transformer.server import access
from keras_transformer.server.options import KEY_VARIABLE, ServerOptions
from keras_transformer.support.errors import InputError

LONG = "Hold. " + " ".join(f"This is sentence {number} of many." for number in range(400))


@pytest.fixture
def model():
    return Shouter()


@pytest.fixture
def pool():
    with ThreadPoolExecutor(20) as pool:
        yield pool


@pytest.fixture(scope="module")
def client():
    with serving(Shouter(), max_text_mb=1) as client:
        yield client


def body(q):
    return json.dumps({"q": q, "source": "en", "target": "de"}).encode()


def status_of(connection):
    with connection:
        return int(connection.recv(4096).split()[1])


def test_requests_that_wait_together_share_a_batch_and_a_bad_one_fails_alone(pool, model, caplog):
    with serving(model) as client, caplog.at_level(logging.DEBUG, "keras_transformer"):
        pool.submit(client.translate, "hold")
        assert model.holding.wait(60)
        texts = [*"abcdefg", "boom private"]
        answers = [pool.submit(client.translate, text) for text in texts]
        client.wait_for_requests(9)
        client.get("/health")  # by now the last has reached the queue
        model.go.set()
        assert [each.result().json()["translatedText"] for each in answers[:-1]] == list("ABCDEFG")
        assert answers[-1].result().status_code == 500
        assert sorted(model.batches[1]) == sorted(texts)
        assert 'requests_total{route="/translate",status="200"} 8.0' in client.get("/metrics").text
    assert ("RuntimeError" in caplog.text, "private" in caplog.text) == (True, False)


def test_short_requests_pass_a_long_one_and_a_full_queue_is_a_429(pool, model):
    with serving(model, max_queue=1) as client:
        long = pool.submit(client.upload, "long.txt", LONG.encode())
        assert model.holding.wait(60)
        assert client.translate("a").json()["translatedText"] == "A"
        refused = client.translate(LONG)
        assert (refused.status_code, refused.headers["Retry-After"]) == (429, "1")
        pool.submit(client.translate, "hold")
        client.wait_for_requests(2)
        assert (client.translate("a").status_code, client.get("/health").json()) == (429, {"status": "ok"})
        model.go.set()
        assert long.result().status_code == 200


def test_long_requests_take_turns(pool, model):
    with serving(model) as client:
        first = pool.submit(client.translate, LONG)
        assert model.holding.wait(60)
        second = pool.submit(client.post, "/v1/models/en-de:predict", {"instances": ["z" * 3000]})
        client.wait_for_requests(2)
        model.go.set()
        assert first.result().ok and second.result().ok
    assert len(model.batches) > 5 and "z" * 3000 not in model.batches[-1]


def test_a_client_that_leaves_stops_costing(model):
    with serving(model) as client:
        with client.begin(body(LONG)), client.begin(body("hold")):
            until(lambda: len(model.batches) == 2)
            with client.begin(body("never")):
                client.wait_for_requests(3)
        client.wait_for_requests(0)
        model.go.set()
        assert client.translate("a").ok and client.translate("b" * 3000).ok
        assert (model.batches[2:], client.server.budget.left) == ([["a"], ["b" * 3000]], 2**28)


def test_stopping_finishes_what_is_running(pool, model):
    with serving(model) as client:
        answer = pool.submit(client.translate, LONG)
        assert model.holding.wait(60)
        client.http.should_exit = True  # as SIGTERM does
        until(lambda: not client.http.servers[0].is_serving())
        model.go.set()
        assert answer.result().json()["translatedText"] == LONG.upper()


@pytest.mark.parametrize(
    ("start", "headers", "status"),
    [
        (b"", "Content-Length: 2000000", 413),
        (b'200000\r\n{"q": "' + b"a" * 2**20, "Transfer-Encoding: chunked", 413),
        (b'{"q": [' + b'"",' * 11_000, "Content-Length: 900000", 413),
        (b'{"q": ' + b"[" * 9, "Content-Length: 900000", 400),
    ],
    ids=["stated size", "size", "rows", "nesting"],
)
def test_limits_are_checked_before_the_body_has_arrived(client, start, headers, status):
    assert status_of(client.begin(start, headers)) == status


def test_a_client_that_reads_only_after_sending_gets_its_refusal(client):
    with pytest.raises(urllib.error.HTTPError, match="413"):
        urllib.request.urlopen(f"{client.url}/translate", b"a" * 2**25)


def test_a_request_at_the_limits_passes_and_brackets_in_a_text_do_not_count(client):
    assert [client.translate(["a"] * rows).status_code for rows in (1024, 1025)] == [200, 413]
    content = body(text := '\\"[[[[[[[[[,\\\\"{{{{{{{{{\\')
    chunks = (content[at : at + 1] for at in range(len(content)))
    assert client.post("/translate", data=chunks, headers={"Content-Type": "application/json"}).json() == {
        "translatedText": text,
        "flags": [],
    }


def test_a_spent_memory_budget_refuses_only_large_bodies(client, monkeypatch):
    monkeypatch.setattr(client.server.budget, "left", 0)
    assert [client.translate(text).status_code for text in ("a", "a" * 3000)] == [200, 429]


def test_gzip_is_unpacked_whatever_its_chunks_and_members(client):
    def answer(chunks):
        headers = {"Content-Encoding": "gzip"}
        return client.post("/v1/models/en-de:predict", data=iter(chunks), headers=headers).json()["predictions"]

    content = json.dumps({"instances": ["é"]}).encode()
    for size in (len(content), 2**16 - 1, 2**16, 2**16 + 1, 2**20):
        assert answer([gzip.compress(content.rjust(size))])[0]["translation"] == "É"
    members = gzip.compress(content[:9]) + gzip.compress(content[9:])
    assert answer([members]) == answer(bytes([each]) for each in members) == answer([gzip.compress(content)])


@pytest.mark.parametrize(
    ("compression", "content", "status", "words"),
    [
        ("gzip", gzip.compress(body("a").rjust(2**20 + 1)), 413, "over 1 MiB"),
        ("gzip", gzip.compress(b"")[:10] + b"\0\0\0\xff\xff" * 2**18, 413, "over 1 MiB"),
        ("gzip", gzip.compress(body("a"))[:-1], 400, "cut short"),
        ("gzip", body("a"), 400, "not valid gzip"),
        ("br", body("a"), 415, "cannot unpack br"),
        ("UTF-8", body("a"), 200, "translatedText"),
    ],
    ids=["large when unpacked", "endless empty blocks", "cut short", "plain", "brotli", "no compression"],
)
def test_a_compressed_body_is_checked(client, compression, content, status, words):
    headers = {"Content-Encoding": compression, "Content-Type": "application/json"}
    answer = client.post("/translate", data=iter([content]), headers=headers)
    assert (answer.status_code, words in answer.text) == (status, True)


def test_other_sites_are_refused_unless_they_are_allowed(client):
    site, name = {"Origin": "https://example.org"}, {"Host": "example.org:80"}
    asked = [
        {"Origin": client.url},
        {"Host": "[::1]:1"},
        site | {"Sec-Fetch-Site": "same-origin"},
        site | {"Sec-Fetch-Site": "same-site"},
        name | {"Sec-Fetch-Site": "same-origin"},
        site,
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        name,
    ]
    answers = [client.get("/languages", headers=headers) for headers in asked]
    assert [each.status_code for each in answers] == [200] * 3 + [403] * 6
    assert not [header for each in answers for header in each.headers if header.lower().startswith("access-control")]
    with serving(Shouter(), allow_origin=(site["Origin"],), allow_host=("example.org",)) as wider:
        assert wider.get("/languages", headers=site).headers["Access-Control-Allow-Origin"] == site["Origin"]
        assert wider.get("/languages", headers=name).ok


def test_a_key_guards_all_that_runs_a_model(model):
    with serving(model, key="sesame") as client:
        for path in ("/translate", "/translate_file", "/detect", "/align", "/v1/models/en-de:predict", "/v1/models/x"):
            assert [client.post(path, {"api_key": key}).status_code for key in (None, "sésame", 1)] == [403] * 3
        assert [client.get(path).status_code for path in ("/metrics", "/models", "/health")] == [403, 403, 200]
        assert client.translate("a", api_key="sesame").ok and client.upload("a.txt", b"a", api_key="sesame").ok
        bearer = {"Authorization": "Bearer sesame"}
        assert client.post("/v1/models/en-de:predict", {"instances": ["a"]}, headers=bearer).ok


def test_only_loopback_goes_without_a_key(tmp_path, monkeypatch):
    for address in (ServerOptions().host, "::1"):
        access.check_address(address, None)
    for address in ("0.0.0.0", "::", "192.0.2.1"):
        access.check_address(address, "sesame")
        with pytest.raises(InputError, match="needs an API key"):
            access.check_address(address, None)
    monkeypatch.setenv(KEY_VARIABLE, "other")
    (tmp_path / "key").write_text("\ufeffsesame\r\n", "utf-8")
    assert (access.read_key(tmp_path / "key"), access.read_key(None)) == ("sesame", "other")
    (tmp_path / "key").write_text("\n")
    with pytest.raises(InputError, match="must hold the API key"):
        access.read_key(tmp_path / "key")
