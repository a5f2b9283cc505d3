"""The same update and the same logs, however a batch is divided.

Tracing a step for two devices is slow, so a test runs eagerly, or trains a `Toy`, where another traces the same parts.
"""

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import LEAN, batch, needs_current_muon, randomize, small_model, two_devices, update_error
from toy_model import Toy

import keras_transformer as kt
from keras_transformer.training.tensorflow.cpu import fast_step

BATCH = batch([9, 8, 1, 2, 1, 3, 1])  # odd, and the first half has most of the tokens


def dataset(*parts, data=BATCH):
    def batches():
        for first, last in parts:
            yield tf.nest.map_structure(lambda rows: rows[first:last], data)  # noqa: B023

    specs = tf.nest.map_structure(lambda rows: tf.TensorSpec([None] * rows.ndim, rows.dtype), data)
    options = tf.data.Options()
    options.autotune.enabled = False  # or an epoch's end may wait for the tuner
    return tf.data.Dataset.from_generator(batches, output_signature=specs).with_options(options)


def sgd(**options):
    return lambda: keras.optimizers.SGD(0.5, **options)


def train(data, optimizer, *, strategy=None, stock=False, loss=None, dtype=None, epochs=1, prepare=None, **options):
    """`stock` trains the same graph as a plain `keras.Model`."""
    keras.utils.set_random_seed(0)
    with (strategy or tf.distribute.get_strategy()).scope():
        model = (
            Toy(dtype=dtype) if options.pop("toy", False) else small_model(dtype=dtype, **options.pop("sizes", LEAN))
        )
        if prepare:
            prepare(model)
        if stock:
            model, options["run_eagerly"] = keras.Model(model.input, model.output), True
        metrics = options.pop("metrics", lambda: [kt.MaskedAccuracy(), kt.Perplexity()])()
        model.compile(optimizer(), loss or kt.MaskedCrossentropy(0.1), metrics=metrics, **options)
    before = model.get_weights()
    history = model.fit(data, epochs=epochs, verbose=0, shuffle=False).history
    return before, model.get_weights(), history, model


def assert_same(expected, actual, tolerance=1e-4):
    assert update_error(expected[0], expected[1], actual[1]) < tolerance
    assert actual[2].keys() == expected[2].keys()
    for name, values in expected[2].items():
        assert actual[2][name] == pytest.approx(values, rel=tolerance, abs=1e-6)


@pytest.fixture(scope="module")
def reference():
    return train(dataset((0, 7)), sgd(), stock=True, epochs=2)


def test_one_device_equals_stock_keras():
    assert_same(*(train(dataset((0, 7)), sgd(), epochs=2, sizes={}, stock=stock) for stock in (True, False)))


def test_two_devices_equal_one(reference):
    assert_same(reference, train(dataset((0, 7)), sgd(), strategy=two_devices(), epochs=2))


@pytest.mark.parametrize("steps_per_execution", [1, 2])
def test_xla_compiles_each_replicas_pass_and_leaves_their_sum_outside(steps_per_execution):
    compiled = []

    def note_compilation(labels, logits):
        compiled.append(tf.__internal__.get_enclosing_xla_context() is not None)
        return keras.losses.sparse_categorical_crossentropy(labels, logits, from_logits=True)

    options = {"toy": True, "epochs": 2, "metrics": lambda: [kt.Perplexity(), note_compilation]}
    expected = train(dataset((0, 7)), sgd(), stock=True, **options)
    options |= {"strategy": two_devices(), "accumulation_steps": 2, "steps_per_execution": steps_per_execution}
    actual = train(dataset((0, 1), (1, 7)), sgd(), jit_compile=True, **options)
    assert (compiled[0], compiled[-2:]) == (False, [True, True])
    assert update_error(expected[0], expected[1], actual[1]) < 1e-4
    assert actual[2]["perplexity"] == pytest.approx(expected[2]["perplexity"], rel=1e-4)


def test_the_logs_during_an_epoch_are_those_of_all_replicas(reference):
    with two_devices().scope():
        model = small_model(**LEAN)
    model.set_weights(reference[0])
    model.compile(loss=kt.MaskedCrossentropy(0.1), run_eagerly=True)
    logged = []
    callback = keras.callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: logged.append(logs["loss"]))
    model.fit(dataset((0, 7)), callbacks=[callback], verbose=0, shuffle=False)
    assert logged == pytest.approx(reference[2]["loss"][:1], rel=1e-5)


@pytest.mark.parametrize("options", [{"run_eagerly": True}, {"steps_per_execution": 2}], ids=["eager", "two_at_once"])
def test_the_other_ways_to_run_steps_take_the_same_update(reference, options):
    assert_same(reference, train(dataset((0, 2), (2, 7)), sgd(), accumulation_steps=2, epochs=2, **options))


def test_accumulated_batches_equal_one_batch_and_a_crashed_fit_leaves_no_gradients_for_the_next(reference):
    before, *_, model = result = train(dataset((0, 2), (2, 3), (3, 7)), sgd(), accumulation_steps=3, epochs=2)
    assert_same(reference, result)
    assert int(model.optimizer.iterations) == 2

    crash = keras.callbacks.LambdaCallback(on_train_batch_end=lambda *_, **__: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        model.fit(dataset((0, 2)), callbacks=[crash], shuffle=False)
    model.set_weights(before)
    model.fit(dataset((0, 7)), epochs=2, verbose=0, shuffle=False)
    assert update_error(before, reference[1], model.get_weights()) < 1e-4


@pytest.mark.parametrize("toy", [False, True], ids=["fast_step", "plain_step"])
def test_an_epochs_last_batches_are_applied_even_if_a_replica_got_no_rows(toy):
    expected = train(dataset((0, 7)), sgd(), stock=True, epochs=2, toy=toy)
    data = dataset((0, 1), (1, 7))
    assert_same(expected, train(data, sgd(), strategy=two_devices(), accumulation_steps=5, epochs=2, toy=toy))


def test_replicas_accumulation_clipping_ema_and_float16_work_together():
    def optimizer():
        clipped = keras.optimizers.SGD(0.5, global_clipnorm=0.1, use_ema=True, ema_momentum=0.5)
        return keras.optimizers.LossScaleOptimizer(clipped, initial_scale=256.0)

    unscaled = sgd(global_clipnorm=0.1, use_ema=True, ema_momentum=0.5)
    expected = train(dataset((0, 7)), unscaled, stock=True, epochs=2, toy=True)
    parts, options = dataset((0, 3), (3, 7)), {"strategy": two_devices(), "accumulation_steps": 2, "epochs": 2}
    options |= {"toy": True}
    assert_same(expected, train(parts, optimizer, run_eagerly=True, **options))
    half = train(parts, optimizer, dtype="mixed_float16", **options)
    assert update_error(expected[0], expected[1], half[1]) < 0.02  # float16's own rounding


def test_bfloat16_is_close_to_float32(reference):
    result = train(dataset((0, 7)), sgd(), strategy=two_devices(), dtype="mixed_bfloat16", epochs=2, run_eagerly=True)
    assert update_error(reference[0], reference[1], result[1]) < 0.2


def test_an_overflow_on_the_second_replica_skips_the_update_everywhere():
    weights = np.array([1, 1, 1, 1, 1, 1, 1e30], "float32")
    data = dataset((0, 7), data=(*BATCH, weights))
    before, after, _, model = train(data, sgd(), strategy=two_devices(), dtype="mixed_float16", run_eagerly=True)
    assert all(np.array_equal(old, new) for old, new in zip(before, after, strict=True))
    assert model.optimizer.dynamic_scale.numpy() == model.optimizer.initial_scale / 2


@pytest.mark.parametrize("strategy", [tf.distribute.get_strategy, two_devices])
def test_fused_adam_equals_the_plain_update(strategy):
    class PlainAdam(keras.optimizers.Adam):
        pass

    def adam(kind):
        return lambda: kind(kt.WarmupSchedule(16, 10), 0.9, 0.98, 1e-3, weight_decay=0.1)

    expected = train(dataset((0, 7)), adam(PlainAdam), stock=True, epochs=3, toy=True)
    options = {"strategy": strategy(), "toy": True}
    assert_same(expected, train(dataset((0, 7)), adam(keras.optimizers.Adam), epochs=3, **options))


@needs_current_muon
def test_muon_on_two_devices_equals_its_plain_update_on_one():
    class PlainMuon(keras.optimizers.Muon):
        pass

    def muon(kind):
        return lambda: kind(0.01, epsilon=1e-3, weight_decay=0.3, adam_weight_decay=0.2, ns_steps=1)

    expected = train(dataset((0, 7)), muon(PlainMuon), stock=True, epochs=2, toy=True)
    actual = train(dataset((0, 7)), muon(keras.optimizers.Muon), strategy=two_devices(), epochs=2, toy=True)
    assert_same(expected, actual)


@pytest.mark.parametrize("lanes", [1, 2])
def test_a_batch_of_many_slices_takes_the_same_update(reference, monkeypatch, lanes):
    monkeypatch.setattr(fast_step, "choose_lanes", lambda d_model: lanes)
    monkeypatch.setattr(fast_step, "SLICE_TOKENS", 4)  # 7 slices of one row, so the last round has one lane
    assert_same(reference, train(dataset((0, 7)), sgd(), epochs=2))


def freeze_table(model):
    model.target_embedding.trainable = False


@pytest.mark.parametrize(
    "options",
    [
        {"sizes": {"target_vocab_size": 20, "output_bias": True}, "prepare": randomize, "run_eagerly": True},
        {"sizes": {"tie_output": False}, "run_eagerly": True},
        {"prepare": freeze_table, "run_eagerly": True},
    ],
    ids=["two_tables_and_a_bias", "untied", "frozen_table"],
)
def test_the_fast_step_equals_stock_keras(options):
    assert_same(train(dataset((0, 7)), sgd(), stock=True, **options), train(dataset((0, 7)), sgd(), **options))


def test_every_slice_of_every_step_draws_its_own_dropout_masks(monkeypatch):
    model, masks = small_model(dropout=0.5), []

    def note_mask(model, x, training):
        hidden = model.target_embedding(x[1], training=training)
        masks.append((hidden.numpy() != 0).tobytes())
        return hidden

    monkeypatch.setattr(fast_step, "decoder_output", note_mask)
    model.compile("sgd", kt.MaskedCrossentropy(), run_eagerly=True)
    ids = np.full((2, 4), 5, "int32")  # a row for each lane
    model.fit((ids, ids), ids, epochs=3, verbose=0)
    assert len(set(masks)) == len(masks) == 6


def test_adam_steps_rightly_on_an_embedding_that_is_only_looked_up():
    model = small_model(target_vocab_size=20)
    model.compile(
        keras.optimizers.Adam(0.01, epsilon=1e-12), kt.MaskedCrossentropy(), loss_weights=[1.0], run_eagerly=True
    )
    before = model.source_embedding.table.numpy()
    model.train_on_batch((np.full_like(BATCH[0][0], 5), BATCH[0][1]), BATCH[1])
    np.testing.assert_allclose(abs(model.source_embedding.table.numpy() - before)[5], 0.01, rtol=1e-3)


def regularize(model):
    model.encoder.layers[0].feed_forward.expand.kernel.regularizer = keras.regularizers.L2(0.1)


@pytest.mark.parametrize(
    ("options", "data"),
    [
        ({"loss": keras.losses.SparseCategoricalCrossentropy(from_logits=True)}, BATCH),
        ({"loss": keras.losses.SparseCategoricalCrossentropy(from_logits=True, reduction="sum")}, BATCH),
        ({"metrics": lambda: [keras.metrics.SparseTopKCategoricalAccuracy(3)]}, BATCH),
        ({"prepare": regularize}, BATCH),
        ({}, (*BATCH, np.arange(7, dtype="float32"))),
    ],
    ids=["loss", "summed_loss", "metric", "regularizer", "sample_weight"],
)
def test_anything_else_compiled_gives_the_result_of_keras(options, data):
    options = {**options, "run_eagerly": True}  # other tests trace the plain step
    expected = train(dataset((0, 7), data=data), sgd(), stock=True, **options)
    assert_same(expected, train(dataset((0, 7), data=data), sgd(), **options))
    divided = train(dataset((0, 7), data=data), sgd(), strategy=two_devices(), **options)
    assert update_error(expected[0], expected[1], divided[1]) < 1e-4


def test_the_logged_loss_weighs_batches_by_their_tokens(reference):
    model = reference[3]
    ours = small_model(**LEAN)
    ours.set_weights(model.get_weights())
    ours.compile(loss=kt.MaskedCrossentropy(0.1))
    whole = float(kt.MaskedCrossentropy(0.1)(BATCH[1], model(BATCH[0])))
    assert ours.evaluate(dataset((0, 2), (2, 7)), verbose=0) == pytest.approx(whole, rel=1e-5)


def test_replicas_draw_different_dropout_masks():
    class Probe(kt.ExactTraining, keras.Model):
        def __init__(self):
            super().__init__()
            self.dropout, self.weight = keras.layers.Dropout(0.5), self.add_weight((64,), "zeros")

        def call(self, x, training=None):
            return self.dropout(x, training=training) * self.weight

    with two_devices().scope():
        model = Probe()
        model.compile(keras.optimizers.SGD(1.0), lambda labels, outputs: tf.reduce_sum(outputs, axis=1))
    model.fit(np.ones((2, 64), "float32"), np.ones((2, 1), "int32"), verbose=0)
    assert set(model.weight.numpy()) == {0, -1, -2}  # -1: kept by one replica only


def test_batches_of_any_shape_share_one_trace_and_nothing_else_traces_the_layers(monkeypatch):
    traces, calls, step = [], [], kt.Transformer.train_step
    monkeypatch.setattr(kt.Transformer, "train_step", lambda *args: traces.append(1) or step(*args))

    def count_calls(model):
        vars(model.encoder.layers[0].feed_forward)["call"] = lambda x: calls.append(1) or x

    train(dataset((0, 2), (2, 3), (3, 7)), sgd(), epochs=2, prepare=count_calls)
    assert traces == calls == [1]


def test_the_optimizers_own_accumulation_is_refused_with_the_remedy():
    with pytest.raises(ValueError, match=r"compile\(accumulation_steps=4\)"):
        small_model().compile(keras.optimizers.Adam(gradient_accumulation_steps=4), kt.MaskedCrossentropy())
