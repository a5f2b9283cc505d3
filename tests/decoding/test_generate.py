from functools import partial

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import SMALL, array, batch, padded, randomize, small_model

import keras_transformer as kt
from keras_transformer.decoding.backend import BACKEND
from keras_transformer.decoding.compiled import Compiled
from keras_transformer.layers.names import named_weights

on_tensorflow = pytest.mark.skipif(BACKEND != "tensorflow", reason="it needs a TensorFlow graph")
with_xla = pytest.mark.skipif(BACKEND == "torch", reason="PyTorch has no XLA")
(SOURCE, TARGET), LABELS = batch([6, 3, 5])
FRAMES = np.random.default_rng(0).normal(size=(3, 7, 5)).astype("float32")
FRAMES *= (np.arange(7) < np.array([[7], [3], [0]]))[:, :, None]


def masked_frames():
    layers = [keras.layers.Masking(), keras.layers.Dense(16), kt.PositionalEncoding()]
    return keras.Sequential([keras.Input((None, 5)), *layers])


def frames_and_mask():
    frames = keras.Input((None, 5))
    vectors = keras.layers.Conv1D(16, 2, padding="causal")(frames)
    return keras.Model(frames, (vectors, keras.ops.any(keras.ops.not_equal(frames, 0), axis=-1)), name="encoder")


def with_front_end(front_end, dtype=None, **options):
    config = kt.TransformerConfig.tiny(vocab_size=20, **{**SMALL, **options})
    return randomize(kt.Transformer(config, front_end=front_end, dtype=dtype))


def greedy_by_calls(model, source, length):
    """The reference: the whole model again for each token."""
    fed = np.zeros(
        (len(keras.tree.flatten(source)[0]), length + 1), "int32"
    )  # of one shape, which JAX compiles only once
    fed[:, 0] = 2
    for position in range(length):
        logits = array(model.predict_on_batch((source, fed)) if BACKEND == "jax" else model((source, fed)))[
            :, position
        ].copy()
        logits[:, [0, 2] if position else [0, 2, 3]] = -np.inf
        fed[:, position + 1] = np.where((fed == 3).any(axis=1), 0, logits.argmax(axis=1))
    return fed[:, 1:]


def test_generate_writes_what_the_models_calls_choose():
    model = randomize(small_model())
    expected = greedy_by_calls(model, SOURCE, 6)
    np.testing.assert_array_equal(array(model.generate(SOURCE.tolist(), beam_size=1, max_length=6)), expected)
    randomize(model, seed=1)
    expected = greedy_by_calls(model, SOURCE, 6)
    np.testing.assert_array_equal(array(model.generate(SOURCE, beam_size=1, max_length=6)), expected)


@on_tensorflow
@pytest.mark.parametrize(("front_end", "options"), [(masked_frames, {}), (frames_and_mask, {"value_dim": 3})])
@pytest.mark.core
def test_a_front_ends_mask_holds_in_calls_files_and_decoding(front_end, options, tmp_path):
    model = with_front_end(front_end(), **options)
    logits = array(model((FRAMES, TARGET)))
    np.testing.assert_allclose(array(model((FRAMES[1:2, :3], TARGET[1:2])))[0], logits[1], atol=1e-4)
    assert not array(model.attention_weights(FRAMES, TARGET)["cross"][0])[1, :, :, 3:].any()
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_array_equal(array(loaded((FRAMES, TARGET))), logits)
    assert list(named_weights(loaded)) == list(named_weights(model))

    found = model.generate(FRAMES, beam_size=1, max_length=5)
    np.testing.assert_array_equal(array(found), greedy_by_calls(model, FRAMES, 5))


@on_tensorflow
def test_generate_exports_as_a_saved_model(tmp_path):
    model = with_front_end(masked_frames())
    archive = keras.export.ExportArchive()
    archive.track(model)
    spec = tf.TensorSpec([None, None, 5])
    archive.add_endpoint("serve", lambda frames: model.generate(frames, beam_size=3, max_length=5), [spec])
    archive.write_out(str(tmp_path), verbose=False)
    expected = model.generate(FRAMES, beam_size=3, max_length=5, jit_compile=True)
    loaded = tf.saved_model.load(str(tmp_path))
    np.testing.assert_array_equal(loaded.serve(FRAMES), expected)


def test_a_front_end_may_take_several_inputs_and_give_no_mask():
    inputs = {name: keras.Input((None, 5), name=name) for name in ("left", "right")}
    model = with_front_end(keras.Model(inputs, keras.layers.Dense(16)(inputs["left"] - inputs["right"])))
    source = {"right": FRAMES, "left": FRAMES[::-1].copy()}
    ids = array(model.generate(source, beam_size=1))
    assert ids.shape == (3, 7 + 50)
    np.testing.assert_array_equal(ids[:, :4], greedy_by_calls(model, source, 4))


def test_mistakes_are_named():
    model = small_model()
    for source, options, message in [
        (SOURCE, {"beamsize": 2}, "Did you mean 'beam_size'"),
        (SOURCE[0], {}, "must be a batch"),
        (SOURCE, {"jit_compile": "yes"}, "jit_compile must be"),
        (SOURCE, {"end_id": 20}, "end_id must be an id"),
        (SOURCE, {"prefix": [[2, 7]] * 3}, "holds the start id"),
        (SOURCE + 20, {}, "outside 0 to 19"),
    ]:
        with pytest.raises(kt.InputError, match=message):
            model.generate(source, **options)
    with pytest.raises(ValueError, match=r"keras\.Input"):
        with_front_end(keras.Sequential([keras.layers.Dense(16)]))
    with pytest.raises(ValueError, match=r"Dense\(16\)"):
        with_front_end(keras.Sequential([keras.Input((None, 5)), keras.layers.Dense(8)]))


def test_a_score_is_the_log_probability_of_its_output_and_its_prefix():
    model, prefix = randomize(small_model()), [[5, 6], [7], []]
    options = {"n_best": 2, "max_length": 6, "no_repeat_ngram": 2, "return_scores": True}
    ids, scores = map(array, model.generate([row[row > 0].tolist() for row in SOURCE], prefix, **options))
    assert (ids[0, :, :2] == [5, 6]).all() and (ids[1, :, 0] == 7).all()
    labels = ids.reshape(6, 6).astype("int32")
    fed = np.pad(labels[:, :-1], ((0, 0), (1, 0)), constant_values=2)
    log_probs = array(keras.ops.log_softmax(model.predict_on_batch((SOURCE.repeat(2, axis=0), fed))))
    expected = (np.take_along_axis(log_probs, labels[:, :, None], axis=2)[:, :, 0] * (labels > 0)).sum(axis=1)
    np.testing.assert_allclose(scores.ravel(), expected, atol=1e-4)


@pytest.fixture
def compilations(monkeypatch):
    made, new_program = [], Compiled._new_program
    monkeypatch.setattr(Compiled, "_new_program", lambda *args: made.append(args) or new_program(*args))
    return made


@with_xla
def test_many_lengths_cost_few_compilations_and_training_costs_none(compilations):
    model = randomize(small_model(positions="learned", max_positions=40))
    generate = partial(model.generate, beam_size=1, max_length=4, jit_compile=True)
    sources = [padded([length, 1 + length // 2, 1], seed=length) for length in range(1, 31)]
    found = [generate(source) for source in sources]
    for index in (0, 29):
        np.testing.assert_array_equal(array(found[index]), greedy_by_calls(model, sources[index], 4))
    randomize(model, seed=1)
    np.testing.assert_array_equal(array(generate(sources[0])), greedy_by_calls(model, sources[0], 4))
    assert not np.array_equal(array(generate(sources[0])), array(found[0]))
    assert len(compilations) == 2


@on_tensorflow
@pytest.mark.parametrize("options", [{"n_best": 2, "no_repeat_ngram": 2}, {"sample": True, "n_best": 2, "seed": 2**40}])
def test_xla_and_its_padding_change_no_output(options):
    model = randomize(small_model(positions="bucketed"))
    generate = partial(model.generate, SOURCE, [[5], [0], [6]], extra_length=3, return_scores=True, **options)
    for ours, expected in zip(generate(jit_compile=True), generate(jit_compile=False), strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-4)


@on_tensorflow
def test_generate_works_inside_a_function_that_the_caller_compiles():
    model = randomize(small_model())
    generate = partial(model.generate, beam_size=2, max_length=5)
    compiled = tf.function(generate, jit_compile=True, input_signature=[tf.TensorSpec([None, None], tf.int32)])
    np.testing.assert_array_equal(compiled(SOURCE), generate(tf.RaggedTensor.from_tensor(SOURCE, padding=0)))


@on_tensorflow
def test_greedy_decoding_converts_to_litert_with_built_in_ops(tmp_path):
    model = randomize(small_model(600))
    archive = keras.export.ExportArchive()
    archive.track(model)
    generate = partial(model.generate, beam_size=1, max_length=6, jit_compile=True)
    archive.add_endpoint("serve", lambda ids: generate(ids), [tf.TensorSpec(SOURCE.shape, tf.int32)])
    archive.write_out(str(tmp_path), verbose=False)
    converter = tf.lite.TFLiteConverter.from_saved_model(str(tmp_path))
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
    run = tf.lite.Interpreter(model_content=converter.convert()).get_signature_runner()
    (found,) = run(**dict.fromkeys(run.get_input_details(), SOURCE)).values()
    np.testing.assert_array_equal(found, greedy_by_calls(model, SOURCE, 6))


@pytest.mark.skipif(BACKEND != "jax", reason="it needs JAX")
def test_generate_lowers_for_gpus_and_tpus():
    import jax

    function = jax.jit(partial(small_model().generate, beam_size=4, max_length=8, no_repeat_ngram=2))
    exported = jax.export.export(function, platforms=["cuda", "tpu"])(jax.ShapeDtypeStruct((2, 6), "int32"))
    assert "stablehlo.while" in exported.mlir_module()
    assert exported.out_avals[0].shape == (2, 8)
