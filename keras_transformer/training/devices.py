"""What the machine has, and how to tell the user of it."""

import json
import os
from pathlib import Path
from typing import Any, NamedTuple

from keras_transformer.support.errors import InputError

NVIDIA_DEVICES = Path("/dev")


class Devices(NamedTuple):
    """Those that a strategy trains on."""

    backend: str
    kind: str  # "CPU", "GPU" or "TPU"
    replicas: int
    product: str | None = None

    def __str__(self) -> str:
        """Such as "the CPU with JAX" or "2 x GPU (Tesla T4) with TensorFlow"."""
        devices = f"the {self.kind}" if self.replicas == 1 else f"{self.replicas} x {self.kind}"
        product = f" ({self.product})" if self.product else ""
        return f"{devices}{product} with {self.backend}"


def has_nvidia_gpu() -> bool:
    """Whether the driver shows one that the user has not hidden."""
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return not hidden and any(NVIDIA_DEVICES.glob("nvidia[0-9]*"))


def configured_cluster() -> Any:
    """The workers that TF_CONFIG names, if any."""
    try:
        return json.loads(os.environ.get("TF_CONFIG") or "{}").get("cluster")
    except (ValueError, AttributeError):
        raise InputError('TF_CONFIG is not a JSON object. It should hold "cluster" and "task".') from None
