"""What every layer and variant promises, on whichever back end KERAS_BACKEND names."""

import warnings

import keras
import numpy as np
import pytest
from helpers import LEAN, array, padded, randomize, small_model

import keras_transformer as kt
from keras_transformer import layers

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

BLOCK_OPTIONS = {
    "paper": {},
    "pre_norm": {"norm_first": True},
    "rotary_rms_swiglu": {"positions": "rotary", "norm": "rms", "gated": True, "activation": "silu"},
    "relative_grouped_gelu": {"positions": "relative", "num_key_value_heads": 1, "activation": "gelu", "value_dim": 6},
}


def attention(positions=None, **options):
    return lambda **kw: layers.MultiHeadAttention(2, 4, positions=positions and positions(**kw), **options, **kw)


def block(kind, *sizes, **options):
    return lambda **kw: kind(*sizes, **options, **kw)


# Each case: how to make the layer, and how many sequences it takes.
CASES = {
    "attention": (attention(dropout=0.1), 2),
    "attention_grouped": (attention(num_key_value_heads=1, value_dim=3), 2),
    "attention_rotary": (attention(layers.RotaryPositions), "self"),
    "attention_relative": (attention(layers.RelativePositions), "self"),
    "attention_bucketed": (attention(layers.BucketedPositions, use_bias=False), "self"),
    "sinusoids": (block(layers.PositionalEncoding), 1),
    "learned_positions": (block(layers.PositionalEncoding, learned=True, max_length=12), 1),
    "feed_forward": (block(layers.FeedForward, 8, 12), 1),
    "geglu": (block(layers.FeedForward, 8, 12, activation="gelu", gated=True), 1),
    **{f"encoder_layer_{k}": (block(layers.EncoderLayer, 8, 2, 12, **v), 1) for k, v in BLOCK_OPTIONS.items()},
    **{f"decoder_layer_{k}": (block(layers.DecoderLayer, 8, 2, 12, **v), 2) for k, v in BLOCK_OPTIONS.items()},
    "encoder": (block(layers.Encoder, 2, 8, 2, 12, norm_first=True), 1),
    "decoder": (block(layers.Decoder, 2, 8, 2, 12, norm_first=True), 2),
    "shared_positions": (lambda **kw: layers.Encoder(2, 8, 2, 12, positions=layers.BucketedPositions(), **kw), 1),
    "decoder_only": (block(layers.Decoder, 2, 8, 2, 12), 1),
}
IDS = [padded([5, 2, 3]), padded([2, 4, 1], seed=1)]


@pytest.fixture(params=CASES, scope="module")
def case(request):
    return CASES[request.param]


@pytest.fixture(scope="module")
def model(case):
    """For the tests that leave it as it is."""
    keras.utils.set_random_seed(0)
    return wire(case)


def apply(layer, arity, x, memory, **options):
    return layer(*{1: [x], 2: [x, memory], "self": [x, x]}[arity], **options)


def wire(case, dtype=None):
    """Embedding, the layer, and a pooling that needs the mask."""
    make, arity = case
    inputs = [keras.Input((None,), dtype="int32") for _ in range(2)]
    embedding = layers.PositionalEmbedding(20, 8, dtype=dtype, name="embedding")
    x, memory = map(embedding, inputs)
    output = apply(make(dtype=dtype, name="tested"), arity, x, memory)
    pooled = keras.layers.GlobalAveragePooling1D(dtype="float32")
    return randomize(keras.Model(inputs, [output, pooled(output) + pooled(memory)]))


def test_config_makes_the_same_layer(case):
    layer = case[0](name="tested", dtype="mixed_float16")
    config = keras.saving.serialize_keras_object(layer)
    assert keras.saving.serialize_keras_object(keras.saving.deserialize_keras_object(config)) == config


def test_model_reloads_without_custom_objects(model, tmp_path):
    model.save(tmp_path / "model.keras")
    reloaded = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_array_equal(array(reloaded(IDS)[0]), array(model(IDS)[0]))


@pytest.mark.skipif(keras.backend.backend() != "tensorflow", reason="LiteRT converts TensorFlow's graphs")
def test_litert_runs_it_with_built_in_ops_at_any_length(model):
    import tensorflow as tf

    pooling = layers.MeanPooling()
    run = tf.function(lambda first, second: pooling(model([first, second])[0]), autograph=False)
    graph = run.get_concrete_function(*[tf.TensorSpec([None, None], tf.int32)] * 2)
    content = tf.lite.TFLiteConverter.from_concrete_functions([graph]).convert()
    with warnings.catch_warnings(action="ignore"):  # that the interpreter is moving to another package
        lite = tf.lite.Interpreter(model_content=content)
    for details, ids in zip(lite.get_input_details(), IDS, strict=True):
        lite.resize_tensor_input(details["index"], ids.shape)
    lite.allocate_tensors()
    for details, ids in zip(lite.get_input_details(), IDS, strict=True):
        lite.set_tensor(details["index"], ids.astype("int32"))
    lite.invoke()
    found = lite.get_tensor(lite.get_output_details()[0]["index"])
    np.testing.assert_allclose(found, array(pooling(model(IDS)[0])), atol=1e-4)


def test_symbolic_call_equals_eager_call(case, model):
    x, memory = (model.get_layer("embedding")(keras.ops.convert_to_tensor(ids)) for ids in IDS)
    eager = apply(model.get_layer("tested"), case[1], x, memory)
    assert model.outputs[0].shape == (None, None, 8)
    np.testing.assert_allclose(array(model(IDS)[0]), array(eager), atol=1e-6)


def test_padding_changes_nothing_here_or_downstream(model):
    output, pooled = map(array, model(IDS))
    longer, longer_pooled = map(array, model([np.pad(ids, ((0, 0), (0, 3))) for ids in IDS]))
    np.testing.assert_allclose(longer[:, :5][IDS[0] != 0], output[IDS[0] != 0], atol=1e-5)
    np.testing.assert_allclose(longer_pooled, pooled, atol=1e-5)


@pytest.mark.parametrize(("policy", "tolerance"), [("mixed_float16", 0.03), ("mixed_bfloat16", 0.3)])
def test_mixed_precision_is_close_to_float32(case, model, policy, tolerance):
    mixed = wire(case, policy)
    mixed.set_weights(model.get_weights())
    output = mixed(IDS)[0]
    assert keras.backend.standardize_dtype(output.dtype) == mixed.outputs[0].dtype == policy.removeprefix("mixed_")
    assert {weight.dtype for weight in mixed.weights} == {"float32"}
    np.testing.assert_allclose(array(output), array(model(IDS)[0]), atol=tolerance)


def test_training_moves_the_weights_and_keeps_them_finite(case):
    model = wire(case)
    before = model.get_weights()
    model.compile(keras.optimizers.SGD(0.1), ["mse", "mse"], run_eagerly=True)
    model.train_on_batch(IDS, [np.ones((3, 5, 8)), np.ones((3, 8))])
    moved = [not np.array_equal(old, new) for old, new in zip(before, model.get_weights(), strict=True)]
    assert all(np.isfinite(weight).all() for weight in model.get_weights())
    assert all(did or weight.path.endswith("key/bias") for did, weight in zip(moved, model.weights, strict=True))


def test_ids_in_place_of_vectors_are_a_clear_error(case):
    ids = keras.Input((5,))
    with pytest.raises(ValueError, match=r"takes vectors of shape \[batch, length, width\].*PositionalEmbedding"):
        apply(case[0](), case[1], ids, ids)


@pytest.mark.parametrize("kind", [layers.EncoderLayer, layers.DecoderLayer])
def test_wrong_sizes_name_the_remedy(kind):
    with pytest.raises(ValueError, match=r"d_model=8.*6 wide.*Dense\(8\)"):
        kind(8, 2, 12)(keras.Input((5, 6)))
    with pytest.raises(ValueError, match="num_heads=3 must divide d_model=8"):
        kind(8, 3, 12)


def test_layers_work_in_sequential_nested_and_subclassed_models():
    body = keras.Sequential([keras.Input((None,)), layers.PositionalEmbedding(20, 8), layers.EncoderLayer(8, 2, 12)])

    class Classifier(keras.Model):
        def __init__(self):
            super().__init__()
            self.parts = [body, layers.Decoder(1, 8, 2, 12), keras.layers.GlobalAveragePooling1D()]

        def build(self, shape):
            self.parts[1].build((*shape, 8))

        def call(self, x):
            for part in self.parts:
                x = part(x)
            return x

    model = Classifier()
    np.testing.assert_allclose(array(model(IDS[0])), array(model(np.pad(IDS[0], ((0, 0), (0, 2))))), atol=1e-5)
    model.compile("sgd", "mse")
    assert np.isfinite(model.fit(IDS[0], np.zeros((3, 8)), verbose=0).history["loss"][0])


@pytest.mark.parametrize("form", ["keras_mask", "keras_mask_beside_another", "mask", "x_mask"])
@pytest.mark.parametrize("stacked", [False, True])
def test_every_way_to_give_a_mask_hides_padding(form, stacked):
    layer = layers.Encoder(1, 8, 2, 12) if stacked else layers.EncoderLayer(8, 2, 12)
    x = layers.PositionalEmbedding(20, 8)(keras.ops.convert_to_tensor(IDS[0]))
    real, everything = (keras.ops.convert_to_tensor(mask) for mask in (IDS[0] != 0, np.ones((3, 5, 5), bool)))
    if form.startswith("keras"):
        output = layer(x) if form == "keras_mask" else layer(x, attention_mask=everything)
    else:
        output = layer(x * 1, **{form: real})
    np.testing.assert_allclose(array(output)[1, :2], array(layer(array(x)[1:2, :2]))[0], atol=1e-5)


@pytest.mark.parametrize("options", BLOCK_OPTIONS.values(), ids=BLOCK_OPTIONS)
def test_cached_steps_of_a_language_model_equal_the_full_pass(options):
    decoder = layers.Decoder(2, 8, 2, 12, **options)
    x = keras.random.normal((2, 6, 8), seed=1)
    decoder(x)
    full = array(randomize(decoder)(x))
    cache, outputs = decoder.empty_cache(2), []
    for first, last in ((0, 3), (3, 4), (4, 6)):
        output, cache = decoder.step(x[:, first:last], cache)
        outputs.append(array(output))
    np.testing.assert_allclose(np.concatenate(outputs, axis=1), full, atol=1e-5)


def test_the_whole_transformer_trains():
    model = small_model(**LEAN)
    model.compile(keras.optimizers.Adam(0.01), kt.MaskedCrossentropy(0.1), metrics=[kt.MaskedAccuracy()])
    losses = model.fit((IDS[1], IDS[0]), IDS[0], epochs=5, verbose=0).history["loss"]
    assert losses[-1] < losses[0]


def test_attention_weights_have_their_symbolic_shapes():
    x, memory = keras.Input((5, 8)), keras.Input((3, 6))
    _, weights = layers.Decoder(2, 8, 2, 12)(x, memory, return_attention_scores=True)
    model = keras.Model([x, memory], weights[1]["cross"])
    actual = array(model([np.ones((1, 5, 8)), np.ones((1, 3, 6))]))
    assert model.output_shape[1:] == actual.shape[1:] == (2, 5, 3)
    np.testing.assert_allclose(actual.sum(-1), 1, atol=1e-6)


def test_an_empty_row_pools_to_zeros_and_trains():
    ids = np.array([[5, 6, 0], [0, 0, 0]])
    body = [keras.Input((3,)), layers.PositionalEmbedding(20, 8), layers.EncoderLayer(8, 2, 12)]
    model = keras.Sequential([*body, layers.MeanPooling()])
    expected = array(keras.Sequential(body)(ids))[0, :2].mean(0)
    np.testing.assert_allclose(array(model(ids)), [expected, np.zeros(8)], atol=1e-6)
    model.compile("sgd", "mse", run_eagerly=True)
    model.train_on_batch(ids, np.ones((2, 8)))
    assert all(np.isfinite(weight).all() for weight in model.get_weights())


def test_a_causal_encoder_layer_equals_a_decoder_layer_with_no_memory():
    x = keras.random.normal((2, 5, 8), seed=1)
    encoder, decoder = layers.Encoder(1, 8, 2, 12, dropout=0.0, attention_dropout=0.5), layers.Decoder(1, 8, 2, 12)
    encoder(x), decoder(x)
    encoder.set_weights(decoder.get_weights())
    np.testing.assert_allclose(array(encoder(x, use_causal_mask=True)), array(decoder(x)), atol=1e-6)
    assert not np.allclose(array(encoder(x, training=True)), array(encoder(x)), atol=1e-3)


def test_a_layer_made_frozen_freezes_its_parts(case):
    make, arity = case
    assert len(wire((lambda **options: make(**options, trainable=False), arity)).trainable_weights) == 1  # the table


def in_a_transformer():
    return small_model(**LEAN)


def in_a_model_of_layers():
    inputs = keras.Input((None,), dtype="int32"), keras.Input((None,), dtype="int32")
    encoder = layers.Encoder(2, 16, 2, 12, name="encoder")
    return keras.Model(inputs, encoder(layers.PositionalEmbedding(20, 16)(keras.ops.concatenate(inputs, 1))))


def freeze(model):
    model.get_layer("encoder").layers[0].trainable = False


def quantize(model):
    with warnings.catch_warnings(action="ignore"):  # of the layers that have no kernel
        model.quantize("int8")


def adapt(model):
    model.get_layer("encoder").layers[0].self_attention.to_query.enable_lora(2, lora_alpha=4)


@pytest.mark.parametrize("change", [freeze, adapt, quantize], ids=["freeze", "lora", "int8"])
@pytest.mark.parametrize("make", [in_a_transformer, in_a_model_of_layers])
def test_frozen_adapted_and_quantized_parts_reload_as_they_were(make, change, tmp_path):
    model, ids = randomize(make()), (IDS[1], IDS[0])
    exact, fresh = array(model(ids)), [(weight.trainable, weight.dtype) for weight in model.weights]
    change(model)
    changed = [(weight.trainable, weight.dtype) for weight in model.weights]
    assert changed != fresh
    np.testing.assert_allclose(array(model(ids)), exact, atol=0.3)
    model.compile("adam", "mse")
    model.optimizer.build(model.trainable_variables)
    model.save(tmp_path / "model.keras")
    reloaded = keras.saving.load_model(tmp_path / "model.keras")
    assert [(weight.trainable, weight.dtype) for weight in reloaded.weights] == changed
    np.testing.assert_allclose(array(reloaded(ids)), array(model(ids)), atol=1e-5)
    assert all(array(weight).any() for weight in reloaded.weights if weight.name == "lora_kernel_a")  # else it is stuck
