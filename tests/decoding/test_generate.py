from functools import partial

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import SMALL, array, batch, randomize, small_model

import keras_transformer as kt
from keras_transformer.decoding.fused_step import cached_decoder, prepare
from keras_transformer.decoding.generate import hypotheses
from keras_transformer.decoding.search import search
from keras_transformer.layers.names import named_weights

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


def greedy_by_calls(model, source, prompt, length):
    """The reference: the whole model again for each token."""
    fed = np.array(prompt, "int32")
    for position in range(length):
        logits = array(model((source, fed)))[:, -1]
        logits[:, [0, 2] if position else [0, 2, 3]] = -np.inf
        ended = (fed[:, len(prompt[0]) :] == 3).any(axis=1)
        fed = np.column_stack([fed, np.where(ended, 0, logits.argmax(axis=1))]).astype("int32")
    return fed[:, len(prompt[0]) :]


def test_generate_writes_what_the_models_calls_choose():
    model = randomize(small_model())
    expected = greedy_by_calls(model, SOURCE, [[2]] * 3, 6)
    np.testing.assert_array_equal(model.generate(SOURCE.tolist(), beam_size=1, max_length=6), expected)
    randomize(model, seed=1)
    expected = greedy_by_calls(model, SOURCE[:2], [[2]] * 2, 6)
    np.testing.assert_array_equal(model.generate(SOURCE[:2], beam_size=1, max_length=6), expected)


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

    assert bool(prepare(model).joined_kernels) == (not options)
    prompt = [[2, 5, 6], [2, 7, 8], [2, 9, 4]]
    found = hypotheses(model, tf.constant(FRAMES), kt.DecodingOptions(beam_size=1, max_length=5), prompt=prompt)
    np.testing.assert_array_equal(found.ids[:, 0], greedy_by_calls(model, FRAMES, prompt, 5))


def test_generate_exports_as_a_saved_model(tmp_path):
    model = with_front_end(masked_frames())
    archive = keras.export.ExportArchive()
    archive.track(model)
    spec = tf.TensorSpec([None, None, 5])
    archive.add_endpoint("serve", lambda frames: model.generate(frames, beam_size=3, max_length=5), [spec])
    archive.write_out(str(tmp_path), verbose=False)
    expected = hypotheses(model, tf.constant(FRAMES), kt.DecodingOptions(beam_size=3, max_length=5)).ids[:, 0]
    loaded = tf.saved_model.load(str(tmp_path))
    np.testing.assert_array_equal(loaded.serve(FRAMES), expected)


def test_a_front_end_may_take_several_inputs_and_give_no_mask():
    inputs = {name: keras.Input((None, 5), name=name) for name in ("left", "right")}
    model = with_front_end(keras.Model(inputs, keras.layers.Dense(16)(inputs["left"] - inputs["right"])))
    source = {"right": FRAMES, "left": FRAMES[::-1].copy()}
    ids = model.generate(source, beam_size=1).numpy()
    assert ids.shape == (3, 7 + 50)
    np.testing.assert_array_equal(ids[:, :4], greedy_by_calls(model, source, [[2]] * 3, 4))


def test_mistakes_are_named():
    model = small_model()
    for source, options, message in [
        (SOURCE, {"beamsize": 2}, "Did you mean 'beam_size'"),
        (SOURCE[0], {}, "must be a batch"),
        (SOURCE + 20, {}, "outside 0 to 19"),
    ]:
        with pytest.raises(kt.InputError, match=message):
            model.generate(source, **options)
    with pytest.raises(ValueError, match=r"keras\.Input"):
        with_front_end(keras.Sequential([keras.layers.Dense(16)]))
    with pytest.raises(ValueError, match=r"Dense\(16\)"):
        with_front_end(keras.Sequential([keras.Input((None, 5)), keras.layers.Dense(8)]))


@pytest.mark.parametrize(
    "options", [{"beam_size": 1, "no_repeat_ngram": 2}, {"beam_size": 3, "n_best": 2}, {"sample": True, "n_best": 2}]
)
def test_a_prefix_is_read_in_one_pass_with_the_result_of_single_steps(options):
    model, options = randomize(small_model()), kt.DecodingOptions(max_length=7, **options)
    decoder, widths = cached_decoder(model, tf.constant(SOURCE), prepare(model)), []

    def step(tokens, position, state):
        widths.append(tokens.shape[1:])
        return decoder.step(tokens, position, state)

    run = partial(search, step, decoder.first_state, tf.fill([3], 7), options, count=options.n_best or 1)
    for prefix, passes in (([[5, 6, 5, 9], [7, 8, 7, 0], [4, 4, 4, 4]], [[3]]), ([[5], [0], [6]], [])):
        widths.clear()
        at_once, stepped = (run(prefix=tf.constant(prefix), in_one_pass=each) for each in (True, False))
        assert [width for width in widths if width.rank] == passes
        for ours, expected in zip(at_once, stepped, strict=True):
            np.testing.assert_allclose(ours, expected, atol=1e-4)
