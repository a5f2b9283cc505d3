"""`strategies.py` on JAX, where a strategy is a `keras.distribution` over the devices of one machine."""

from collections.abc import Callable
from typing import Any

import jax
import keras

from keras_transformer.support.errors import InputError
from keras_transformer.training.devices import Devices, configured_cluster


def make_strategy(name: str) -> keras.distribution.DataParallel:
    in_a_cluster = name == "auto" and configured_cluster()
    if name == "multi_worker" or in_a_cluster or jax.process_count() > 1:
        raise InputError(
            "Training on several machines needs TensorFlow's back end. Set KERAS_BACKEND=tensorflow, or use one "
            "machine, with no TF_CONFIG."
        )
    if name == "tpu" and jax.default_backend() != "tpu":
        raise InputError('JAX finds no TPU. On its own VM, run: pip install "jax[tpu]". Or choose another strategy.')
    devices = keras.distribution.list_devices()
    return keras.distribution.DataParallel(devices=devices[:1] if name == "single" else devices)


def devices_of(strategy: Any) -> Devices:
    device = jax.devices()[0]
    product = None if device.platform == "cpu" else device.device_kind
    return Devices("JAX", device.platform.upper(), strategy.device_mesh.devices.size, product)


def finds_gpu() -> bool:
    return jax.default_backend() == "gpu"


def always_compiles(strategy: Any = None) -> bool:
    return True


def check_reads_python_batches(strategy: Any) -> None:
    """All the devices are this process's own."""


def is_chief(strategy: Any) -> bool:
    return jax.process_index() == 0


def gatherer(strategy: Any) -> Callable[[int], list[int]]:
    if jax.process_count() > 1:
        raise InputError("On JAX, checkpoint_dir works in one process only. Leave it out, or use one machine.")
    return lambda number: [number]
