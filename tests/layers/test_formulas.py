"""Each layer against a NumPy rendering of its formula."""

import math

import keras
import numpy as np
import pytest
from helpers import array, padded, randomize

from keras_transformer import layers
from keras_transformer.layers.dropout import Dropout
from keras_transformer.layers.norm import LayerNorm, RMSNorm
from keras_transformer.layers.positions import sinusoids

X, MEMORY = (np.random.default_rng(n).normal(size=(2, n, 8)).astype("float32") for n in (20, 4))


def built(layer, *inputs):
    layer(*inputs)
    return randomize(layer)


def dense(projection, x):
    return x @ array(projection.kernel) + array(projection.bias)


def attention_by_heads(layer, query, value, turn=lambda x: x, bias=lambda head, i, j: 0):
    """One sentence, one head and one query at a time."""
    q, k, v = dense(layer.to_query, query), dense(layer.to_key, value), dense(layer.to_value, value)
    heads = []
    for head in range(layer.num_heads):
        shared, d_k, d_v = head * layer.num_key_value_heads // layer.num_heads, layer.key_dim, layer.value_dim
        queries, keys = turn(q[:, head * d_k :][:, :d_k]), turn(k[:, shared * d_k :][:, :d_k])
        scores = [
            [a @ b / math.sqrt(d_k) + bias(head, i, j) for j, b in enumerate(keys)] for i, a in enumerate(queries)
        ]
        heads.append(np.exp(scores) / np.exp(scores).sum(1, keepdims=True) @ v[:, shared * d_v :][:, :d_v])
    return dense(layer.to_output, np.concatenate(heads, axis=1))


@pytest.mark.parametrize("options", [{}, {"value_dim": 5}, {"num_key_value_heads": 2}])
def test_attention_equals_the_equation(options):
    layer = built(layers.MultiHeadAttention(4, 3, **options), X, MEMORY)
    np.testing.assert_allclose(array(layer(X, MEMORY))[0], attention_by_heads(layer, X[0], MEMORY[0]), atol=1e-5)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"use_causal_mask": True},
        {"value_mask": np.array([[1, 1, 0, 0], [1, 1, 1, 1]], bool)},
        {"attention_mask": np.tril(np.ones((2, 20, 4), bool)), "key": MEMORY[:, ::-1].copy()},
    ],
)
def test_attention_equals_the_keras_layer(options):
    options = {name: keras.ops.convert_to_tensor(v) if isinstance(v, np.ndarray) else v for name, v in options.items()}
    ours, theirs = (
        built(layers.MultiHeadAttention(2, 3, value_dim=5), X, MEMORY),
        keras.layers.MultiHeadAttention(2, 3, 5),
    )
    theirs.build(X.shape, MEMORY.shape)
    theirs.set_weights([w.reshape(slot.shape) for w, slot in zip(ours.get_weights(), theirs.weights, strict=True)])
    results = (layer(X, MEMORY, return_attention_scores=True, **options) for layer in (ours, theirs))
    for actual, expected in zip(*results, strict=True):
        np.testing.assert_allclose(array(actual), array(expected), atol=1e-5)


def test_rotary_attention_equals_rotation_in_the_complex_plane():
    def turn(x):
        angles = np.arange(len(x))[:, None] * 10000.0 ** -(np.arange(3) / 3)
        turned = (x[:, :3] + 1j * x[:, 3:]) * np.exp(1j * angles)
        return np.concatenate([turned.real, turned.imag], axis=1)

    layer = built(layers.MultiHeadAttention(2, 6, positions=layers.RotaryPositions()), X, X)
    np.testing.assert_allclose(array(layer(X, X))[0], attention_by_heads(layer, X[0], X[0], turn), atol=1e-4)


def test_relative_attention_adds_a_number_for_each_clipped_distance():
    layer = built(layers.MultiHeadAttention(2, 4, positions=layers.RelativePositions(3)), X, X)
    table = array(layer.positions.table)
    expected = attention_by_heads(layer, X[0], X[0], bias=lambda head, i, j: table[head, 3 + max(-3, min(3, j - i))])
    np.testing.assert_allclose(array(layer(X, X))[0], expected, atol=1e-5)


def test_a_query_that_sees_no_key_gets_zeros():
    mask = keras.ops.convert_to_tensor(np.zeros((2, 20, 4), bool))
    output, weights = layers.attention(*map(keras.ops.convert_to_tensor, (X, MEMORY, MEMORY)), mask=mask)
    assert not array(output).any()
    assert not array(weights).any()


@pytest.mark.parametrize("width", [8, 5])
def test_sinusoids_interleave_sine_and_cosine_from_position_zero(width):
    expected = [
        [(math.cos if i % 2 else math.sin)(position / 10000 ** (2 * (i // 2) / width)) for i in range(width)]
        for position in range(300)
    ]
    np.testing.assert_allclose(array(sinusoids(300, width)), expected, atol=1e-4)
    halved = layers.PositionalEncoding(dtype="mixed_bfloat16")(np.zeros((1, 300, width), "float32"))
    np.testing.assert_allclose(array(halved)[0], expected, atol=0.005)


def test_embedding_scales_its_table_and_reverses_with_it():
    layer, ids = layers.PositionalEmbedding(2000, 8), padded([3, 2])
    output, table = array(layer(ids)), array(layer.table)
    assert table.std() == pytest.approx(8**-0.5, rel=0.05)
    np.testing.assert_allclose(output, table[ids] * 8**0.5 + array(sinusoids(3, 8)), atol=1e-5)
    np.testing.assert_allclose(array(layer(X, reverse=True)), X @ table.T, atol=1e-5)


def test_learned_positions_refuse_a_longer_input():
    with pytest.raises(ValueError, match="20 positions, but max_length=8"):
        layers.PositionalEncoding(learned=True, max_length=8)(X)


@pytest.mark.parametrize("gated", [False, True])
@pytest.mark.parametrize(
    ("activation", "formula"),
    [
        ("relu", lambda x: np.maximum(x, 0)),
        ("gelu", lambda x: x * (1 + np.vectorize(math.erf)(x / 2**0.5)) / 2),
        ("silu", lambda x: x / (1 + np.exp(-x))),
    ],
)
def test_feed_forward_equals_its_formula(activation, formula, gated):
    layer = built(layers.FeedForward(8, 12, activation=activation, gated=gated), X)
    hidden = formula(dense(layer.expand, X)) * (dense(layer.gate, X) if gated else 1)
    np.testing.assert_allclose(array(layer(X)), dense(layer.contract, hidden), atol=1e-5)


def test_norms_equal_their_formulas_with_epsilon_1e_minus_6():
    x = X * 1e-3  # so that epsilon matters
    layer, rms = built(LayerNorm(), x), built(RMSNorm(), x)
    standard = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-6)
    np.testing.assert_allclose(array(layer(x)), standard * array(layer.scale) + array(layer.offset), atol=1e-5)
    np.testing.assert_allclose(
        array(rms(x)), x / np.sqrt((x**2).mean(-1, keepdims=True) + 1e-6) * array(rms.scale), atol=1e-5
    )


class PlainRMSNorm(RMSNorm):
    def call(self, x):
        return x / keras.ops.sqrt(keras.ops.mean(x**2, axis=-1, keepdims=True) + 1e-6) * self.scale


@pytest.mark.parametrize(
    ("kind", "reference"), [(LayerNorm, keras.layers.LayerNormalization), (RMSNorm, PlainRMSNorm)], ids=["layer", "rms"]
)
def test_a_norm_trains_as_with_the_automatic_gradient(kind, reference):
    def trained(norm):
        first = keras.layers.Dense(8, kernel_initializer=keras.initializers.GlorotUniform(seed=1))
        model = randomize(keras.Sequential([keras.Input((20, 8)), first, norm]))
        model.compile(keras.optimizers.SGD(1.0), "mse")
        model.train_on_batch(X, X[::-1].copy())
        return model.get_weights()

    for ours, theirs in zip(trained(kind()), trained(reference(epsilon=1e-6)), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


@pytest.mark.parametrize("rate", [0.002, 0.1, 0.5])
def test_dropout_drops_at_exactly_its_rate_and_keeps_the_mean(rate):
    layer, ones = Dropout(rate, seed=1), np.ones((50, 1000, 40), "float32")
    first, second = (array(layer(ones, training=True)) for _ in range(2))
    np.testing.assert_allclose(np.unique(first), [0, 1 / (1 - rate)], rtol=1e-6)
    assert (first == 0).mean() == pytest.approx(rate, abs=4 * math.sqrt(rate / ones.size))
    assert ((first == 0) & (second == 0)).mean() == pytest.approx(rate**2, abs=0.002)
    assert (array(layer(ones)) == 1).all()


def test_attention_takes_the_arguments_of_the_keras_layer():
    options = {"kernel_initializer": keras.initializers.RandomNormal(stddev=0.4), "kernel_regularizer": "l2"}
    ours, theirs = (
        kind(2, 4, 4, 0.0, False, (2, 3), **options)
        for kind in (layers.MultiHeadAttention, keras.layers.MultiHeadAttention)
    )
    ours = layers.MultiHeadAttention.from_config(ours.get_config())
    ours(X, MEMORY), theirs(X, MEMORY)
    assert not np.array_equal(array(ours.to_query.kernel), array(ours.to_key.kernel))
    assert array(ours.to_query.kernel).std() == pytest.approx(0.4, rel=0.3)
    theirs.set_weights([w.reshape(slot.shape) for w, slot in zip(ours.get_weights(), theirs.weights, strict=True)])
    np.testing.assert_allclose(array(ours(X, MEMORY)), array(theirs(X, MEMORY)), atol=1e-5)
    assert float(array(sum(ours.losses))) == pytest.approx(float(array(sum(theirs.losses))))
    assert ours(keras.Input((5, 8)), keras.Input((3, 8))).shape == (None, 5, 2, 3)


@pytest.mark.parametrize(("layout", "last"), [("halves", 10000 ** (2 / 3)), ("halves_inclusive", 10000)])
def test_sinusoids_in_halves_put_the_sines_first(layout, last):
    angles = np.arange(2, 9)[:, None] / np.geomspace(1, last, 3)
    found = layers.PositionalEncoding(sinusoids=layout, first_position=2)(np.zeros((1, 7, 6), "float32"))
    np.testing.assert_allclose(array(found)[0], np.concatenate([np.sin(angles), np.cos(angles)], 1), atol=1e-5)


@pytest.mark.parametrize(
    ("causal", "buckets"),
    [(False, [3] * 5 + [2] * 4 + [1, 0, 5] + [6] * 4 + [7] * 5), (True, [7, 6, 6, 5, 5, 4, 4, 3, 2, 1] + [0] * 11)],
)
def test_buckets_hold_single_distances_and_then_ranges_that_grow(causal, buckets):
    positions = layers.BucketedPositions(8, 13, causal=causal)
    positions.build((None, 1, None, 4))
    positions.table.assign(np.arange(8)[None])
    assert array(positions.bias(21, 21))[0, 10].tolist() == buckets  # the middle query, from 10 back to 10 ahead
