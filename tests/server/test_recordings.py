import dataclasses
import itertools
import threading

import requests
from local_server import Shouter, listener, serving


def test_a_speech_model_and_its_export_transcribe_and_name_what_they_cannot():
    export = dataclasses.replace(listener(), name="export", segments=None)
    with serving(Shouter(), listener(), export, max_text_mb=1) as client:

        def transcribe(content, **fields):
            return client.upload("talk.wav", content, "/transcribe", **fields).json()

        assert [transcribe(b"a b", model=name)["text"] for name in (None, "export")] == ["a b"] * 2
        assert transcribe(b"") == {"error": "talk.wav is empty."}
        assert transcribe(b"", model="export")["error"].startswith("talk.wav is empty.")
        assert "has no times" in transcribe(b"a", model="export", format="srt")["error"]
        formats = [transcribe(b"a", model=name, all_formats="true")["formats"] for name in ("ears", "export")]
        assert formats[0] == {form: transcribe(b"a", format=form)["text"] for form in ("txt", "srt", "vtt")}
        assert formats[1] == {"txt": "a"}
        assert "Those for audio are: ears, export" in transcribe(b"a", model="en-de")["error"]
        assert transcribe(large := b"a" * 2**21)["text"] == large.decode()
        assert client.post("/v1/models/ears:predict", {"instances": [large.decode()]}).ok


def test_a_client_that_leaves_stops_a_transcription_in_silence():
    started, stopped = threading.Event(), threading.Event()

    def endless_silence(content, language, timed):
        try:
            started.set()
            yield from itertools.repeat([])
        finally:
            stopped.set()

    with serving(dataclasses.replace(listener(), segments=endless_silence)) as client:
        upload = requests.Request("POST", client.url, files={"file": b"-"}).prepare()
        head = "".join(f"{name}: {value}\r\n" for name, value in upload.headers.items())
        with client.connect() as connection:
            connection.sendall(f"POST /transcribe HTTP/1.1\r\nHost: localhost\r\n{head}\r\n".encode() + upload.body)
            assert started.wait(60)
        client.wait_for_requests(0)
        assert stopped.wait(60)
