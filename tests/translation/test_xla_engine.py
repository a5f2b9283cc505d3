"""The compiled search as a translator's engine. On another back end, it must give what TensorFlow stored."""

import json
from pathlib import Path

import keras
import pytest
from helpers import randomize, small_model

import keras_transformer as kt

FIXTURES = Path(__file__).parents[1] / "fixtures"
ON_TENSORFLOW = keras.backend.backend() == "tensorflow"


@pytest.mark.skipif(not ON_TENSORFLOW, reason="it compares with the engine tensorflow")
@pytest.mark.parametrize(
    "options", [{"sample": True, "n_best": 2, "prefixes": ["zwei", "", "", "elf"]}, {"glossary": {"hundred": "elf"}}]
)
def test_it_finds_what_tensorflow_does(translator, saved, options, traced):
    texts = ["two hundred six", "forty-one", "", "nine thousand three hundred twelve"]
    found = kt.Translator.load(saved, engine="xla").candidates(texts, **options)
    for ours, expected in zip(found, translator.candidates(texts, **options), strict=True):
        assert [(each.text, each.flags) for each in ours] == [(each.text, each.flags) for each in expected]
        assert [each.score for each in ours] == pytest.approx([each.score for each in expected], abs=1e-3)


def test_a_stored_translator_searches_scores_and_aligns_on_this_back_end():
    expected = json.loads((FIXTURES / "format-6/expected.json").read_text())
    translator = kt.Translator.load(FIXTURES / "format-6/translator", engine="xla")
    ((best, *_),) = translator.candidates([expected["source"]], alignment=True)
    assert (list(best.pieces), best.score) == (expected["pieces"], pytest.approx(expected["score"], abs=1e-3))
    assert [list(link) for link in best.alignment] == expected["alignment"]
    assert translator.score(*expected["pair"]) == pytest.approx(expected["pair_score"], abs=1e-3)
    assert translator.attention("six", "sechs").cross.sum(axis=-1) == pytest.approx(1, abs=1e-4)


@pytest.mark.skipif(ON_TENSORFLOW, reason="all of these work there")
def test_what_needs_tensorflow_says_so(tokenizer, tmp_path):
    translator = kt.Translator(randomize(small_model(tokenizer.vocab_size)), tokenizer)
    assert translator.engine == "xla"
    with pytest.raises(kt.InputError, match="KERAS_BACKEND=tensorflow"):
        translator.export(tmp_path)
    with pytest.raises(kt.InputError, match="KERAS_BACKEND=tensorflow"):
        kt.Translator.load(tmp_path, engine="onnx")
