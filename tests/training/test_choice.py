"""Which models take the fast step."""

import logging

import keras
import pytest
import tensorflow as tf
from helpers import SMALL, batch, small_model, two_devices

import keras_transformer as kt
from keras_transformer.training import devices, strategies
from keras_transformer.training.tensorflow.cpu import choice


class OwnLayer(kt.EncoderLayer):
    pass


class OwnCall(kt.Transformer):
    def call(self, inputs, training=None, mask=None):
        return 2 * super().call(inputs, training=training)


def regularized():
    model = small_model()
    model.source_embedding.table.regularizer = keras.regularizers.L2()
    return model


CONFIG = kt.TransformerConfig.tiny(vocab_size=20, **SMALL)


@pytest.mark.parametrize(
    ("make", "options", "reason"),
    [
        (small_model, {"metrics": [kt.MaskedAccuracy()], "accumulation_steps": 2}, "float32 on a CPU"),
        (lambda: small_model(dtype="mixed_float16"), {}, "float16"),
        (small_model, {"optimizer": keras.optimizers.SGD(loss_scale_factor=8.0)}, "scales the loss"),
        (small_model, {"optimizer": keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD())}, "scales the loss"),
        (small_model, {"jit_compile": True}, "XLA"),
        (small_model, {"loss": "mse"}, "loss is not MaskedCrossentropy"),
        (small_model, {"metrics": ["accuracy"]}, "whole logits"),
        (small_model, {"loss_weights": [2.0]}, "weighted"),
        (small_model, {"metrics": [kt.Perplexity(pad_id=1)]}, "another pad_id"),
        (regularized, {}, "regularizer"),
        (lambda: kt.Transformer(CONFIG, encoder_layer=OwnLayer), {}, "layers of your own"),
        (lambda: OwnCall(CONFIG), {}, "call is not"),
    ],
)
def test_the_choice_and_its_reason(make, options, reason):
    model = make()
    model.compile(**{"loss": kt.MaskedCrossentropy(), **options})
    chosen = choice.choose_step(model)
    assert (chosen.fast, reason in chosen.reason) == (reason == "float32 on a CPU", True)


def test_the_choice_is_logged_once_and_obeyed(caplog, monkeypatch):
    monkeypatch.setattr(choice, "on_cpu", lambda: False)
    monkeypatch.setattr("keras_transformer.training.tensorflow.steps.fast_step", None)
    model = small_model()
    model.compile("sgd", kt.MaskedCrossentropy(), run_eagerly=True)
    with caplog.at_level(logging.INFO, "keras_transformer"):
        model.fit(*batch([2, 3]), batch_size=1, verbose=0)
    assert caplog.messages == ["Training takes the plain step, as there is an accelerator."]


@pytest.mark.parametrize(("d_model", "threads", "lanes"), [(128, "", 2), (512, "", 1), (512, "8", 1), (512, "4", 2)])
def test_a_wide_model_takes_lanes_only_if_one_op_may_not_use_the_cores(monkeypatch, d_model, threads, lanes):
    monkeypatch.setattr(choice, "usable_cores", lambda: 8)
    monkeypatch.setenv("TF_NUM_INTRAOP_THREADS", threads)
    assert choice.choose_lanes(d_model) == lanes


def test_the_devices_are_named():
    assert str(strategies.devices_of(two_devices())) == "2 x CPU with TensorFlow"


def test_a_gpu_that_tensorflow_cannot_use_is_reported(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(devices, "NVIDIA_DEVICES", tmp_path)
    (tmp_path / "nvidia0").touch()
    strategies.warn_of_unused_gpu()  # the tests hide every GPU on purpose
    assert not caplog.text
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    strategies.warn_of_unused_gpu()
    assert '".[gpu]"' in caplog.text


@pytest.mark.parametrize(("name", "expected"), [("mine", ["connect", "initialize"]), ("local", ["initialize"])])
def test_a_named_tpu_is_connected_to_before_it_is_initialized(monkeypatch, name, expected):
    calls = []
    monkeypatch.setenv("TPU_NAME", name)
    monkeypatch.setattr(tf.distribute.cluster_resolver, "TPUClusterResolver", str)
    monkeypatch.setattr(tf.config, "experimental_connect_to_cluster", lambda _: calls.append("connect"))
    monkeypatch.setattr(tf.tpu.experimental, "initialize_tpu_system", lambda _: calls.append("initialize"))
    monkeypatch.setattr(tf.distribute, "TPUStrategy", str)
    assert (strategies.make_strategy("auto"), calls) == (name, expected)


def test_a_tensorflow_without_tpu_kernels_is_named_with_the_package_that_has_them(monkeypatch):
    def initialize(resolver):
        raise tf.errors.NotFoundError(None, None, "No OpKernel for ConfigureDistributedTPU\nRegistered devices: [CPU]")

    monkeypatch.setattr(tf.distribute.cluster_resolver, "TPUClusterResolver", str)
    monkeypatch.setattr(tf.tpu.experimental, "initialize_tpu_system", initialize)
    monkeypatch.delenv("TPU_NAME", raising=False)
    with pytest.raises(kt.InputError, match=r"No OpKernel for ConfigureDistributedTPU\).*tensorflow-tpu"):
        strategies.make_strategy("tpu")
