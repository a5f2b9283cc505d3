"""A Keras or TensorFlow release that drops one of these names fails here, by that name."""

import keras
import pytest
import tensorflow as tf
from helpers import batch, needs_current_muon, small_model

import keras_transformer as kt
from keras_transformer.experiment import presets
from keras_transformer.experiment.settings import Settings
from keras_transformer.training.keras_private import has_current_muon


@pytest.mark.parametrize(
    "name",
    [
        "_maybe_symbolic_build",
        "_symbolic_build",
        "_loss_tracker",
        "_flatten_layers",
        "_compile_loss",
        "_compile_metrics",
    ],
)
def test_a_compiled_model_has(name):
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    assert hasattr(model, name)


@pytest.mark.parametrize(
    "name",
    [
        "_all_reduce_sum_gradients",
        "_model_variables_moving_average",
        "_get_variable_index",
        "_momentums",
        "_velocities",
    ],
)
def test_a_built_adam_has(name):
    adam = keras.optimizers.Adam(use_ema=True)
    adam.build([keras.Variable([0.0])])
    assert hasattr(adam, name)


@needs_current_muon
def test_muon_has_adamw_update_step():
    assert hasattr(keras.optimizers.Muon, "_adamw_update_step")


def test_without_the_current_muon_a_run_takes_adam_aloud(monkeypatch, caplog):
    assert has_current_muon() == (tuple(map(int, keras.__version__.split(".")[:2])) >= (3, 13))
    monkeypatch.setattr(presets, "has_current_muon", lambda: False)
    assert (presets.with_preset(Settings()).optimizer, "takes Adam" in caplog.text) == ("adam", True)
    with pytest.raises(kt.InputError, match="Upgrade Keras"):
        presets.with_preset(Settings(optimizer="muon"))


def test_a_data_set_has_inputs_and_classes_named_after_its_steps():
    (inner,) = (outer := tf.data.Dataset.range(1).map(abs).prefetch(1))._inputs()
    assert (type(outer).__name__, type(inner).__name__) == ("_PrefetchDataset", "_MapDataset")


def test_a_dropout_seed_is_called_seed_generator_state():
    assert [variable.name for variable in keras.layers.Dropout(0.1).variables] == ["seed_generator_state"]


def test_early_stopping_reads_a_metrics_direction():
    model = small_model()
    model.compile(loss=kt.MaskedCrossentropy(), metrics=[kt.Perplexity()], run_eagerly=True)
    model.test_on_batch(*batch([2]))
    stopping = keras.callbacks.EarlyStopping("perplexity")
    stopping.set_model(model)
    stopping.on_train_begin()
    model.stop_training = False
    for epoch, value in enumerate([3.0, 2.0]):
        stopping.on_epoch_end(epoch, {"perplexity": value})
    assert stopping.best == 2.0
