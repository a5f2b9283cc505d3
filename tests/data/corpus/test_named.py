import functools
import gzip
import hashlib
import http.server
import tarfile
import threading

import pytest
from helpers import SMALL_FLAGS

import keras_transformer as kt
from keras_transformer.data.corpus import named


@pytest.fixture
def upstream(tmp_path, monkeypatch):
    folder = tmp_path / "upstream"
    folder.mkdir()
    for name, text in (("val.en.gz", "A dog.\n"), ("val.de.gz", "Ein Hund.\n")):
        (folder / name).write_bytes(gzip.compress(text.encode()))
        monkeypatch.setitem(named.MULTI30K_SHA256, name, hashlib.sha256((folder / name).read_bytes()).hexdigest())
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setattr(named, "MULTI30K_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield folder
        server.shutdown()


def test_multi30k_is_downloaded_once_and_again_if_the_cache_is_damaged(upstream, tmp_path):
    assert list(named.named_corpus("multi30k:en-de", "validation")) == [("A dog.", "Ein Hund.")]
    (upstream / "val.en.gz").unlink()
    next((tmp_path / "cache").rglob("val.de.gz")).write_bytes(b"cut")
    assert list(named.named_corpus("multi30k:de-en", "validation")) == [("Ein Hund.", "A dog.")]


def test_a_bad_download_is_refused_and_not_kept(upstream, tmp_path):
    (upstream / "val.en.gz").write_bytes(b"something else")
    with pytest.raises(kt.InputError, match="wrong checksum"):
        named.named_corpus("multi30k:en-de", "validation")
    with pytest.raises(kt.InputError, match=r"Cannot download .*404.*--data-dir"):
        named.named_corpus("multi30k:en-de", "train")
    assert not list((tmp_path / "cache").rglob("*.gz"))


def test_data_dir_needs_no_download(upstream, tmp_path):
    corpus = named.named_corpus("multi30k:en-de", "validation", str(upstream))
    assert (list(corpus), corpus.languages) == ([("A dog.", "Ein Hund.")], ("en", "de"))
    assert not (tmp_path / "cache").exists()


def test_the_real_ted_builder_trains_from_a_local_archive(cli, pairs, tmp_path, monkeypatch):
    import tensorflow_datasets as tfds

    files = tmp_path / "datasets" / "pt_to_en"
    files.mkdir(parents=True)
    for split, rows in (("train", pairs[:80]), ("dev", pairs[80:85]), ("test", pairs[85:90])):
        for side, language in enumerate(("pt", "en")):
            (files / f"{language}.{split}").write_text("".join(f"{row[side]}\n" for row in rows), encoding="utf-8")
    with tarfile.open(tmp_path / "ted.tar.gz", "w:gz") as archive:
        archive.add(files.parent, "datasets")
    monkeypatch.setattr(
        tfds.download.DownloadManager, "download_and_extract", lambda self, _: self.extract(tmp_path / "ted.tar.gz")
    )
    monkeypatch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)

    name, store = "ted_hrlr_translate/pt_to_en", tmp_path / "tfds"
    status, _, errors = cli(
        "train", "--dataset", f"tfds:{name}", "--data-dir", store, "--steps", 2, *SMALL_FLAGS, "--out", tmp_path / "run"
    )
    assert status == 0
    assert "80 pairs" in errors
    assert "validation loss" in errors
    assert sorted(kt.Corpus.from_tfds(name, split="test", data_dir=store)) == sorted(pairs[85:90])
    assert kt.Corpus.from_tfds(name, data_dir=store, reverse=True).languages == ("en", "pt")
    with pytest.raises(kt.InputError, match="no split 'dev'"):
        kt.Corpus.from_tfds(name, split="dev", data_dir=store)


@pytest.mark.parametrize("message", ["downloaded by hand.*Ask the makers", "its checksum"])
def test_a_set_that_cannot_be_fetched_names_the_cause(tmp_path, monkeypatch, message):
    import tensorflow_datasets as tfds
    from tensorflow_datasets.core.download.download_manager import NonMatchingChecksumError

    def download(manager, _):
        if "checksum" in message:
            raise NonMatchingChecksumError("Artifact has wrong checksum")
        return manager.manual_dir

    monkeypatch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)
    monkeypatch.setattr(tfds.download.DownloadManager, "download_and_extract", download)
    monkeypatch.setattr(tfds.builder_cls("ted_hrlr_translate"), "MANUAL_DOWNLOAD_INSTRUCTIONS", "Ask the makers.")
    with pytest.raises(kt.InputError, match=message):
        kt.Corpus.from_tfds("ted_hrlr_translate/pt_to_en", data_dir=tmp_path)
