import dataclasses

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
        assert "Those for audio are: ears, export" in transcribe(b"a", model="en-de")["error"]
        assert transcribe(large := b"a" * 2**21)["text"] == large.decode()
        assert client.post("/v1/models/ears:predict", {"instances": [large.decode()]}).ok
