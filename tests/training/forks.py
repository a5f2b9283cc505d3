"""Real processes, forked from one that has imported TensorFlow and done nothing else. An import takes seconds."""

import ctypes
import gc
import multiprocessing
import os
import sys

from cheap_graphs import optimizing_graphs, trace_cheaply

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["keras_transformer.experiment.train", "keras_transformer.cli", "pytest"])


def fork(function, *arguments, variables=(), network_of=None, optimized=False):
    """`network_of` is the id of a process whose user and network namespaces the new one enters."""
    arguments = function, arguments, dict(variables), network_of, optimized
    process = CONTEXT.Process(target=_run, args=arguments, daemon=True)
    process.start()
    return process


def status(process):
    process.join(300)
    return process.exitcode


def _run(function, arguments, variables, network_of, optimized):
    gc.freeze()  # or a collection walks all of TensorFlow, and so copies its pages
    os.environ.update(variables)
    trace_cheaply()
    for kind in ("user", "net") if network_of else ():
        with open(f"/proc/{network_of}/ns/{kind}") as namespace:
            assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0
    with optimizing_graphs(optimized):
        sys.exit(function(*arguments))
