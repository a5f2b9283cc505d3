"""A front end for sound."""

from typing import Any

import keras
from keras import ops

from keras_transformer.layers.positions import PositionalEncoding
from keras_transformer.layers.saving import register


@register
class AudioFrontEnd(keras.Model):
    """Two convolutions, and then positions: a spectrogram `[batch, frames, bins]` to `[batch, frames / 2, d_model]`.

    It has no mask, as a recording is filled up with silence, which the model hears.

    Args:
        bins: The spectrogram's width.
        d_model: Width of the vectors.
        max_length: How many positions are learned. By default they are sinusoids.
    """

    def __init__(self, bins: int, d_model: int, max_length: int | None = None, **kwargs: Any) -> None:
        shared = {"dtype": kwargs.pop("dtype", None)}
        frames = x = keras.Input((None, bins), name="frames")
        for name, stride in (("first", 1), ("second", 2)):
            x = ops.pad(x, ((0, 0), (1, 1), (0, 0)))  # "same" would pad only the end at a stride of 2
            x = keras.layers.Conv1D(d_model, 3, stride, activation="gelu", **shared, name=name)(x)
        x = PositionalEncoding(learned=bool(max_length), max_length=max_length or 1, **shared, name="positions")(x)
        super().__init__(frames, x, **{"name": "audio", **kwargs})
        self.bins, self.d_model, self.max_length = bins, d_model, max_length

    def get_config(self) -> dict[str, Any]:
        return {"bins": self.bins, "d_model": self.d_model, "max_length": self.max_length, "name": self.name}
