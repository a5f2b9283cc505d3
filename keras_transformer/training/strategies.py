"""Choosing a `tf.distribute` strategy, and what its workers must agree on."""

import json
import os
from collections.abc import Callable

import tensorflow as tf

from keras_transformer.support.errors import InputError
from keras_transformer.support.options import check_names
from keras_transformer.training import STRATEGIES


def make_strategy(name: str) -> tf.distribute.Strategy:
    """The strategy that `--strategy` names: "auto", "single", "mirrored", "multi_worker" or "tpu".

    Call it before any op runs, because workers and TPUs can only be set up then.
    """
    check_names([name], STRATEGIES, "the strategies")
    try:
        cluster = json.loads(os.environ.get("TF_CONFIG") or "{}").get("cluster")
    except (ValueError, AttributeError):
        raise InputError('TF_CONFIG is not a JSON object. It should hold "cluster" and "task".') from None
    if name == "auto":
        several_gpus = len(tf.config.get_visible_devices("GPU")) > 1
        signs = {"multi_worker": cluster, "tpu": "TPU_NAME" in os.environ, "mirrored": several_gpus, "single": True}
        name = next(name for name, sign in signs.items() if sign)
    if name == "multi_worker":
        if not cluster:
            raise InputError("The multi_worker strategy reads its cluster from TF_CONFIG. Set that on every worker.")
        return tf.distribute.MultiWorkerMirroredStrategy()
    if name == "tpu":
        return _tpu_strategy()
    return tf.distribute.MirroredStrategy() if name == "mirrored" else tf.distribute.get_strategy()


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


def on_tpu(strategy: tf.distribute.Strategy) -> bool:
    return isinstance(strategy, tf.distribute.TPUStrategy)


def on_remote_tpu(strategy: tf.distribute.Strategy) -> bool:
    """Its input pipeline runs on the TPU's own hosts, which have no Python to read our batches with."""
    return on_tpu(strategy) and "/job:localhost/" not in strategy.extended.worker_devices[0]


def spans_workers(strategy: tf.distribute.Strategy) -> bool:
    return len(strategy.extended.worker_devices) < strategy.num_replicas_in_sync if strategy.cluster_resolver else False


def is_chief(strategy: tf.distribute.Strategy) -> bool:
    return not spans_workers(strategy) or strategy.extended.should_checkpoint


def gatherer(strategy: tf.distribute.Strategy) -> Callable[[int], list[int]]:
    """A function that every worker calls with its own number, and that gives each of them all the numbers."""
    if not spans_workers(strategy):
        return lambda number: [number]

    @tf.function(input_signature=[tf.TensorSpec([1], tf.int64)])
    def gather(number: tf.Tensor) -> tf.Tensor:
        return strategy.gather(strategy.run(tf.identity, args=(number,)), axis=0)

    return lambda number: gather([number]).numpy().tolist()
