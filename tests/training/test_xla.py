import keras
import numpy as np
import pytest
import tensorflow as tf
from forks import fork, status
from helpers import LEAN, small_model, update_error

import keras_transformer as kt


def train(static):
    """Two epochs, either as static batches under XLA, or as the same batches without their padding rows."""
    corpus = kt.Corpus.from_pairs(kt.number_words(60))
    tokenizer = kt.Tokenizer.train(corpus, vocab_size=330)
    data = kt.make_dataset(corpus, tokenizer, batch_tokens=160, static_shapes=2, shuffle=False)  # each takes seconds
    shapes = [(x[0].shape, y.shape) for x, y in data.as_numpy_iterator()]
    if not static:
        data = data.map(lambda x, y: tf.nest.map_structure(lambda ids: ids[y[:, 0] != 0], (x, y)))
    keras.utils.set_random_seed(0)
    model = small_model(tokenizer.vocab_size, **LEAN)
    model.compile(keras.optimizers.SGD(0.1), kt.MaskedCrossentropy(0.1), jit_compile=static)
    before = model.get_weights()
    losses = model.fit(data, epochs=2, verbose=0, shuffle=False).history["loss"]
    return before, model.get_weights(), losses, shapes


def save_static(path):
    _, weights, losses, _ = train(static=True)
    np.savez(path, *weights, losses=losses)


def test_static_shapes_compile_once_a_bucket_and_match_dynamic_ones(tmp_path):
    # XLA dumps each program that it compiles, but reads that flag only as a process starts.
    variables = {"XLA_FLAGS": f"--xla_dump_to={tmp_path}"}
    assert status(fork(save_static, tmp_path / "static.npz", variables=variables, optimized=True)) == 0
    before, expected, losses, shapes = train(static=False)
    assert 1 < len(list(tmp_path.glob("*.before_optimizations.txt"))) == len(set(shapes)) < len(shapes)
    static = dict(np.load(tmp_path / "static.npz"))
    assert static.pop("losses") == pytest.approx(losses, rel=1e-5)
    assert update_error(before, expected, static.values()) < 1e-4
