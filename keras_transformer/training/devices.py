"""Telling the user which devices do the work."""

import logging
import os
from collections import Counter
from pathlib import Path

import tensorflow as tf

logger = logging.getLogger(__name__)

NVIDIA_DEVICES = Path("/dev")


def describe_devices(strategy: tf.distribute.Strategy) -> str:
    """Such as "the CPU" or "2 x GPU (Tesla T4)"."""
    gpus = tf.config.get_visible_devices("GPU")
    if strategy is tf.distribute.get_strategy() and not tf.distribute.has_strategy():
        kinds = ["GPU" if gpus else "CPU"]
    else:
        kinds = [tf.DeviceSpec.from_string(device).device_type for device in strategy.extended.worker_devices]
    kind, count = Counter(kinds).most_common(1)[0][0], strategy.num_replicas_in_sync
    model = tf.config.experimental.get_device_details(gpus[0]).get("device_name") if kind == "GPU" else None
    return (f"the {kind}" if count == 1 else f"{count} x {kind}") + (f" ({model})" if model else "")


def warn_of_unused_gpu() -> None:
    """TensorFlow says that CUDA's libraries are missing only in its own log, which is easy to miss."""
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if not hidden and any(NVIDIA_DEVICES.glob("nvidia[0-9]*")) and not tf.config.list_physical_devices("GPU"):
        logger.warning(
            "This machine has an NVIDIA GPU that TensorFlow cannot use, so the CPU does the work. To get CUDA's "
            'libraries, run in the checkout: pip install ".[gpu]". TF_CPP_MIN_LOG_LEVEL=0 shows the cause.'
        )
