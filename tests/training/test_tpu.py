"""Training under the real `TPUStrategy`, over logical CPU devices.

Every step is traced through TensorFlow's own rewrite for TPUs. No TPU is there to run it, so it gives zeros.
"""

from pathlib import Path
from types import SimpleNamespace

import keras
import pytest
import tensorflow as tf
from helpers import LEAN, SMALL, batch, needs_current_muon
from tensorflow.python.framework.kernels import get_registered_kernels_for_op
from toy_model import Toy

import keras_transformer as kt
from keras_transformer.experiment import train

CORES = 2
TPUS_OWN = {
    "TPUReplicateMetadata",
    "TPUCompilationResult",
    "TPUReplicatedInput",
    "TPUReplicatedOutput",
    "CrossReplicaSum",
    "AllToAll",
}


class NameOfCore(str):
    """A CPU device's name that passes for a TPU's."""

    def __contains__(self, part):
        return part == "device:TPU:" or super().__contains__(part)


@pytest.fixture(scope="module")
def strategy():
    names = [NameOfCore(f"/job:localhost/replica:0/task:0/device:CPU:{core}") for core in range(CORES)]
    devices = [SimpleNamespace(name=name) for name in names]
    metadata = SimpleNamespace(devices=devices, num_cores=CORES, num_hosts=1, num_of_cores_per_host=CORES)
    return tf.distribute.TPUStrategy(SimpleNamespace(get_tpu_system_metadata=lambda: metadata))


@pytest.fixture
def programs(monkeypatch):
    """The graphs that would have run on the TPU, once for each run."""
    graphs = []
    kind = type(tf.function(lambda: 0).get_concrete_function())
    call = kind._call_flat

    def call_unless_on_tpu(function, *arguments, **options):
        if not (tf.executing_eagerly() and is_for_tpu(function.graph)):
            return call(function, *arguments, **options)
        graphs.append(function.graph)
        if function.structured_outputs is None:
            return None
        return tf.nest.map_structure(lambda output: tf.zeros((), output.dtype), function.structured_outputs)

    monkeypatch.setattr(kind, "_call_flat", call_unless_on_tpu)
    return graphs


def is_for_tpu(graph):
    return any(op.type == "TPUReplicateMetadata" for op in graph.get_operations())


def ops_on_tpu(graph):
    return [op for op in graph.get_operations() if "_tpu_replicate" in op.node_def.attr]


def lacking_xla_kernels(graph):
    """This package registers none for TPUs, so those of XLA on a CPU stand in."""
    tf.function(tf.sin, jit_compile=True)(0.0)  # the first compilation registers them
    kinds = {op.type for op in ops_on_tpu(graph)} - TPUS_OWN
    return {
        kind
        for kind in kinds
        if not any(kernel.device_type == "XLA_CPU_JIT" for kernel in get_registered_kernels_for_op(kind).kernel)
    }


def run(strategy, monkeypatch, folder, **options):
    monkeypatch.setattr(train, "make_strategy", lambda name: strategy)
    corpus = kt.Corpus.from_pairs([(f"a {word}", f"b {word}") for word in "cdefghijklmnopqr"])
    return kt.train(corpus=corpus, out=folder, strategy="tpu", batch_tokens=32, epochs=1, **options)


SIZES = {**SMALL, **LEAN, "dropout": 0.1, "vocab_size": 300}
OPTIONS = {
    "adam": {
        **SIZES,
        **{"optimizer": "adam", "schedule": "inverse_sqrt", "precision": "mixed_bfloat16", "xla": True},
        **{"accumulation_steps": 2, "clip_norm": 1.0, "ema": 0.9, "weight_decay": 0.1, "token_dropout": 0.1},
    },
    "muon": {**SIZES, "optimizer": "muon", "schedule": "linear", "recompute": True, "positions": "relative"},
    "float16": {**SIZES, "optimizer": "adam", "precision": "mixed_float16", "target_vocab_size": 300},
    "fine_tuning": {
        **{"init_from": Path(__file__).parent.parent / "fixtures/format-5/translator", "freeze": ["encoder"]},
        **{"lora_rank": 2, "checkpoint_every": 1, "average_checkpoints": 2, "decoding": {"max_length": 2}},
        **{"valid_corpus": kt.Corpus.from_pairs([("a s", "b s")]), "validate_every": 1, "patience": 3},
    },
}


@pytest.mark.parametrize("name", ["adam", pytest.param("muon", marks=needs_current_muon), "float16", "fine_tuning"])
def test_each_option_of_train_traces(strategy, programs, monkeypatch, tmp_path, name):
    run(strategy, monkeypatch, tmp_path, **OPTIONS[name])
    assert len(programs) >= 2
    assert any(op.type == "CrossReplicaSum" for graph in programs for op in graph.get_operations())
    for graph in set(programs):
        assert lacking_xla_kernels(graph) == set()
        assert all(op.outputs[0].shape.is_fully_defined() for op in ops_on_tpu(graph) if op.type == "Softmax")


def compiled_toy(strategy, **options):
    with strategy.scope():
        model = Toy()
    model.compile("sgd", kt.MaskedCrossentropy(), **options)
    return model


def test_each_shape_is_traced_once(strategy, programs):
    ids = tf.data.Dataset.range(1, 3).repeat(2).map(lambda width: tf.ones([8, width], tf.int32))
    compiled_toy(strategy).fit(ids.map(lambda ids: ((ids, ids), ids)), verbose=0, shuffle=False)
    assert (len(programs), len(set(programs))) == (4, 2)


def test_a_fit_after_a_crash_clears_the_accumulated_gradients_in_a_graph(strategy, programs):
    model = compiled_toy(strategy, accumulation_steps=2)
    crash = keras.callbacks.LambdaCallback(on_train_batch_end=lambda *_, **__: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        model.fit(*batch([2, 3]), callbacks=[crash], verbose=0)
    model.fit(*batch([2, 3]), verbose=0)
    assert len(programs) == 4  # a batch, the clearing, a batch and the update


def test_the_loss_that_is_logged_during_an_epoch_is_that_of_all_cores(strategy, programs):
    model, logged = compiled_toy(strategy), []

    def as_if_each_core_had_run(batch, logs):
        total, count = (strategy.experimental_local_results(each.value) for each in model.metrics[0].variables)
        for core, (core_total, core_count) in enumerate([(10.0, 10.0), (8.0, 2.0)]):
            total[core].assign(core_total)
            count[core].assign(core_count)

    callback = keras.callbacks.LambdaCallback(
        on_train_batch_begin=as_if_each_core_had_run, on_train_batch_end=lambda batch, logs: logged.append(logs["loss"])
    )
    model.fit(*batch([2, 3]), callbacks=[callback], verbose=0)
    assert logged == [1.5]
