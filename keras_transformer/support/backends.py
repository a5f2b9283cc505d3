"""TensorFlow's place when Keras runs on another back end: it handles text and sound, on the CPU."""

from contextlib import suppress

import keras
import tensorflow as tf

from keras_transformer.support.errors import InputError


def leave_accelerators_to_keras() -> None:
    """Or TensorFlow's first op would take nearly all of a GPU's memory, which the model then lacks."""
    if keras.backend.backend() != "tensorflow":
        with suppress(RuntimeError):  # the program has used TensorFlow already, so its devices are settled
            tf.config.set_visible_devices([], "GPU")


def require_tensorflow(purpose: str) -> None:
    if keras.backend.backend() != "tensorflow":
        raise InputError(
            f"{purpose} needs Keras's TensorFlow back end. Set KERAS_BACKEND=tensorflow. "
            "A saved model opens on any back end."
        )
