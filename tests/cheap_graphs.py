"""Most of a test's time goes into building the graph of a toy model, which then runs for a moment.

This file uses two private names of TensorFlow, `_create_c_op` and `TFE_ContextSetRunEagerOpAsFunction`.
"""

import contextlib
import functools
import gc
import io
import json

import keras
import pytest
import tensorflow as tf
from tensorflow.python import pywrap_tfe
from tensorflow.python.eager import context
from tensorflow.python.framework import ops

from keras_transformer import tracing
from keras_transformer.cli.process import EAGER_BYTES
from keras_transformer.export import replay_warmup, saved_model

scores_in_new_process = saved_model._scores_in_new_process


def trace_cheaply():
    """The graphs stay the same. An error shows the whole stack, but not the line that made the failing op."""
    ops._create_c_op = functools.partial(ops._create_c_op, extract_traceback=False)
    tf.debugging.disable_traceback_filtering()
    keras.config.disable_traceback_filtering()
    gc.set_threshold(50_000)
    # Otherwise each new kind of eager op is first made into a graph of its own.
    context.ensure_initialized()
    pywrap_tfe.TFE_ContextSetRunEagerOpAsFunction(context.context()._handle, False)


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
        patch.setattr(saved_model, "_scores_in_new_process", scores_in_this_process if taken else scores_in_new_process)
        yield


def scores_in_this_process(export):
    """The check of an export, without a new process that must import TensorFlow first."""
    with contextlib.redirect_stdout(io.StringIO()) as output:
        replay_warmup.main(str(export))
    return json.loads(output.getvalue())["score"]
