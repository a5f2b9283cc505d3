"""whisper-tiny against transformers, on sentences that eSpeak NG reads. `make test-oracle` runs these."""

import subprocess

import numpy as np
import pytest
from sounds import RATE, noise, silence

import keras_transformer as kt
from keras_transformer.speech.audio import Recording
from keras_transformer.speech.features import log_mel

pytestmark = pytest.mark.oracle

NAME = "openai/whisper-tiny"
SENTENCES = {
    "morning": "Good morning, and welcome to the museum.",
    "years": "The building is more than two hundred years old.",
    "room": "Please do not take pictures in the first room.",
}


@pytest.fixture(scope="module")
def clips():
    commands = (["espeak-ng", "-v", "en-us", "-s", "140", "--stdout", text] for text in SENTENCES.values())
    return [Recording(subprocess.run(command, capture_output=True, check=True).stdout).read() for command in commands]


@pytest.fixture(scope="module")
def transcriber():
    return kt.Transcriber.from_pretrained(NAME)


def test_features_and_greedy_text_equal_those_of_transformers(transcriber, clips):
    import transformers

    processor = transformers.WhisperProcessor.from_pretrained(NAME)
    full = [*clips, noise(30)]
    features = processor(full, sampling_rate=RATE, return_tensors="pt").input_features
    np.testing.assert_allclose([log_mel(each).numpy().T for each in full], features, atol=1e-3)
    model = transformers.WhisperForConditionalGeneration.from_pretrained(NAME)
    texts = processor.batch_decode(model.generate(features[:-1], language="en"), skip_special_tokens=True)
    assert transcriber.transcribe(clips, language="en") == [text.strip() for text in texts]


def test_a_long_recording_has_each_sentence_once_at_its_time(transcriber, clips):
    parts = [np.pad(clip, (0, 6 * RATE - len(clip))) for clip in clips * 4]
    segments = list(transcriber.segments(np.concatenate(parts)))
    found = [(word, each) for each in segments for word in SENTENCES if word in each.text]
    assert [word for word, _ in found] == [*SENTENCES] * 4
    assert all(each.start - 0.5 < 6 * index < each.end for index, (_, each) in enumerate(found))
    assert {each.language for each in segments} == {"en"}


def test_silence_and_noise_give_no_text(transcriber):
    bursts = np.concatenate([noise(0.3), silence(0.7)] * 10)
    assert transcriber.transcribe([silence(60), noise(10), bursts]) == [""] * 3
