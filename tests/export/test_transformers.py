"""Exports that transformers itself loads. `make test-oracle` runs those tests."""

import dataclasses
import json
import sys

import numpy as np
import pytest
from safetensors.numpy import load_file

import keras_transformer as kt
from keras_transformer.data.tokenizer.growth import grown
from keras_transformer.layers.names import named_weights
from keras_transformer.support.special_ids import START

SIZES = {"encoder_layers": 2, "decoder_layers": 1, "d_model": 16, "d_ff": 24, "num_heads": 2}
LIKE_T5 = {"norm_first": True, "norm": "rms", "use_bias": False, "positions": "bucketed"}
PAIRS = [*kt.number_words(3, seed=5), ("A Ödog,  10²!", "Ein ÖHund\nläuft.")]


def random_translator(tokenizer, target_tokenizer=None, **fields):
    sizes = {"vocab_size": tokenizer.vocab_size, "target_vocab_size": target_tokenizer and target_tokenizer.vocab_size}
    model = moved(kt.Transformer(kt.TransformerConfig(**SIZES, **sizes, **fields)))
    return kt.Translator(model, tokenizer, target_tokenizer=target_tokenizer)


def moved(model):
    """As training would, it changes each weight that may be trained."""
    generator = np.random.default_rng(0)
    for weight in model.trainable_weights:
        weight.assign_add(generator.normal(0, 0.1, weight.shape))
    return model


def fine_tuned(parent):
    """With more pieces too."""
    two = parent.model.config.target_vocab_size
    source, target = (
        grown(each, ["Ö"] if two else ["\n", "Ö"]) for each in (parent.tokenizer, parent.target_tokenizer)
    )
    sizes = {"vocab_size": source.vocab_size, "target_vocab_size": two and target.vocab_size}
    model, old = kt.Transformer(dataclasses.replace(parent.model.config, **sizes)), named_weights(parent.model)
    for name, weight in named_weights(model).items():
        weight.assign(
            np.pad(old[name].numpy(), [(0, new - had) for new, had in zip(weight.shape, old[name].shape, strict=True)])
        )
    tuned = kt.Translator(moved(model), source, target_tokenizer=target)
    tuned.origin = parent.origin
    return tuned


def assert_transformers_agrees(ours, folder, kind):
    """On the ids of each pair, on the probability of every next piece, and on the greedy output."""
    import torch
    import transformers

    ours.export(folder, format="transformers", beam_size=1, min_length=3, max_length=6)
    model, report = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder, output_loading_info=True)
    tokenizer, prefix = transformers.AutoTokenizer.from_pretrained(folder), getattr(model.config, "prefix", "")
    assert (model.config.model_type, any(report.values())) == (kind, False)
    sources, targets = zip(*PAIRS, strict=True)
    inputs, labels = kt.make_batch(sources, targets, ours.tokenizer, target_tokenizer=ours.target_tokenizer)
    log_probs = torch.tensor(ours.model(inputs).numpy())
    log_probs[:, :, ours.target_tokenizer.unwritable_ids] = -np.inf
    greedy = ours.translate(sources, beam_size=1, min_length=3, max_length=6)
    for row, (source, target) in enumerate(PAIRS):
        batch, wanted = tokenizer(prefix + source, return_tensors="pt"), labels.numpy()[row]
        given = [model.generation_config.decoder_start_token_id, *tokenizer(text_target=target)["input_ids"]]
        given = given[: given.index(model.config.eos_token_id, 1) + 1]
        with torch.no_grad():
            logits = model(**batch, decoder_input_ids=torch.tensor([given[:-1]])).logits[0]
        logits[:, model.generation_config.suppress_tokens] = -np.inf
        (places,) = wanted.nonzero()
        assert len(given) == places[-1] + 2
        theirs = logits.log_softmax(-1)[places, np.take(given, places + 1)]
        np.testing.assert_allclose(theirs, log_probs[row].log_softmax(-1)[places, wanted[places]], atol=1e-3)
        written = tokenizer.decode(model.generate(**batch)[0, 1:], skip_special_tokens=True)
        assert written.split() == greedy[row].replace("⁇", "").split()


@pytest.mark.oracle
@pytest.mark.parametrize(
    ("kind", "builder", "options"),
    [
        ("t5", "t5", {}),
        ("t5", "t5", {"variant": "flan"}),
        ("mt5", "t5", {"variant": "mt5"}),
        ("marian", "marian", {"tags": [">>deu<<", ">>fra<<"]}),
        ("marian", "marian", {"separate": True}),
        ("m2m_100", "m2m100", {}),
        ("m2m_100", "m2m100", {"nllb": True}),
        ("bart", "bart", {}),
        ("mbart", "mbart", {}),
        ("mbart", "mbart", {"fifty": True}),
    ],
)
def test_a_fine_tuned_import_goes_back_as_its_own_family(kind, builder, options, tmp_path):
    import published

    getattr(published, builder)(tmp_path, **options)
    languages = {"source_language": "en", "target_language": "de"}
    tuned = fine_tuned(kt.Translator.from_pretrained(tmp_path, **languages))
    assert_transformers_agrees(tuned, tmp_path / "out", kind)
    if kind != "m2m_100":  # whose tables are now untied
        again = kt.Translator.from_pretrained(tmp_path / "out", **languages)
        assert again.tokenizer.pieces(again.tokenizer.ids("six Ö")) == tuned.tokenizer.pieces(
            tuned.tokenizer.ids("six Ö")
        )
        assert again.tokenizer.source_prefix == tuned.tokenizer.source_prefix


@pytest.mark.oracle
@pytest.mark.parametrize(
    ("kind", "fields"),
    [
        ("marian", {"tie_output": False, "output_bias": True}),
        ("pegasus", {"norm_first": True}),
        ("t5", {**LIKE_T5, "gated": True, "activation": "gelu_tanh"}),
    ],
)
def test_a_model_trained_here_goes_as_the_family_that_fits(kind, fields, tokenizer, tmp_path):
    assert_transformers_agrees(random_translator(tokenizer, **fields), tmp_path / "out", kind)


@pytest.mark.oracle
def test_a_new_network_keeps_the_tokenizer_class_of_a_published_vocabulary(tmp_path):
    import published

    published.mbart(tmp_path)
    tokenizer = kt.Translator.from_pretrained(tmp_path, source_language="de", target_language="de").tokenizer
    assert_transformers_agrees(random_translator(tokenizer, norm_first=True), tmp_path / "out", "pegasus")


@pytest.mark.parametrize(
    ("fields", "misfit"),
    [
        ({"positions": "rotary"}, "positions='rotary'"),
        ({"num_key_value_heads": 1}, "num_key_value_heads=1"),
        ({"window": 4}, "window=4"),
        ({**LIKE_T5, "output_bias": True}, "t5, cannot express an output bias that was trained"),
    ],
)
def test_what_fits_no_family_is_named_and_nothing_is_written(fields, misfit, tokenizer, tmp_path):
    with pytest.raises(kt.InputError, match=misfit):
        random_translator(tokenizer, **fields).export(tmp_path / "out", format="transformers")
    assert not list(tmp_path.iterdir())


def test_the_export_needs_no_torch_and_imports_as_the_same_model(tokenizer, tmp_path, monkeypatch):
    for name in ("torch", "transformers"):
        monkeypatch.setitem(sys.modules, name, None)
    ours = random_translator(tokenizer)
    folder = ours.export(tmp_path / "out", format="transformers", beam_size=3)
    assert json.loads((folder / "config.json").read_text())["decoder_start_token_id"] == START
    assert load_file(folder / "model.safetensors")["model.shared.weight"].shape == (tokenizer.vocab_size, 16)
    again = kt.Translator.from_pretrained(folder)
    inputs, _ = kt.make_batch(*zip(*PAIRS, strict=True), tokenizer)
    np.testing.assert_allclose(again.model(inputs), ours.model(inputs), atol=1e-4)
    assert again.options.beam_size == 3
