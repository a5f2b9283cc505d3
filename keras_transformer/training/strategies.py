"""Choosing the devices to train on. `tensorflow/strategies.py` and `jax/strategies.py` do it for their back ends."""

import importlib
import logging
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeAlias

import keras

from keras_transformer.support.errors import InputError
from keras_transformer.support.options import check_names
from keras_transformer.training import STRATEGIES
from keras_transformer.training.devices import Devices, has_nvidia_gpu

logger = logging.getLogger(__name__)

Strategy: TypeAlias = Any  # of `tf.distribute` on TensorFlow, and of `keras.distribution` on JAX

UNUSED_GPU_REMEDIES = {
    "tensorflow": 'run in the checkout: pip install ".[gpu]". TF_CPP_MIN_LOG_LEVEL=0 shows the cause',
    "jax": 'run: pip install "jax[cuda12]"',
}


def make_strategy(name: str) -> Strategy:
    """The strategy that `--strategy` names: "auto", "single", "mirrored", "multi_worker" or "tpu".

    It is one of `tf.distribute` on TensorFlow, and a `keras.distribution.DataParallel` on JAX. Make the model inside
    its `scope()`. Call it before any op runs, because TensorFlow can set up workers and TPUs only then.
    """
    check_names([name], STRATEGIES, "the strategies")
    return _backend().make_strategy(name)


def strategy_of(model: keras.Model) -> Strategy:
    """The one that a compiled `ExactTraining` trains under."""
    return model._updates.strategy


def devices_of(strategy: Strategy) -> Devices:
    return _backend().devices_of(strategy)


def always_compiles(strategy: Strategy | None = None) -> bool:
    """Whether the step is compiled for each batch shape unasked: under this strategy, or else on this machine."""
    if keras.backend.backend() not in ("tensorflow", "jax"):
        return False
    return _backend().always_compiles(strategy)


def check_reads_python_batches(strategy: Strategy) -> None:
    """Refuse a strategy whose devices cannot be fed by `make_dataset`."""
    _backend().check_reads_python_batches(strategy)


def is_chief(strategy: Strategy) -> bool:
    """Whether this process is the one that validates and writes files."""
    return _backend().is_chief(strategy)


def gatherer(strategy: Strategy) -> Callable[[int], list[int]]:
    """A function that every worker calls with its own number, and that gives each of them all the numbers."""
    return _backend().gatherer(strategy)


def warn_of_unused_gpu() -> None:
    """A back end says that CUDA's libraries are missing only in its own log, which is easy to miss."""
    remedy = UNUSED_GPU_REMEDIES.get(keras.backend.backend())
    if remedy is not None and has_nvidia_gpu() and not _backend().finds_gpu():
        logger.warning(
            "This machine has an NVIDIA GPU that the back end cannot use, so the CPU does the work. "
            f"To get CUDA's libraries, {remedy}."
        )


def _backend() -> ModuleType:
    name = keras.backend.backend()
    if name not in ("tensorflow", "jax"):
        raise InputError(f"This trains on TensorFlow or JAX, and not on {name}. Set KERAS_BACKEND=tensorflow or jax.")
    return importlib.import_module(f"keras_transformer.training.{name}.strategies")
