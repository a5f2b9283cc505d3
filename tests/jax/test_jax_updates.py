"""Any number of devices takes the update that one device takes on the whole batch."""

from contextlib import nullcontext

import jax
import keras
import numpy as np
import pytest
from helpers import LEAN, SMALL, batch, update_error

import keras_transformer as kt
from keras_transformer.training.adapters import train_only_rows_from
from keras_transformer.training.keras_private import build_for_batches

LENGTHS = [9, 9, 8, 7, 2, 1, 1, 1]  # so that the devices, and the halves, have very different numbers of tokens
RATE, CLIP = 0.5, 0.5


def config_of(**changes):
    return kt.TransformerConfig.tiny(**{"vocab_size": 20, **SMALL, **LEAN, **changes})


def new_model(distribution=None, kind=kt.Transformer, dtype=None, decoder_layer=None, **changes):
    keras.utils.set_random_seed(0)
    layers = {"decoder_layer": decoder_layer} if decoder_layer else {}
    with distribution.scope() if distribution else nullcontext():
        return kind(config_of(**changes), dtype=dtype, **layers)


def sharded(**changes):
    return keras.distribution.ModelParallel(layout_map=kt.make_layout_map(config_of(**changes), shards=2))


def fit(model, data, batch_size, **options):
    """Compiled and trained outside the scope, as the manual shows."""
    optimizer = keras.optimizers.SGD(RATE, global_clipnorm=CLIP)
    if model.compute_dtype == "float16":  # Keras's first scale overflows, and the update is then skipped
        optimizer = keras.optimizers.LossScaleOptimizer(optimizer, initial_scale=256)
    model.compile(optimizer, kt.MaskedCrossentropy(0.1), metrics=[kt.MaskedAccuracy("accuracy")], **options)
    return model.fit(*data, batch_size=batch_size, shuffle=False, verbose=0).history


@pytest.fixture(scope="module")
def by_hand():
    """The weights before and after one update on `LENGTHS`, and its loss, with none of the library's training."""
    model, (inputs, labels) = new_model(), batch(LENGTHS)

    def loss_of(weights):
        logits, _ = model.stateless_call(weights, model.non_trainable_variables, inputs)
        log_probs = jax.nn.log_softmax(logits)
        losses = -0.9 * (log_probs * jax.nn.one_hot(labels, 20)).sum(-1) - 0.1 * log_probs.mean(-1)
        return (losses * (labels != 0)).sum() / (labels != 0).sum()

    before = model.get_weights()
    loss, gradients = jax.jit(jax.value_and_grad(loss_of))(before)
    norm = np.sqrt(sum(np.sum(np.square(gradient)) for gradient in gradients))
    assert norm > CLIP
    after = [weight - RATE * CLIP / norm * np.asarray(each) for weight, each in zip(before, gradients, strict=True)]
    return before, after, float(loss)


@pytest.mark.parametrize(
    ("devices", "batch_size", "accumulation_steps"),
    [
        ("one", 8, 1),
        ("four", 8, 1),
        ("four", 3, 4),  # no batch divides between the devices, and the epoch ends before the fourth
        ("sharded", 8, 1),
        ("sharded", 4, 2),
    ],
)
def test_each_real_token_counts_once(by_hand, devices, batch_size, accumulation_steps, caplog):
    before, expected, loss = by_hand
    model = new_model({"one": None, "four": kt.make_strategy("auto"), "sharded": sharded()}[devices])
    model.set_weights(before)
    history = fit(model, batch(LENGTHS), batch_size, accumulation_steps=accumulation_steps)
    assert update_error(before, expected, model.get_weights()) < 1e-5
    assert history["loss"] == pytest.approx([loss], rel=1e-5)
    assert int(model.optimizer.iterations) == 1
    assert len(model.weights[0].value.sharding.device_set) == (1 if devices == "one" else 4)
    assert keras.distribution.distribution() is None
    assert ("cannot divide" in caplog.text) == (batch_size == 3)


def test_evaluation_counts_each_token_once_in_batches_that_the_devices_do_not_divide(by_hand):
    before, _, loss = by_hand
    model = new_model(kt.make_strategy("auto"))
    model.set_weights(before)
    model.compile(None, kt.MaskedCrossentropy(0.1))
    assert model.evaluate(*batch(LENGTHS), batch_size=5, verbose=0) == pytest.approx(loss, rel=1e-5)


@pytest.mark.parametrize(("vocab_size", "table_shard"), [(20, (10, 16)), (21, (21, 8))])
def test_the_layout_map_halves_every_matrix_and_its_optimizer_state(vocab_size, table_shard):
    changes = {"vocab_size": vocab_size, "gated": True, "tie_output": False, "use_bias": True}
    model = new_model(sharded(**changes), **changes)
    optimizer = keras.optimizers.Adam()
    optimizer.build(model.trainable_variables)
    matrices = [variable.value for variable in [*model.weights, *optimizer.variables] if len(variable.shape) == 2]
    assert {2 * matrix.addressable_shards[0].data.size / matrix.size for matrix in matrices} == {1}
    assert model.target_embedding.table.value.addressable_shards[0].data.shape == table_shard
    with pytest.raises(kt.InputError, match="must divide num_heads"):
        kt.make_layout_map(config_of(), shards=4)


def step_and_arguments(model, rows=8, **options):
    model.compile(keras.optimizers.Adam(), kt.MaskedCrossentropy(0.1), **options)
    data = batch([9] * rows)
    build_for_batches(model, data)
    groups = model.trainable_variables, model.non_trainable_variables, model.optimizer.variables
    state = jax.tree.map(lambda variable: jax.ShapeDtypeStruct(variable.shape, variable.dtype), groups)
    metrics = [jax.ShapeDtypeStruct(variable.shape, variable.dtype) for variable in model.metrics_variables]
    return jax.jit(model.train_step), ((*state, metrics), data)


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_the_training_step_lowers_for_accelerators(platform):
    model = new_model(kt.make_strategy("auto"), dtype="mixed_bfloat16", dropout=0.1)
    step, arguments = step_and_arguments(model, recompute=True)
    exported = jax.export.export(step, platforms=[platform])(*arguments)
    assert (exported.platforms, exported.nr_devices) == ((platform,), 4)
    assert "bf16" in exported.mlir_module()


def test_each_device_works_on_its_own_rows():
    def operations(distribution):
        step, arguments = step_and_arguments(new_model(distribution), rows=64)
        return step.lower(*arguments).compile().cost_analysis()["flops"]

    assert operations(kt.make_strategy("auto")) < 0.3 * operations(None)


class PenalizedLayer(kt.DecoderLayer):
    def call(self, x, memory, **options):
        x = super().call(x, memory, **options)
        self.add_loss(0.1 * keras.ops.mean(x**2))
        return x


def test_recomputing_gives_the_same_update_and_dropout_masks_on_any_devices():
    changes = {"dropout": 0.3, "encoder_layers": 2, "decoder_layer": PenalizedLayer}
    plain, recomputing = new_model(**changes), new_model(kt.make_strategy("auto"), **changes)
    before = plain.get_weights()
    recomputing.set_weights(before)
    for seed, same in zip(recomputing.non_trainable_variables, plain.non_trainable_variables, strict=True):
        seed.assign(same.numpy())
    expected, found = fit(plain, batch(LENGTHS), 4), fit(recomputing, batch(LENGTHS), 4, recompute=True)
    assert update_error(before, plain.get_weights(), recomputing.get_weights()) < 1e-5
    assert found["loss"] == pytest.approx(expected["loss"], rel=1e-5)


def test_recomputing_runs_the_layers_again_for_their_gradients():
    def products(recompute):
        step, arguments = step_and_arguments(new_model(), recompute=recompute)
        return step.lower(*arguments).as_text().count("dot_general")

    assert 1.2 < products(True) / products(False) < 4 / 3


def test_float16_scales_the_loss_and_frozen_rows_stay(by_hand):
    before, expected, _ = by_hand
    model = new_model(kt.make_strategy("auto"), dtype="mixed_float16")
    model.set_weights(before)
    train_only_rows_from(model.target_embedding.table, 10)
    fit(model, batch(LENGTHS), 4, accumulation_steps=2)
    table, *others = model.get_weights()
    np.testing.assert_array_equal(table[:10], before[0][:10])
    assert (table[10:] != before[0][10:]).any(axis=1).all()
    start = np.concatenate([weight.ravel() for weight in before[1:]])
    found = np.concatenate([weight.ravel() for weight in others]) - start
    wanted = np.concatenate([weight.ravel() for weight in expected[1:]]) - start
    assert found @ wanted / np.linalg.norm(found) / np.linalg.norm(wanted) > 0.999  # clipping sees fewer rows


def test_strategies_take_the_devices_that_they_name_or_say_why_not(monkeypatch):
    assert [kt.make_strategy(name).device_mesh.shape for name in ("auto", "single")] == [(4,), (1,)]
    with pytest.raises(kt.InputError, match=r"jax\[tpu\]"):
        kt.make_strategy("tpu")
    monkeypatch.setenv("TF_CONFIG", '{"cluster": {"worker": ["a:1", "b:1"]}}')
    with pytest.raises(kt.InputError, match="KERAS_BACKEND=tensorflow"):
        kt.make_strategy("auto")


def test_a_saved_model_leaves_compiling_to_the_back_end_that_opens_it():
    model = new_model()
    model.compile("adam", kt.MaskedCrossentropy())
    assert (model.jit_compile, model.get_compile_config()["jit_compile"]) == (True, "auto")
