import contextlib
import gc
import io
import os
import re
import signal

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")  # a toy model's ops are not worth splitting
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")  # compiling is most of a test's time there
os.environ["CUDA_VISIBLE_DEVICES"] = ""

import keras
import numpy as np
import pytest
import tensorflow as tf
from cheap_graphs import optimizing_graphs, run_eager_ops_as_graphs, shortcuts, trace_cheaply
from helpers import SMALL

import keras_transformer as kt
from keras_transformer.cli import main
from keras_transformer.support import tracing
from keras_transformer.support.files import locked_folder

tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)
trace_cheaply()

# `make test-oldest` runs these files.
CORE = """
    test_formulas test_model test_exact test_resume test_translator test_released test_folder test_keras_private
    test_recompute test_fused_step test_search test_generate test_batching test_tokenizer test_saved_model
""".split()
# These take no shortcuts, and so run as they would for a user.
AS_SHIPPED = "test_model test_exact test_xla test_fused_step test_released".split()


def pytest_itemcollected(item):
    if item.path.stem in CORE:
        item.add_marker("core")


@pytest.fixture(autouse=True)
def seeded():
    keras.utils.set_random_seed(0)


@pytest.fixture(autouse=True, scope="module")
def forget_old_graphs():
    """TensorFlow builds a graph more slowly while many others are alive."""
    keras.backend.clear_session(free_memory=False)
    gc.collect()
    gc.freeze()  # or every collection walks all of TensorFlow again


@pytest.fixture(autouse=True, scope="module")
def cheaply(request):
    as_shipped = request.path.stem in AS_SHIPPED
    run_eager_ops_as_graphs(as_shipped)
    with shortcuts(not as_shipped), pytest.MonkeyPatch.context() as patch:
        tf.random.set_seed(0)
        # Each seeding makes TensorFlow prepare all its kernels again, and the library draws only stateless numbers.
        if not re.search(r"tf\.random\.(?!stateless)", request.path.read_text("utf-8")):
            patch.setattr(tf.random, "set_seed", lambda seed: None)
        yield


@pytest.fixture
def traced(monkeypatch):
    """Every stage of a translator is a graph from its first call, as in a user's program."""
    monkeypatch.setattr(tracing, "eager_bytes", 0)


@pytest.fixture
def eager(monkeypatch):
    """No stage becomes a graph, however much it is given."""
    monkeypatch.setattr(tracing, "eager_bytes", 2**40)


@pytest.fixture(autouse=True, scope="session")
def interruptible():
    """A process that was started in the background, as under nohup, ignores SIGINT, and so would its children."""
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, inherited)


@pytest.fixture(scope="session")
def pairs():
    return kt.number_words(1500)


@pytest.fixture(scope="session")
def tokenizer(pairs):
    return kt.Tokenizer.train(kt.Corpus.from_pairs(pairs), vocab_size=360)


@pytest.fixture(scope="session")
def translator(pairs, tokenizer, tmp_path_factory):
    """Trained enough to be mostly right, and to end its sentences. Of several workers, only the first trains."""
    keras.utils.set_random_seed(0)
    sizes = {**SMALL, "d_model": 32, "d_ff": 64}
    model = kt.Transformer(kt.TransformerConfig.tiny(vocab_size=tokenizer.vocab_size, **sizes))
    dataset = kt.make_dataset(kt.Corpus.from_pairs(pairs[100:]), tokenizer, batch_tokens=256)
    schedule = kt.LinearSchedule(0.01, warmup_steps=50, total_steps=600)
    model.compile(keras.optimizers.Adam(schedule, 0.9, 0.98), kt.MaskedCrossentropy(0.1))
    model.optimizer.build(model.trainable_variables)
    shared = tmp_path_factory.getbasetemp() / (".." if "PYTEST_XDIST_WORKER" in os.environ else ".")
    with locked_folder(shared):
        if not (shared / "trained.npz").exists():
            with optimizing_graphs(True):
                model.fit(dataset.repeat().take(600), verbose=0, shuffle=False)
            np.savez(shared / "trained.npz", *model.get_weights())
    with np.load(shared / "trained.npz") as weights:
        model.set_weights(list(weights.values()))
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
