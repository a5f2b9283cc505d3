"""A run on JAX resumes bit for bit, and needs no TensorFlow for that."""

import subprocess
import sys

import keras
import numpy as np
import pytest
from helpers import batch, without

import keras_transformer as kt


class Toy(kt.ExactTraining, keras.Model):
    def __init__(self, vocab_size):
        source, target = (keras.Input((None,), dtype="int32") for _ in range(2))
        embedding = keras.layers.Embedding(vocab_size, 8)
        hidden = keras.layers.Dropout(0.2)(embedding(target) + embedding(source[:, :1]))
        super().__init__((source, target), keras.layers.Dense(vocab_size)(hidden))


class Crash(keras.callbacks.Callback):
    def __init__(self, after):
        self.after, self.batches = after, 0

    def on_train_batch_end(self, batch, logs=None):
        self.batches += 1
        if self.batches == self.after:
            raise InterruptedError


@pytest.mark.parametrize("kind", ["make_dataset", "arrays"])
def test_a_crashed_run_on_four_devices_ends_as_one_left_alone(kind, pairs, tokenizer, tmp_path):
    def fit(folder, seed=0, crash_after=0):
        keras.utils.set_random_seed(seed)
        with kt.make_strategy("auto").scope():
            model = Toy(tokenizer.vocab_size)
            optimizer = keras.optimizers.Adam(kt.WarmupSchedule(16, 4), use_ema=True)
            model.compile(optimizer, kt.MaskedCrossentropy(0.1), accumulation_steps=2)
        if kind == "arrays":
            data = dict(zip("xy", batch([3, 5, 2] * 12), strict=True), batch_size=4)
        else:
            corpus = kt.Corpus.from_pairs(pairs[:70])
            data = {"x": kt.make_dataset(corpus, tokenizer, batch_tokens=8, static_shapes=1), "shuffle": False}
        crash = Crash(crash_after)
        saving = {"checkpoint_dir": tmp_path / folder, "checkpoint_every": 1} if folder else {}
        history = model.fit(**data, **saving, epochs=3, callbacks=[crash], verbose=0).history
        return model.get_weights(), history["loss"][-2:], crash.batches

    # With no checkpoints, Keras shuffles arrays in its own way.
    weights, losses, batches = fit("whole" if kind == "arrays" else None)
    assert batches == 3 * 9
    with pytest.raises(InterruptedError):
        fit("run", crash_after=9 + 6)
    resumed_weights, resumed_losses, resumed_batches = fit("run", seed=9)
    assert all(map(np.array_equal, resumed_weights, weights))
    assert (resumed_losses, resumed_batches) == (losses, batches - (9 + 4))


WITHOUT_TENSORFLOW = """
import numpy as np, keras_transformer as kt
config = kt.TransformerConfig.tiny(vocab_size=9, encoder_layers=1, decoder_layers=1, d_model=8, d_ff=8)
with kt.make_strategy("auto").scope():
    model = kt.Transformer(config)
model.compile("sgd", kt.MaskedCrossentropy(), metrics=[kt.Perplexity()])
ids = np.full((4, 3), 5)
model.fit((ids, ids), ids, checkpoint_dir="run", verbose=0)
"""


def test_training_and_checkpoints_need_no_tensorflow(tmp_path):
    variables = without(tmp_path, "tensorflow", "tensorflow_text", "sentencepiece", "sacrebleu", "click", "tqdm")
    variables["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"
    subprocess.run([sys.executable, "-c", WITHOUT_TENSORFLOW], env=variables, cwd=tmp_path, check=True)
    assert (tmp_path / "run/step-00000001.npz").exists()


def test_make_dataset_takes_a_few_fixed_shapes_unasked(pairs, tokenizer):
    dataset = kt.make_dataset(kt.Corpus.from_pairs(pairs), tokenizer, batch_tokens=256)
    shapes = {(source.shape, labels.shape) for (source, _), labels in dataset.as_numpy_iterator()}
    assert len(shapes) <= 32
    assert len(shapes) < len(dataset) / 3
    assert {source[0] % 8 for source, _ in shapes} == {0}
