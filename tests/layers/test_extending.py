"""The caches, and what a researcher changes: own parts with own arguments, initializers, and clones."""

import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import SMALL, array, batch, randomize, small_model
from keras import ops

import keras_transformer as kt

X = np.random.default_rng(0).normal(size=(2, 6, 16)).astype("float32")
IDS, _ = batch([4, 2])


class Tilted(kt.MultiHeadAttention):
    def __init__(self, *args, slope=1.0, **kwargs):
        super().__init__(*args, **kwargs)
        self.slope = slope

    def attend_heads(self, queries, keys, values, *, bias=None, **options):
        at = ops.arange(ops.shape(keys)[2], dtype="float32")
        tilt = -self.slope * ops.abs(at[-ops.shape(queries)[2] :, None] - at)
        return super().attend_heads(queries, keys, values, bias=tilt if bias is None else tilt + bias, **options)


class Scaled(kt.FeedForward):
    def __init__(self, *args, factor=1.0, **kwargs):
        super().__init__(*args, **kwargs)
        self.factor = factor

    def call(self, x):
        return self.factor * super().call(x)


class SweptLayer(kt.DecoderLayer):
    self_attention_class = Tilted
    feed_forward_class = Scaled

    def __init__(self, *args, label="none", **kwargs):
        super().__init__(*args, **kwargs)
        self.label = label


@pytest.mark.parametrize("layer", [None, SweptLayer])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"positions": "rotary", "num_key_value_heads": 1},
        {"positions": "rotary", "window": 2},
        {"positions": "relative", "window": 1},
    ],
    ids=str,
)
def test_a_fixed_cache_gives_the_outputs_of_the_whole_sequence(layer, options):
    decoder = kt.Decoder(1, 16, 2, 8, layer=layer, **options)
    decoder(X)
    expected = array(randomize(decoder)(X))
    cache, outputs = decoder.empty_cache(2, size=9), []
    for start, end in ((0, 3), (3, 4), (4, 5), (5, 6)):
        output, cache = decoder.step(ops.array(X[:, start:end]), cache)
        outputs.append(array(output))
    np.testing.assert_allclose(np.concatenate(outputs, axis=1), expected, atol=1e-4)
    assert cache[0].keys.shape[2] == 9


def test_the_fused_kernel_gives_the_same_attention(monkeypatch):
    layer, mask = kt.DecoderLayer(16, 2, 8, positions="rotary", window=2), np.arange(6) < np.array([[4], [0]])
    expected = array(layer(X, X, mask=mask, memory_mask=mask))
    calls = []
    monkeypatch.setattr(
        sys.modules[kt.MultiHeadAttention.__module__], "has_fused_kernel", lambda *_: calls.append(1) or True
    )
    np.testing.assert_allclose(array(layer(X, X, mask=mask, memory_mask=mask)), expected, atol=1e-5)
    assert len(calls) == 2


def test_own_parts_get_their_own_arguments_which_are_saved(tmp_path):
    options = {"label": "a", "attention_options": {"slope": 0.5}, "feed_forward_options": {"factor": 3.0}}
    config = kt.TransformerConfig.tiny(vocab_size=20, positions=None, **SMALL)
    model = randomize(kt.Transformer(config, decoder_layer=SweptLayer, decoder_options=options))
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    for layer in (loaded.decoder.layers[0], kt.Decoder.from_config(model.decoder.get_config()).layers[0]):
        assert (layer.label, layer.self_attention.slope, layer.feed_forward.factor) == ("a", 0.5, 3.0)
    np.testing.assert_array_equal(array(loaded(IDS)), array(model(IDS)))
    assert loaded.target_embedding.encoding is None


def test_the_initializer_and_the_regularizer_reach_every_projection():
    initializer = keras.initializers.RandomNormal(mean=5.0, stddev=0.1)
    model = kt.Transformer.from_config(small_model(gated=True, kernel_initializer=initializer).get_config())
    means = [array(weight).mean() for weight in model.weights if weight.name == "kernel"]
    assert len(set(means)) == 18 and means == pytest.approx([5.0] * 18, abs=0.1)

    stack = kt.Decoder(1, 16, 2, 8, kernel_initializer="ones", kernel_regularizer=keras.regularizers.L1(1.0))
    copy = kt.Decoder.from_config(stack.get_config())
    copy(X, X)
    assert float(array(sum(copy.losses))) == pytest.approx(8 * 16 * 16 + 2 * 16 * 8)


def test_the_rotary_base_sets_the_slowest_turn():
    positions = small_model(positions="rotary", rotary_base=16.0).decoder.layers[0].self_attention.positions
    turned = array(positions.encode(ops.array([[[[0.0, 1.0, 0.0, 0.0]]]]), 3))
    np.testing.assert_allclose(turned.ravel(), [0, np.cos(3 / 4), 0, np.sin(3 / 4)], atol=1e-6)


def test_a_position_bias_works_in_pure_bfloat16():
    assert np.isfinite(array(kt.EncoderLayer(16, 2, 8, positions="relative", dtype="bfloat16")(X))).all()


def patches():
    return keras.Sequential([keras.Input((None,)), keras.layers.Reshape((-1, 1)), keras.layers.Dense(16)])


@pytest.mark.core
@pytest.mark.parametrize(
    "make",
    [
        lambda: small_model(embedding_norm=True, end_id=7),
        lambda: kt.Transformer(small_model().config, front_end=patches()),
        lambda: kt.LanguageModel(small_model().config, decoder_layer=SweptLayer),
    ],
    ids=["shared_table", "front_end", "language_model"],
)
def test_a_clone_is_of_the_same_class_with_new_weights(make):  # by Keras's _run_through_graph
    model = make()
    model.compile("sgd", kt.MaskedCrossentropy(0.2))
    clone = keras.models.clone_model(model)
    assert (type(clone), clone.config, clone.loss.label_smoothing) == (type(model), model.config, 0.2)
    inputs = model.example_inputs()
    assert not np.allclose(array(clone(inputs)), array(model(inputs)))
    clone.set_weights(model.get_weights())
    np.testing.assert_array_equal(array(clone(inputs)), array(model(inputs)))


def test_a_clone_function_of_the_callers_is_obeyed():
    model = small_model()
    model.compile("sgd", kt.MaskedCrossentropy())
    sharing = keras.models.clone_model(model, clone_function=lambda layer: layer)
    assert sharing.weights[0] is model.weights[0]
    inputs = keras.Input((3,), dtype="int32"), keras.Input((2,), dtype="int32")
    assert keras.models.clone_model(model, input_tensors=inputs).output.shape == (None, 2, 20)


@pytest.mark.parametrize(
    "layer", [kt.PositionalEmbedding(9, 16), kt.PositionalEncoding(), kt.Encoder(1, 16, 2, 8), kt.layers.MeanPooling()]
)
def test_ragged_input_is_told_how_to_pad(layer):
    with pytest.raises(ValueError, match="to_tensor"):
        layer(tf.ragged.constant([[1, 2], [3]]))
