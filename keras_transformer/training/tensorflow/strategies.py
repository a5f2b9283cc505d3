"""`strategies.py` on TensorFlow, where a strategy is one of `tf.distribute`."""

import os
from collections.abc import Callable

import tensorflow as tf

from keras_transformer.support.errors import InputError
from keras_transformer.training.devices import Devices, configured_cluster


def make_strategy(name: str) -> tf.distribute.Strategy:
    if name == "auto":
        name = _suited_to_the_machine()
    if name == "multi_worker":
        if not configured_cluster():
            raise InputError("The multi_worker strategy reads its cluster from TF_CONFIG. Set that on every worker.")
        return tf.distribute.MultiWorkerMirroredStrategy()
    if name == "tpu":
        return _tpu_strategy()
    return tf.distribute.MirroredStrategy() if name == "mirrored" else tf.distribute.get_strategy()


def _suited_to_the_machine() -> str:
    if configured_cluster():
        return "multi_worker"
    if "TPU_NAME" in os.environ:
        return "tpu"
    return "mirrored" if len(tf.config.get_visible_devices("GPU")) > 1 else "single"


def _tpu_strategy() -> tf.distribute.Strategy:
    name = os.environ.get("TPU_NAME", "local")
    try:
        resolver = tf.distribute.cluster_resolver.TPUClusterResolver(name)
        if name != "local":
            tf.config.experimental_connect_to_cluster(resolver)
        tf.tpu.experimental.initialize_tpu_system(resolver)
    except (ValueError, RuntimeError, ImportError, tf.errors.OpError) as error:
        cause = getattr(error, "message", str(error)).strip().partition("\n")[0]
        raise InputError(
            f"The TPU {name!r} cannot be used ({cause:.200}). A TPU needs its own VM, and the package tensorflow-tpu "
            "in place of tensorflow: see docs/distribution.md#tpus. Or choose another --strategy."
        ) from error
    return tf.distribute.TPUStrategy(resolver)


def devices_of(strategy: tf.distribute.Strategy) -> Devices:
    gpus = tf.config.get_visible_devices("GPU")
    if strategy is tf.distribute.get_strategy() and not tf.distribute.has_strategy():
        kind = "GPU" if gpus else "CPU"
    else:
        kind = tf.DeviceSpec.from_string(strategy.extended.worker_devices[0]).device_type
    product = tf.config.experimental.get_device_details(gpus[0]).get("device_name") if kind == "GPU" else None
    return Devices("TensorFlow", kind, strategy.num_replicas_in_sync, product)


def finds_gpu() -> bool:
    return bool(tf.config.list_physical_devices("GPU"))


def always_compiles(strategy: tf.distribute.Strategy | None = None) -> bool:
    if strategy is None:
        return bool(tf.config.list_logical_devices("TPU"))
    return on_tpu(strategy)


def check_reads_python_batches(strategy: tf.distribute.Strategy) -> None:
    """A remote TPU's input pipeline runs on its own hosts, which have no Python."""
    if on_tpu(strategy) and "/job:localhost/" not in strategy.extended.worker_devices[0]:
        raise InputError("A remote TPU cannot read this process's batches. Train on its own VM, with TPU_NAME=local.")


def on_tpu(strategy: tf.distribute.Strategy) -> bool:
    return isinstance(strategy, tf.distribute.TPUStrategy)


def spans_workers(strategy: tf.distribute.Strategy) -> bool:
    if strategy.cluster_resolver is None:
        return False
    return len(strategy.extended.worker_devices) < strategy.num_replicas_in_sync


def is_chief(strategy: tf.distribute.Strategy) -> bool:
    return not spans_workers(strategy) or strategy.extended.should_checkpoint


def gatherer(strategy: tf.distribute.Strategy) -> Callable[[int], list[int]]:
    if not spans_workers(strategy):
        return lambda number: [number]

    @tf.function(input_signature=[tf.TensorSpec([1], tf.int64)])
    def gather(number: tf.Tensor) -> tf.Tensor:
        return strategy.gather(strategy.run(tf.identity, args=(number,)), axis=0)

    return lambda number: gather([number]).numpy().tolist()
