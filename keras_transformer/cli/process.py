"""Setting up the command's own process, after its flags are read and before TensorFlow loads."""

import atexit
import gc
import importlib.util
import logging
import os
import sys
import tempfile

from keras_transformer.support.errors import InputError

logger = logging.getLogger(__name__)

EAGER_BYTES = 2000  # about where a trace starts to pay
TRAINING_COMMANDS = ("train", "distill", "demo")
TENSORFLOW_COMMANDS = ("export", "demo")  # they write a SavedModel


def load_tensorflow(command: str, precision: str | None = None, xla: bool | None = None, d_model: int = 0) -> None:
    """Quietly. To see its log, set TF_CPP_MIN_LOG_LEVEL=0. The other arguments describe a run, if known.

    TensorFlow handles the text on every back end, so it is loaded even where JAX runs the model.
    """
    if "keras" in sys.modules:  # a program of the user's has called `main`, and the process is theirs
        return
    backend = os.environ["KERAS_BACKEND"] = _choose_backend(command)
    trains = command in TRAINING_COMMANDS
    if trains and backend == "tensorflow":
        from keras_transformer.training.tensorflow.cpu.process import WIDE, tune_for_training

        tune_for_training(in_lanes=precision in (None, "float32") and not xla and d_model < WIDE)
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


def _choose_backend(command: str) -> str:
    """The one that KERAS_BACKEND names, if the command can use it."""
    chosen = os.environ.get("KERAS_BACKEND") or "tensorflow"
    usable = ("tensorflow",) if command in TENSORFLOW_COMMANDS else ("tensorflow", "jax")
    if chosen not in usable:
        logger.warning(f"{command} cannot use KERAS_BACKEND={chosen}, so it runs on TensorFlow.")
        return "tensorflow"
    if importlib.util.find_spec(chosen) is None:
        raise InputError(f"KERAS_BACKEND is {chosen}, which is not installed. Run: pip install {chosen}")
    return chosen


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
