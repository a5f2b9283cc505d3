"""Blocks against the whole square, on whichever back end KERAS_BACKEND names."""

import keras
import numpy as np
import pytest
from helpers import array, padded, randomize

from keras_transformer import layers
from keras_transformer.layers import long_attention

on_tensorflow = pytest.mark.skipif(keras.backend.backend() != "tensorflow", reason="only its graphs have open lengths")
GENERATOR = np.random.default_rng(0)
IDS, MEMORY = padded([22, 9, 0]), padded([5, 13, 13], seed=1)
PACKED = GENERATOR.random((3, 22, 22)) < 0.7
CASES = {
    "paper": {},
    "relative_window": {"positions": "relative", "window": 2, "value_dim": 3},
    "rotary_grouped": {"positions": "rotary", "num_key_value_heads": 1, "window": 30},
}


def blocks_from(monkeypatch, length):
    monkeypatch.setattr(long_attention, "BLOCK", 4)
    monkeypatch.setattr(long_attention, "_blocks_are_faster", lambda queries, keys, window: queries > length)


def wired(dtype=None, packed=False, **options):
    inputs = [keras.Input((None,), dtype="int32") for _ in range(2)]
    x, memory = map(layers.PositionalEmbedding(20, 8, dropout=0.0, dtype=dtype), inputs)
    memory = layers.EncoderLayer(8, 2, 12, dropout=0.0, dtype=dtype, **options)(memory)
    inputs += [keras.Input((None, None), dtype="bool")] if packed else []
    decoder = layers.DecoderLayer(8, 2, 12, dropout=0.0, dtype=dtype, **options)
    return randomize(keras.Model(inputs, decoder(x, memory, attention_mask=inputs[2] if packed else None)))


def outputs_and_gradients(model, inputs):
    """By one step of plain gradient descent, which every back end can take."""
    before = model.get_weights()
    model.compile(keras.optimizers.SGD(1.0), "mse", run_eagerly=keras.backend.backend() != "jax")
    model.train_on_batch(inputs, np.sin(np.arange(3 * 22 * 8)).reshape(3, 22, 8))
    steps = [old - new for old, new in zip(before, model.get_weights(), strict=True)]
    model.set_weights(before)
    return np.concatenate([each.ravel() for each in (np.float32(model.predict_on_batch(inputs)), *steps)])


@pytest.mark.parametrize("case", CASES)
def test_blocks_give_the_outputs_and_gradients_of_the_whole_square(case, monkeypatch):
    packed = case == "rotary_grouped"
    model, inputs = wired(packed=packed, **CASES[case]), [IDS, MEMORY, PACKED][: 2 + packed]
    blocks_from(monkeypatch, 100)
    expected = outputs_and_gradients(model, inputs)
    blocks_from(monkeypatch, 0)
    monkeypatch.setattr(layers.MultiHeadAttention, "attend", None)
    np.testing.assert_allclose(outputs_and_gradients(model, inputs), expected, atol=2e-5)


def test_blocks_work_in_mixed_precision(monkeypatch):
    model = wired("mixed_bfloat16", **CASES["relative_window"])
    expected = outputs_and_gradients(model, [IDS, MEMORY])
    blocks_from(monkeypatch, 0)
    np.testing.assert_allclose(outputs_and_gradients(model, [IDS, MEMORY]), expected, atol=0.06)


def test_the_gradient_drops_the_weights_that_the_output_dropped(monkeypatch):
    """The output is linear in the value's bias, so a step along its gradient has a known effect."""
    blocks_from(monkeypatch, 0)
    x, layer = keras.Input((22, 8)), layers.MultiHeadAttention(2, 4, dropout=0.5)
    model, data = randomize(keras.Model(x, layer(x, x))), GENERATOR.normal(size=(3, 22, 8)).astype("float32")
    for weight in model.weights:
        weight.trainable = weight is layer.to_value.bias
    model.compile(keras.optimizers.SGD(1.0), lambda _, y: keras.ops.mean(y))
    state, bias = layer.dropout.seed_generator.state, array(layer.to_value.bias)
    seed = state.numpy()
    before = model.train_on_batch(data, data)
    state.assign(seed)
    after = array(model(data, training=True)).mean()
    assert before - after == pytest.approx(((array(layer.to_value.bias) - bias) ** 2).sum(), rel=1e-3)
    same = array(model(np.ones((1, 22, 8)), training=True))[0]
    assert not np.allclose(same[:4], same[4:8])


@on_tensorflow
@pytest.mark.parametrize("jit_compile", [False, True])
def test_one_graph_of_variable_length_takes_either_way(jit_compile, monkeypatch):
    import tensorflow as tf

    layer = layers.EncoderLayer(8, 2, 12, dropout=0.0, positions="relative", window=3, use_bias=False, norm="rms")
    layer.build((None, None, 8))

    def gradients(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.sin(layer(x, mask=x[:, :, 0] < 1, training=True)))
        return tf.concat([tf.reshape(each, [-1]) for each in tape.gradient(loss, layer.trainable_variables)], 0)

    inputs = [tf.constant(GENERATOR.normal(size=(2, length, 8)), tf.float32) for length in (6, 22)]
    expected = list(map(gradients, inputs))
    blocks_from(monkeypatch, 10)
    traced = tf.function(gradients, input_signature=[tf.TensorSpec([None, None, 8])], jit_compile=jit_compile)
    for x, wanted in zip(inputs, expected, strict=True):
        np.testing.assert_allclose(traced(x), wanted, atol=1e-4)


def test_a_window_is_a_band_of_the_mask():
    x, band = GENERATOR.normal(size=(2, 9, 8)).astype("float32"), abs(np.arange(9) - np.arange(9)[:, None]) <= 2
    windowed, masked = layers.Encoder(2, 8, 2, 12, window=2), layers.Encoder(2, 8, 2, 12)
    windowed(x), masked(x)
    masked.set_weights(windowed.get_weights())
    np.testing.assert_allclose(array(windowed(x)), array(masked(x, attention_mask=band[None])), atol=1e-6)


@pytest.mark.parametrize("positions", ["rotary", "relative"])
def test_a_windows_cache_stays_short_and_gives_the_full_pass(positions, monkeypatch):
    decoder, x = layers.Decoder(2, 8, 2, 12, window=3, positions=positions), keras.random.normal((2, 22, 8), seed=1)
    full, cache, outputs = array(decoder(x)), decoder.empty_cache(2), []
    blocks_from(monkeypatch, 6)
    for first, last in ((0, 2), (2, 7), (7, 8), (8, 21), (21, 22)):
        output, cache = decoder.step(x[:, first:last], cache)
        outputs.append(array(output))
    np.testing.assert_allclose(np.concatenate(outputs, axis=1), full, atol=1e-5)
    assert cache[0].keys.shape[2] == 4


def test_packed_pairs_do_not_see_each_other():
    decoder = layers.Decoder(2, 8, 2, 12, positions="rotary")
    x, memory = (GENERATOR.normal(size=(1, length, 8)).astype("float32") for length in (5, 4))
    own, sources = np.array([[0, 0, 1, 1, 1]])[:, :, None], np.array([[0, 1, 1, 1]])
    packed = decoder(x, memory, attention_mask=own == own[:, :, 0], cross_attention_mask=own == sources)
    np.testing.assert_allclose(array(packed)[:, 2:], array(decoder(x[:, 2:], memory[:, 1:])), atol=1e-5)
