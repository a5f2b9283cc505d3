"""Setting up the command's own process, after its flags are read and before TensorFlow loads."""

import atexit
import gc
import logging
import os
import sys
import tempfile

EAGER_BYTES = 2000  # about where a trace starts to pay


def load_tensorflow(command: str, precision: str | None = None, xla: bool | None = None) -> None:
    """Quietly. To see its log, set TF_CPP_MIN_LOG_LEVEL=0. `precision` and `xla` are a run's settings."""
    if "keras" in sys.modules:  # a program of the user's has called `main`, and the process is theirs
        return
    os.environ["KERAS_BACKEND"] = "tensorflow"
    if trains := command in ("train", "distill", "demo"):
        from keras_transformer.training.tensorflow.cpu.process import tune_for_training

        tune_for_training(in_lanes=precision in (None, "float32") and not xla)
    # Importing and tracing make millions of objects that stay. Each collection would walk them all, as would the exit.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    if os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") != "0":
        _import_in_silence()
    if not trains:  # a run says so itself
        from keras_transformer.training.strategies import warn_of_unused_gpu

        warn_of_unused_gpu()
    from keras_transformer.support import tracing

    tracing.trace_cheaply()
    tracing.eager_bytes = 0 if command == "serve" else EAGER_BYTES


def _import_in_silence() -> None:
    """TensorFlow's first lines ignore its variable, and go straight to the file descriptor."""
    terminal = os.dup(2)
    with tempfile.TemporaryFile() as noise:
        os.dup2(noise.fileno(), 2)
        try:
            import tensorflow as tf

            tf.config.list_physical_devices()
        finally:
            os.dup2(terminal, 2)
            os.close(terminal)
    for name in ("tensorflow", "absl"):
        logging.getLogger(name).setLevel(logging.ERROR)
