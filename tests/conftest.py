import contextlib
import gc
import io
import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ["CUDA_VISIBLE_DEVICES"] = ""

import keras
import pytest
import tensorflow as tf
from helpers import SMALL

import keras_transformer as kt
from keras_transformer.cli import main

tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)


# `make test-oldest` runs these.
CORE = ("test_formulas", "test_model", "test_exact", "test_resume", "test_translator", "test_released", "test_folder")
CORE += (
    "test_keras_private",
    "test_recompute",
    "test_fused_step",
    "test_shortlist",
    "test_batching",
    "test_tokenizer",
    "test_saved_model",
)


def pytest_itemcollected(item):
    if item.path.stem in CORE:
        item.add_marker("core")


@pytest.fixture(autouse=True)
def seeded():
    keras.utils.set_random_seed(0)


@pytest.fixture(autouse=True, scope="module")
def forget_old_graphs():
    """TensorFlow builds a graph more slowly while many others are alive."""
    gc.unfreeze()
    keras.backend.clear_session(free_memory=False)
    gc.collect()
    gc.freeze()  # or every collection walks all of TensorFlow again


@pytest.fixture(scope="session")
def pairs():
    return kt.number_words(1500)


@pytest.fixture(scope="session")
def tokenizer(pairs):
    return kt.Tokenizer.train(kt.Corpus.from_pairs(pairs), vocab_size=360)


@pytest.fixture(scope="session")
def translator(pairs, tokenizer):
    """Trained enough to be mostly right, and to end its sentences."""
    keras.utils.set_random_seed(0)
    sizes = {**SMALL, "d_model": 32, "d_ff": 64}
    model = kt.Transformer(kt.TransformerConfig.tiny(vocab_size=tokenizer.vocab_size, **sizes))
    dataset = kt.make_dataset(kt.Corpus.from_pairs(pairs[100:]), tokenizer, batch_tokens=256)
    schedule = kt.LinearSchedule(0.01, warmup_steps=50, total_steps=600)
    model.compile(keras.optimizers.Adam(schedule, 0.9, 0.98), kt.MaskedCrossentropy(0.1))
    model.fit(dataset.repeat().take(600), verbose=0, shuffle=False)
    return kt.Translator(model, tokenizer)


@pytest.fixture(scope="session")
def saved(translator, tmp_path_factory):
    folder = tmp_path_factory.mktemp("translator")
    translator.save(folder)
    return folder


@pytest.fixture(scope="session")
def notebook_stderr():
    """Standard error as a notebook's kernel replaces it."""
    stream = type("OutStream", (io.StringIO,), {"__module__": "ipykernel.iostream"})
    return lambda: contextlib.redirect_stderr(stream())


@pytest.fixture
def cli(capsys):
    """Runs a command in this process, and gives its status, output and errors."""

    def run(*arguments):
        status = main([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return run
