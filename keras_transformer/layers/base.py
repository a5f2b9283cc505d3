"""The class that our layers start from."""

from typing import Any

import keras

from keras_transformer.layers.checks import check_not_ragged


class PaddedLayer(keras.Layer):
    """A layer over rows of one length. It refuses ragged ones before Keras stumbles over them."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        check_not_ragged(self, *args, *kwargs.values())
        return super().__call__(*args, **kwargs)
