"""A Keras or TensorFlow release that drops one of these names fails here, by that name."""

import keras
import pytest
import tensorflow as tf
from helpers import batch, needs_current_muon, small_model, two_devices
from tensorflow.python.grappler import tf_optimizer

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


def test_a_distributed_data_sets_spec_has_value_specs():
    spec = two_devices().experimental_distribute_dataset(tf.data.Dataset.range(4).batch(4)).element_spec
    assert [type(each) for each in spec._value_specs] == [tf.TensorSpec] * 2


def test_noinline_keeps_a_function_as_a_call_of_its_own():
    def calls_after_optimizing(attributes):
        inner = tf.function(tf.sin, experimental_attributes=attributes)
        outer = tf.function(lambda x: inner(x)).get_concrete_function(tf.TensorSpec([]))
        graph = tf.compat.v1.train.export_meta_graph(graph=outer.graph, graph_def=outer.graph.as_graph_def())
        graph.collection_def["train_op"].node_list.value.append(outer.outputs[0].name)
        config = tf.compat.v1.ConfigProto()
        config.graph_options.rewrite_options.min_graph_nodes = -1  # or so small a graph is left alone
        optimized = tf_optimizer.OptimizeGraph(config, graph)
        return [node.op for node in optimized.node].count("PartitionedCall")

    assert (calls_after_optimizing({}), calls_after_optimizing({"_noinline": True})) == (0, 1)


def test_a_tensor_carries_its_mask_as_keras_mask():
    masked = keras.layers.Masking()(tf.constant([[[1.0], [0.0]]]))
    assert masked._keras_mask.numpy().tolist() == [[True, False]]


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
