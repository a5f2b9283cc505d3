"""Recomputing activations changes no result."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import LEAN, SMALL, batch, small_model, two_devices, update_error

import keras_transformer as kt

BATCH = batch([5, 4, 1, 2, 3])
DROPPING = {**LEAN, "dropout": 0.3, "attention_dropout": 0.3}


def assert_recomputing_changes_nothing(make, tolerance=1e-5, traced=True, **options):
    """Over two steps, so that the second starts from the seeds and the state that the first left."""
    results = []
    for recompute in (False, True):
        keras.utils.set_random_seed(0)
        model, options["run_eagerly"] = make(), not (traced and recompute)
        with model.distribute_strategy.scope():
            model.compile(keras.optimizers.SGD(0.1), kt.MaskedCrossentropy(0.1), recompute=recompute, **options)
        before = model.get_weights()
        losses = model.fit(*BATCH, epochs=2, shuffle=False, verbose=0).history["loss"]
        results.append((model.get_weights(), losses))
    (expected, expected_losses), (weights, losses) = results
    assert update_error(before, expected, weights) < tolerance
    assert losses == pytest.approx(expected_losses, rel=tolerance)


def test_the_fast_step_takes_the_same_update():
    assert_recomputing_changes_nothing(lambda: small_model(**{**DROPPING, "norm": "layer"}, positions="bucketed"))


def test_the_plain_step_on_two_devices_takes_the_same_update():
    def make():
        with two_devices().scope():
            return small_model(**DROPPING)

    assert_recomputing_changes_nothing(make, loss_weights=[1.0])


def test_mixed_precision_with_frozen_parts_takes_the_same_update():
    def make():
        model = small_model(dtype="mixed_bfloat16", **DROPPING)
        norm = model.decoder.layers[0].self_residual.norm
        norm.scale.assign(np.linspace(0.5, 1.5, 16))  # which bfloat16 cannot hold
        model.source_embedding.trainable = norm.trainable = False
        return model

    assert_recomputing_changes_nothing(make, traced=False)


class LayerWithStateAndLoss(kt.EncoderLayer):
    def build(self, shape):
        super().build(shape)
        self.calls = self.add_weight((), "ones", trainable=False)
        self.pool = keras.layers.GlobalAveragePooling1D(keepdims=True)  # it finds the mask on its input

    def call(self, x, mask=None, training=None):
        x = x + self.pool(x) / self.calls
        if training:
            self.calls.assign_add(1)
            self.add_loss(keras.ops.mean(x**2))
        return super().call(x, mask=mask, training=training)


def test_a_layer_of_your_own_keeps_its_mask_its_state_and_its_loss():
    config = kt.TransformerConfig.tiny(vocab_size=20, **{**SMALL, **DROPPING, "encoder_layers": 2})
    assert_recomputing_changes_nothing(
        lambda: kt.Transformer(config, encoder_layer=LayerWithStateAndLoss), traced=False
    )


@pytest.mark.parametrize(("recompute", "runs"), [(False, 1), (True, 2)])
def test_a_layer_runs_again_only_in_training_that_asks_for_it(recompute, runs, monkeypatch):
    model, calls = small_model(**LEAN), []
    layer = model.encoder.layers[0].feed_forward
    monkeypatch.setitem(vars(layer), "call", lambda x: calls.append(tf.executing_eagerly()) or x)
    model.compile("sgd", kt.MaskedCrossentropy(), run_eagerly=True, recompute=recompute)
    model.train_on_batch(*batch([2]))
    with tf.GradientTape() as tape:
        logits = model(batch([2])[0], training=True)
    tape.gradient(logits, model.trainable_variables)
    assert sum(calls) == runs + 1


def test_a_saved_model_remembers_it_and_an_earlier_one_goes_without():
    model = small_model(**LEAN)
    model.compile("sgd", kt.MaskedCrossentropy(), recompute=True)
    config = model.get_compile_config()
    model.compile_from_config(config)
    assert model.get_compile_config()["recompute"]
    model.compile_from_config({name: value for name, value in config.items() if name != "recompute"})
    assert not model.get_compile_config().get("recompute")


def test_a_model_with_nothing_to_recompute_is_refused():
    class Bare(kt.ExactTraining, keras.Model):
        def call(self, x):
            return x

    model = Bare()
    model.compile("sgd", "mse", recompute=True, run_eagerly=True)
    with pytest.raises(ValueError, match="an Encoder or a Decoder"):
        model.train_on_batch(np.ones((1, 2)), np.ones((1, 2)))
