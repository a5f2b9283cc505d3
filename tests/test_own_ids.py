"""A vocabulary whose start, end and padding are not our tokenizer's."""

import dataclasses

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import LEAN, array, randomize, small_model, update_error

import keras_transformer as kt
from keras_transformer.training.id_conflicts import contradicted_ids

WORDS = np.random.default_rng(0).integers(4, 12, (8, 4)) * (np.arange(4) < np.arange(8)[:, None] % 4 + 1)
FED = np.pad(WORDS, ((0, 0), (1, 0)), constant_values=2)
LABELS = np.pad(WORDS, ((0, 0), (0, 1))) + 3 * (np.arange(5) == (WORDS > 0).sum(axis=1, keepdims=True))


def trained(model, new_ids):
    model.compile(
        keras.optimizers.SGD(0.1), kt.MaskedCrossentropy(0.1), metrics=[kt.MaskedAccuracy()], run_eagerly=True
    )
    history = model.fit((new_ids[WORDS], new_ids[FED]), new_ids[LABELS], shuffle=False, verbose=0).history
    return [history["loss"][0], history["masked_accuracy"][0]]


def test_a_permuted_vocabulary_gives_the_same_loss_update_and_outputs():
    usual = randomize(small_model(12, **LEAN))
    before, logs = usual.get_weights(), trained(usual, np.arange(12))
    ids, scores = map(array, usual.generate(WORDS, max_length=5, return_scores=True))
    for seed in range(3):
        new_ids = np.random.default_rng(seed).permutation(12)
        special = {"pad_id": new_ids[0], "start_id": new_ids[2], "end_id": new_ids[3]}
        model = kt.Transformer(dataclasses.replace(usual.config, **special))
        model.set_weights([before[0][np.argsort(new_ids)], *before[1:]])

        assert trained(model, new_ids) == pytest.approx(logs, abs=1e-5)
        table, *others = model.get_weights()
        assert update_error(before, usual.get_weights(), [table[new_ids], *others]) < 1e-4
        own_ids, own_scores = model.generate(new_ids[WORDS], max_length=5, return_scores=True, jit_compile=seed == 0)
        np.testing.assert_array_equal(array(own_ids), new_ids[ids.astype(int)])
        np.testing.assert_allclose(array(own_scores), scores, atol=1e-4)


@pytest.mark.parametrize(
    ("swapped", "expected"),
    [({}, {}), ({2: 1}, {"start_id": 1}), ({3: 1}, {"end_id": 1}), ({0: 1}, {"pad_id": 1}), ({2: 3, 3: 1}, None)],
)
def test_each_id_that_a_batch_contradicts_is_found(swapped, expected):
    new_ids = np.array([swapped.get(index, index) for index in range(12)])
    found = contradicted_ids(small_model(12).config, new_ids[FED], new_ids[LABELS], has_encoder=True)
    assert found == ({"start_id": 3, "end_id": 1} if expected is None else expected)


def test_random_ids_and_rows_that_were_cut_contradict_nothing():
    config, random = kt.TransformerConfig(vocab_size=12), np.random.default_rng(0).integers(0, 12, (2, 8, 5))
    assert contradicted_ids(config, *random, has_encoder=True) == {}
    assert contradicted_ids(config, FED[:, :3], LABELS[:, :3], has_encoder=True) == {}
    assert contradicted_ids(config, FED, np.where(LABELS == 0, -100, LABELS), has_encoder=True) == {}
    in_order = np.array([[2, 4, 9, 9], [2, 5, 9, 9], [2, 4, 6, 7]])  # a task of one length, with no end
    assert contradicted_ids(config, in_order[:, :-1], in_order[:, 1:], has_encoder=True) == {}


@pytest.mark.parametrize("kind", ["arrays", "dataset", "generator"])
def test_generate_refuses_ids_that_training_contradicted_also_after_a_reload(kind, tmp_path):
    model, batch = small_model(13, **LEAN), ((WORDS, np.where(FED == 2, 12, FED)), LABELS)
    data = {"arrays": batch, "dataset": [tf.data.Dataset.from_tensors(batch)], "generator": [(b for b in [batch])]}
    model.compile("sgd", kt.MaskedCrossentropy(), run_eagerly=True)
    model.fit(*data[kind], verbose=0, shuffle=False)
    model.save(tmp_path / "model.keras")
    for each in (model, keras.saving.load_model(tmp_path / "model.keras")):
        with pytest.raises(kt.InputError, match="start_id is 2, but the targets begin with 12"):
            each.generate(WORDS)
    if kind == "arrays":
        assert model.generate(WORDS, start_id=12, max_length=2, beam_size=1).shape == (8, 2)


def test_a_translator_says_what_it_takes(tokenizer):
    with pytest.raises(TypeError, match=r"takes a kt\.Tokenizer, not a TextVectorization.*own-pipeline"):
        kt.Translator(small_model(), keras.layers.TextVectorization())
    with pytest.raises(kt.InputError, match="end_id is 3"):
        kt.Translator(small_model(tokenizer.vocab_size, end_id=4), tokenizer)
