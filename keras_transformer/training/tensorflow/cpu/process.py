"""Options that TensorFlow reads as it loads."""

import os
import platform

from keras_transformer.support.cores import cores_per_lane

WIDE = 512  # from this d_model on, lanes save under a tenth of the time, and cost a second set of gradients


def tune_for_training(*, in_lanes: bool = True) -> None:
    """The options that train fastest on x86. A variable that the user has set stays as it is.

    Args:
        in_lanes: Whether a narrow model will take the fast step. Anything else needs every core for each op.
    """
    if platform.machine() != "x86_64":
        return
    uses_onednn = os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1") == "1"
    if uses_onednn and in_lanes:  # oneDNN ignores a lane's own limit on threads
        os.environ.setdefault("TF_NUM_INTRAOP_THREADS", str(cores_per_lane()))
