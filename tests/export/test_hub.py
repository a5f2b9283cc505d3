"""`push_to_hub` and `from_pretrained`, through the real client, against a stand-in for the hub on loopback."""

import base64
import hashlib
import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import numpy as np
import pytest
import yaml
from huggingface_hub import constants, hf_api

import keras_transformer as kt


def digest(content):
    return hashlib.sha1(content).hexdigest()


class Hub(BaseHTTPRequestHandler):
    """It keeps only each repository's last commit."""

    def do_POST(self):
        body, repositories = self.rfile.read(int(self.headers["Content-Length"])), self.server.repositories
        if self.headers["Authorization"] != "Bearer made-up":
            return self.answer({"error": "Invalid username or password."}, 401)
        if self.path == "/api/validate-yaml":
            return self.answer({})
        if self.path == "/api/repos/create":
            asked = json.loads(body)
            name = f"{asked['organization'] or 'me'}/{asked['name']}"
            status, private = 409 if name in repositories else 200, asked.get("private", asked.get("visibility"))
            repositories.setdefault(name, SimpleNamespace(private=private in (True, "private"), files={}))
            return self.answer({"url": f"{constants.ENDPOINT}/{name}"}, status)
        owner, name, action = self.path.split("/")[3:6]
        if action == "preupload":
            plain = {"uploadMode": "regular", "shouldIgnore": False}
            return self.answer({"files": [{"path": file["path"], **plain} for file in json.loads(body)["files"]]})
        files = repositories[f"{owner}/{name}"].files
        for line in map(json.loads, body.splitlines()):
            if line["key"] == "file":
                files[line["value"]["path"]] = base64.b64decode(line["value"]["content"])
            elif line["key"] == "deletedFile":
                del files[line["value"]["path"]]
        self.answer({"commitUrl": f"{constants.ENDPOINT}/{owner}/{name}/commit/1", "commitOid": "1"})

    def do_GET(self):
        parts = self.path.partition("?")[0].removeprefix("/api/models").split("/")[1:]
        if (found := self.server.repositories.get(name := "/".join(parts[:2]))) is None:
            return self.answer({}, 404, {"X-Error-Code": "RepoNotFound"})
        files, commit = found.files, digest(repr(found.files).encode())
        if "resolve" in parts:
            return self.answer(files[parts[-1]], 200, {"ETag": digest(files[parts[-1]]), "X-Repo-Commit": commit})
        if "tree" in parts:
            return self.answer([{"type": "file", "path": path, "size": 1, "oid": "1"} for path in files])
        siblings = [{"rfilename": path} for path in files]
        self.answer({"id": name, "sha": commit, "private": found.private, "siblings": siblings})

    do_HEAD = do_GET

    def answer(self, content, status=200, headers=()):
        body = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {**dict(headers), "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """Its repositories. The client is pointed at it, has a made-up token, and can connect to nothing else."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.repositories, endpoint, resolve = {}, f"http://127.0.0.1:{server.server_port}", socket.getaddrinfo

    def only_the_stand_in(host, port, *arguments, **options):
        assert (host, port) == server.server_address
        return resolve(host, port, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", only_the_stand_in)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("HF_TOKEN", "made-up")
    settings = {
        "ENDPOINT": endpoint,
        "HUGGINGFACE_CO_URL_TEMPLATE": endpoint + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(tmp_path / "cache"),
        "HF_TOKEN_PATH": str(tmp_path / "no-token"),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_XET": True,
        "HF_HUB_DISABLE_TELEMETRY": True,
    }
    for name, value in settings.items():
        monkeypatch.setattr(constants, name, value)
    monkeypatch.setattr(hf_api.api, "endpoint", endpoint)
    assert hf_api.HfApi().endpoint == endpoint
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    yield server.repositories
    server.shutdown()
    server.server_close()


@pytest.fixture
def small(tokenizer):
    sizes = {"encoder_layers": 1, "decoder_layers": 1, "d_model": 8, "d_ff": 8}
    model = kt.Transformer(kt.TransformerConfig.tiny(vocab_size=tokenizer.vocab_size, **sizes))
    small = kt.Translator(model, tokenizer, beam_size=2)
    small.languages, small.origin = ("en", "de-CH"), kt.Origin("them/base", "f" * 40, "cc-by-nc-4.0", "en", "de")
    return small


def test_a_translator_goes_up_private_with_a_card_and_nothing_else_of_its_folder(hub, small, tmp_path, monkeypatch):
    small.save(run := tmp_path / "run")
    own = {path.name for path in run.iterdir()}
    (run / "settings.toml").write_text(f'source = "{tmp_path}/secret.en"')
    assert kt.Translator.load(run).push_to_hub("me/en-de") == f"{constants.ENDPOINT}/me/en-de"

    files = hub["me/en-de"].files
    assert (hub["me/en-de"].private, set(files)) == (True, {*own, "README.md"})
    assert not any(str(tmp_path).encode() in content for content in files.values())
    _, metadata, text = files["README.md"].decode().split("---")
    expected = {"language": ["en", "de"], "license": "cc-by-nc-4.0", "base_model": "them/base"}
    assert yaml.safe_load(metadata).items() >= expected.items()
    assert 'from_pretrained("me/en-de")' in text and "forbids commercial use" in text

    for offline in (False, True):
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", offline)
        again = kt.Translator.from_pretrained("me/en-de", target_language="de")
        assert (again.options, again.languages, again.origin) == (small.options, small.languages, small.origin)
        assert all(map(np.array_equal, again.model.get_weights(), small.model.get_weights()))
    with pytest.raises(kt.InputError, match="languages and prefix are fixed"):
        kt.Translator.from_pretrained("me/en-de", target_language="fr")


def test_another_push_replaces_the_weights_and_keeps_what_the_user_wrote(hub, small):
    small.push_to_hub("en-de", private=False)
    files, small.languages = hub["me/en-de"].files, ("en", "fr")
    small.push_to_hub("me/en-de")
    assert b"from en to fr" in files["README.md"]
    files.update(mine := {"README.md": b"Mine.", "notes.json": b"{}"})
    small.model.set_weights([weight + 1 for weight in small.model.get_weights()])
    small.push_to_hub("me/en-de")
    assert files.items() >= mine.items() and not hub["me/en-de"].private
    assert len([name for name in files if name.startswith("weights")]) == 1
    assert all(
        map(np.array_equal, kt.Translator.from_pretrained("me/en-de").model.get_weights(), small.model.get_weights())
    )


def test_nothing_goes_to_a_public_repository_that_was_meant_to_be_private(hub, small):
    hub["me/en-de"] = SimpleNamespace(private=False, files={})
    with pytest.raises(kt.InputError, match="exists, and is public"):
        small.push_to_hub("me/en-de", private=True)
    assert not hub["me/en-de"].files


def test_a_wrong_name_or_token_is_named(hub, small, monkeypatch):
    with pytest.raises(kt.InputError, match="no name for a repository"):
        small.push_to_hub("me/en de")
    with pytest.raises(kt.InputError, match="no such model"):
        kt.Translator.from_pretrained("me/absent")
    monkeypatch.setenv("HF_TOKEN", "another")
    with pytest.raises(kt.InputError, match="log in"):
        small.push_to_hub("me/en-de")
    assert not hub
