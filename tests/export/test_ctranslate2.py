import json

import numpy as np
import pytest
import sentencepiece
from helpers import VARIANTS, randomize, small_model

import keras_transformer as kt
from keras_transformer.export.ctranslate2 import ACTIVATIONS

ctranslate2 = pytest.importorskip("ctranslate2")
EXPRESSIBLE = {
    **{k: v for k, v in VARIANTS.items() if k not in ("relative_grouped_gelu", "own_dims")},
    "gelu": {"activation": "gelu"},
}


def open_export(folder):
    pieces = sentencepiece.SentencePieceProcessor(str(folder / "tokenizer.model"))
    return ctranslate2.Translator(str(folder)), pieces


@pytest.mark.parametrize("options", EXPRESSIBLE.values(), ids=EXPRESSIBLE)
def test_the_engine_scores_plain_pieces_as_we_do(options, tokenizer, pairs, tmp_path):
    translator = kt.Translator(randomize(small_model(tokenizer.vocab_size, decoder_layers=2, **options)), tokenizer)
    engine, pieces = open_export(translator.export(tmp_path / "out", format="ctranslate2"))
    sources, targets = map(list, zip(*pairs[:20], ("e\u0301 10²", "😀"), strict=True))
    results = engine.score_batch(pieces.encode(sources, out_type=str), pieces.encode(targets, out_type=str))
    np.testing.assert_allclose([sum(each.log_probs) for each in results], translator.score(sources, targets), atol=0.01)


def test_the_tag_is_among_the_prefixes(tokenizer, tmp_path):
    translator = kt.Translator(randomize(small_model(tokenizer.vocab_size)), tokenizer)
    translator.tags = "de", "fr"
    engine, pieces = open_export(translator.export(tmp_path, format="ctranslate2", tag="fr"))
    before, six = (
        json.loads((tmp_path / "prefixes.json").read_text())["source_prefix"],
        pieces.encode("six", out_type=str),
    )
    assert pieces.decode(before) == "[fr]"
    (result,) = engine.score_batch([before + six], [six])
    assert [sum(result.log_probs)] == pytest.approx(translator.score(["six"], ["six"], tag="fr"), abs=1e-3)


@pytest.mark.usefixtures("traced")
@pytest.mark.parametrize(("quantization", "least"), [("float32", 40), ("int8", 36)])
def test_the_engine_translates_as_we_do(translator, pairs, tmp_path, quantization, least):
    engine, pieces = open_export(translator.export(tmp_path, format="ctranslate2", quantization=quantization))
    sources = [source for source, _ in pairs[:40]]
    results = engine.translate_batch(pieces.encode(sources, out_type=str), beam_size=1, max_decoding_length=30)
    expected = translator.translate(sources, beam_size=1, max_length=30)
    assert engine.compute_type.startswith(quantization)
    assert sum(pieces.decode(each.hypotheses[0]) == text for each, text in zip(results, expected, strict=True)) >= least


@pytest.mark.parametrize(
    "options", [{"positions": "relative"}, {"value_dim": 3}, {"num_key_value_heads": 1}, {"window": 4}]
)
def test_what_the_engine_cannot_express_is_refused_by_name(options, tokenizer, tmp_path):
    with pytest.raises(kt.InputError, match=f"cannot express {next(iter(options))}="):
        kt.Translator(small_model(tokenizer.vocab_size, **options), tokenizer).export(tmp_path, format="ctranslate2")


def test_an_existing_folder_is_not_overwritten(translator, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(kt.InputError, match="not empty"):
        translator.export(tmp_path, format="ctranslate2")


def test_an_export_that_scores_otherwise_is_not_published(translator, tmp_path, monkeypatch):
    monkeypatch.setitem(ACTIVATIONS, "relu", "GELU")
    with pytest.raises(kt.InputError, match=r"scores a pair .* not published"):
        translator.export(tmp_path / "out", format="ctranslate2")
    assert not list(tmp_path.iterdir())
