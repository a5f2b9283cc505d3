"""Training on other inputs than token ids, and training only a part of a model."""

from functools import partial

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import LEAN, SMALL, array, batch, small_model, two_devices, update_error

import keras_transformer as kt
from keras_transformer.layers.names import named_weights
from keras_transformer.training.adapters import set_trainable
from keras_transformer.training.checkpoints import Checkpoints
from keras_transformer.training.tensorflow.cpu.choice import choose_step

(SOURCE, TARGET), LABELS = batch([6, 3, 5, 1, 2, 4, 6])
IMAGES = np.random.default_rng(0).normal(size=(7, 4, 4, 1)).astype("float32")


def captioner(*more, dropout=0.0, **options):
    patches = [keras.Input((4, 4, 1)), keras.layers.Conv2D(16, 2, 2), *more, keras.layers.Reshape((4, 16))]
    config = kt.TransformerConfig.tiny(vocab_size=20, **{**SMALL, **LEAN, "dropout": dropout})
    model = kt.Transformer(config, front_end=keras.Sequential(patches))
    model.compile(keras.optimizers.SGD(0.1), kt.MaskedCrossentropy(), **options)
    return model


def test_accumulated_batches_of_images_take_the_update_of_one_batch():
    model = captioner(accumulation_steps=3)
    before = model.get_weights()
    with tf.GradientTape() as tape:
        loss = kt.MaskedCrossentropy()(LABELS, model((IMAGES, TARGET)))
    gradients = map(tf.convert_to_tensor, tape.gradient(loss, model.weights))
    expected = [weight - 0.1 * array(gradient) for weight, gradient in zip(before, gradients, strict=True)]
    model.fit((IMAGES, TARGET), LABELS, batch_size=3, verbose=0)
    assert choose_step(model).fast
    assert update_error(before, expected, model.get_weights()) < 1e-4


def test_a_front_end_that_keeps_state_takes_the_plain_step():
    assert "front end" in choose_step(captioner(keras.layers.BatchNormalization())).reason


@pytest.mark.parametrize("as_dataset", [False, True])
def test_a_run_on_arrays_or_a_plain_data_set_resumes_exactly(as_dataset, tmp_path):
    data = {"x": (IMAGES, TARGET), "y": LABELS, "batch_size": 2}
    if as_dataset:
        data = {"x": tf.data.Dataset.from_tensor_slices(((IMAGES, TARGET), LABELS)).batch(2), "shuffle": False}
    with (tf.distribute.get_strategy() if as_dataset else two_devices()).scope():
        model = captioner(keras.layers.BatchNormalization(), dropout=0.2)
    fit = partial(model.fit, **data, epochs=3, verbose=0, checkpoint_dir=Checkpoints(tmp_path, 6), checkpoint_every=2)
    fit()
    expected = model.get_weights()
    for path in sorted(tmp_path.glob("step-*"))[3:]:  # as if it had been killed in the middle of the second epoch
        path.unlink()
    assert fit().epoch == [1, 2]
    for ours, theirs in zip(model.get_weights(), expected, strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_one_call_leaves_only_the_decoders_adapters_to_plain_fit():
    model = small_model(**LEAN)
    logits = array(model((SOURCE, TARGET)))
    set_trainable(model, lora_rank=2, freeze=["encoder"])
    np.testing.assert_allclose(array(model((SOURCE, TARGET))), logits, atol=1e-5)
    before = {name: array(weight) for name, weight in named_weights(model).items()}
    model.compile(keras.optimizers.SGD(0.5), kt.MaskedCrossentropy(), run_eagerly=True)
    model.fit((SOURCE, TARGET), LABELS, epochs=2, verbose=0)
    moved = {name for name, weight in named_weights(model).items() if not np.array_equal(array(weight), before[name])}
    assert moved == {name for name in before if name.startswith("decoder/") and "lora" in name}
    with pytest.raises(kt.InputError, match="Compile it with a new one"):
        set_trainable(model, freeze="decoder")
    with pytest.raises(kt.InputError, match="Did you mean 'encoder'"):
        set_trainable(model, freeze="encoders")
