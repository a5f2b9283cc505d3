"""Most of a test's time goes into building the graph of a toy model, which then runs for a moment.

This file uses two private names of TensorFlow, `TFE_ContextSetRunEagerOpAsFunction` and `_create_c_op`.
"""

import contextlib
import functools
import gc

import pytest
import tensorflow as tf
from cpp_loader import Server
from tensorflow.python import pywrap_tfe
from tensorflow.python.eager import context
from tensorflow.python.framework import ops

from keras_transformer.cli.process import EAGER_BYTES
from keras_transformer.export import replay_warmup, saved_model
from keras_transformer.support import lanes, tracing
from keras_transformer.translation import signatures

in_new_process = saved_model._new_process


def trace_cheaply():
    """The graphs stay the same."""
    tracing.trace_cheaply()
    ops._create_c_op = functools.partial(ops._create_c_op, extract_traceback=False)
    gc.set_threshold(50_000)


def run_eager_ops_as_graphs(wanted):
    """TensorFlow makes each new kind of eager op into a graph of its own, which doubles the time of a first call."""
    context.ensure_initialized()
    pywrap_tfe.TFE_ContextSetRunEagerOpAsFunction(context.context()._handle, wanted)


@contextlib.contextmanager
def optimizing_graphs(wanted):
    """Whether TensorFlow's optimizer, Grappler, rewrites a graph before its first run."""
    was_off = tf.config.optimizer.get_experimental_options()["disable_meta_optimizer"]
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": not wanted})
    try:
        yield
    finally:
        tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": was_off})


@contextlib.contextmanager
def shortcuts(taken):
    """With them, a stage's first few texts go op by op, no graph is optimized, and an export is checked here."""
    with optimizing_graphs(not taken), pytest.MonkeyPatch.context() as patch:
        patch.setattr(tracing, "eager_bytes", EAGER_BYTES if taken else 0)
        patch.setattr(saved_model, "_new_process", in_this_process if taken else in_new_process)
        yield


def in_this_process():
    """The check of an export, without a new process that must import TensorFlow first."""
    return contextlib.nullcontext(lambda draft: replay_warmup.warmup_scores(str(draft)))


def quickly_served(translator, folder, optimized=False, **options):
    """A server of the export's best translation. It has no lanes and no `n_best`, and only its scores are checked."""
    functions, write_warmup = signatures.signature_functions, saved_model._write_warmup

    def without_n_best(pipeline):
        return {name: function for name, function in functions(pipeline).items() if name != "n_best"}

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lanes, "WIDEST_IN_LANES", 0)
        patch.setattr(signatures, "signature_functions", without_n_best)
        patch.setattr(saved_model, "_write_warmup", lambda draft, each: write_warmup(draft, {"score": each["score"]}))
        return Server(translator.export(folder, **options), optimized=optimized)
