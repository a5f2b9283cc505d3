"""Options that TensorFlow reads as it loads."""

import os
import platform

from keras_transformer.support.cores import cores_per_lane


def tune_for_training(*, in_lanes: bool = True) -> None:
    """The options that train fastest on x86. A variable that the user has set stays as it is.

    Args:
        in_lanes: Whether training will take the fast step. The plain step has no lanes, so its ops need every core.
    """
    if platform.machine() == "x86_64" and os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1") == "1" and in_lanes:
        os.environ.setdefault("TF_NUM_INTRAOP_THREADS", str(cores_per_lane()))  # oneDNN ignores a lane's limit
