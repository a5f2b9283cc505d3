import json

import numpy as np
import pytest
import tensorflow as tf
from cpp_loader import Server
from sounds import RATE, encoded, noise, silence, vowel
from tiny_whisper import CONTROLS, FIXTURE, write_whisper

import keras_transformer as kt
from keras_transformer.speech.features import log_mel
from keras_transformer.training.adapters import add_adapters

WORD = np.concatenate([vowel(0.6), silence(0.6)])
RECORDINGS = [encoded(WORD), encoded(np.concatenate([WORD, vowel(0.7, 200), silence(1), WORD]))]


@pytest.fixture(scope="module")
def transcriber():
    return kt.Transcriber.load(FIXTURE / "model")


@pytest.fixture
def loaded_once(transcriber, monkeypatch):
    monkeypatch.setattr(kt.Transcriber, "load", lambda folder, **engine: transcriber)


def logits_of(transcriber):
    return transcriber.model((log_mel(WORD + noise(1.2), 2)[None], tf.constant([[2, 260, 263]])))[0, -1, 4:12].numpy()


def test_a_stored_speech_model_computes_what_it_did(transcriber):
    np.testing.assert_allclose(logits_of(transcriber), json.loads((FIXTURE / "expected.json").read_text()), atol=1e-3)
    assert {each.language for each in transcriber.segments(RECORDINGS[1], language="German")} == {"de"}


def test_importing_gives_the_stored_model(transcriber, cli, tmp_path):
    assert cli("import", write_whisper(tmp_path / "published"), tmp_path / "out")[0] == 0
    imported = kt.Transcriber.load(tmp_path / "out")
    assert imported.languages == ("en", "de")
    for found, wanted in zip(imported.model.get_weights(), transcriber.model.get_weights(), strict=True):
        np.testing.assert_array_equal(found, wanted)


@pytest.mark.parametrize(
    ("generation", "config", "language", "task"),
    [
        ({"language": "german"}, {}, "de", "transcribe"),
        ({"language": "<|de|>", "task": "translate", "forced_decoder_ids": [[1, 258]]}, {}, "de", "translate"),
        # As in the published models, whose config.json says English.
        ({"forced_decoder_ids": [[1, None], [2, 261]]}, {"forced_decoder_ids": [[1, 258]]}, None, "transcribe"),
        ({}, {"forced_decoder_ids": [[1, 259], [2, 260], [3, 263]]}, "de", "translate"),
    ],
)
def test_a_fine_tuned_whisper_keeps_its_language_and_task(generation, config, language, task, tmp_path):
    imported = kt.Transcriber.from_pretrained(write_whisper(tmp_path / "published", generation, config))
    prompt = imported.tokenizer.original_ids(imported._stored.speech["prompt"])
    assert (imported.language, list(prompt)) == (language, [256 + CONTROLS.index(task)])


@pytest.mark.parametrize("generation", [{"language": "xx"}, {"task": "sing"}, {"forced_decoder_ids": [[1, 70]]}])
def test_a_whisper_whose_prompt_is_not_understood_is_refused(generation, tmp_path):
    with pytest.raises(kt.InputError, match=r"Change it"):
        kt.Transcriber.from_pretrained(write_whisper(tmp_path / "published", generation))


def test_adapters_that_are_added_after_a_call_are_used(monkeypatch):
    def graph_that_sums_the_weights(self, options, engine):
        weights = self.model.weights
        return tf.function(lambda: sum(tf.reduce_sum(weight) for weight in weights))

    monkeypatch.setattr(kt.Transcriber, "_traced", graph_that_sums_the_weights)
    transcriber = kt.Transcriber.load(FIXTURE / "model")
    before = transcriber._graph("options")
    assert transcriber._graph("options") is before
    add_adapters(transcriber.model, 2)
    assert transcriber._graph("options")() != before()


@pytest.mark.usefixtures("loaded_once")
def test_a_bad_file_is_one_line_and_the_others_are_still_done(transcriber, cli, tmp_path):
    paths = [tmp_path / f"{name}.wav" for name in ("missing", "good", "empty")]
    paths[1].write_bytes(RECORDINGS[0])
    paths[2].touch()
    status, output, errors = cli("transcribe", "model", *paths)
    assert (status, output) == (1, f"\n{transcriber.transcribe(RECORDINGS[:1])[0]}\n\n")
    assert [line.split()[1] for line in errors.splitlines() if line.startswith("Error")] == list(map(str, paths[::2]))

    subtitles = "transcribe", "model", *paths, "--format", "vtt"
    assert "--out-dir" in cli(*subtitles)[2]
    cli(*subtitles, "--out-dir", tmp_path / "out")
    assert [(path.name, path.read_text("utf-8")[:6]) for path in (tmp_path / "out").iterdir()] == [
        ("good.vtt", "WEBVTT")
    ]
    assert "good.vtt exists" in cli(*subtitles, "--out-dir", tmp_path / "out")[2]


@pytest.mark.usefixtures("loaded_once")
def test_evaluate_reads_paths_relative_to_the_table(cli, tmp_path):
    (tmp_path / "two  spaces.wav").write_bytes(encoded(silence(1)))
    (tmp_path / "clips.csv").write_text("Text;Audio\none two;two  spaces.wav\n")
    output = cli("evaluate", FIXTURE / "model", "--table", tmp_path / "clips.csv", "--json")[1]
    assert json.loads(output) == {"wer": 100, "cer": 100, "exact_match": 0, "count": 1}


def test_mistakes_are_named(transcriber):
    with pytest.raises(kt.InputError, match=r"no language 'fr'\. Give one of: de, en"):
        transcriber.transcribe([WORD], language="fr")
    with pytest.raises(TypeError, match="must be a list"):
        transcriber.transcribe("talk.wav")
    with pytest.raises(kt.InputError, match="Recording 2 holds no samples"):
        transcriber.transcribe([WORD, WORD[:0]])
    with pytest.raises(kt.InputError, match="speech model"):
        kt.Translator.load(FIXTURE / "model")
    with pytest.raises(kt.InputError, match="reads text"):
        kt.Transcriber.load(FIXTURE.parent / "format-5/translator")


def test_the_export_transcribes_good_rows_among_bad_ones_as_python_does(transcriber, tmp_path):
    rows = [b"", RECORDINGS[0], RECORDINGS[0][:500], encoded(silence(1), RATE // 2), RECORDINGS[1], b"RIFF"]
    answer = Server(transcriber.export(tmp_path)).predict(audio=rows)
    assert list(answer["status"]) == ["empty", "ok", "damaged", "ok", "ok", "not_wav"]
    first, second = transcriber.transcribe(RECORDINGS)
    assert first
    assert list(answer["text"]) == ["", first, "", "", second, ""]


def test_the_onnx_engine_writes_the_same(transcriber, tmp_path, monkeypatch):
    pytest.importorskip("onnxruntime")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    expected = transcriber.transcribe(RECORDINGS)
    assert all(expected)
    assert kt.Transcriber.load(FIXTURE / "model", engine="onnx").transcribe(RECORDINGS) == expected
    assert list(tmp_path.rglob("encoder.onnx"))
    with pytest.raises(kt.InputError, match="engines for speech"):
        kt.Transcriber.load(FIXTURE / "model", engine="ctranslate2")
