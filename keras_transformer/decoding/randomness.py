"""Random numbers that depend only on a seed, a stream and a position, and are the same on every back end.

They come from an integer hash. A back end's own generator cannot give each row of a batch its own stream.
"""

from typing import Any

import numpy as np
from keras import ops

from keras_transformer.layers.tensors import Tensor

MODULUS = 1_999_999_973  # below 2^31, and far from a power of 2


def within_int32(numbers: Any) -> Any:
    """Seeds or streams of any size, folded so that int32 holds them. JAX has no int64."""
    return (numbers if hasattr(numbers, "dtype") else np.asarray(numbers, np.int64)) % MODULUS


def stream_keys(seed: Any, streams: Any, samples: int) -> Tensor:
    """`[streams * samples]`: a key for each sample of each stream."""
    seed, streams = (ops.cast(ops.convert_to_tensor(within_int32(each)), "int32") for each in (seed, streams))
    keys = ops.expand_dims(_mixed(_mixed(seed + 1) + streams), 1)
    return ops.reshape(_mixed(keys ^ _mixed(ops.arange(samples, dtype="int32") + 1)), (-1,))


def uniform(keys: Tensor, position: Tensor) -> Tensor:
    """For each key, a number above 0 and at most 1."""
    bits = _mixed(keys + _mixed(position + 1)) & (2**24 - 1)  # as many as float32 holds
    return ops.cast(bits + 1, "float32") / 2**24


def _mixed(x: Tensor) -> Tensor:
    """MurmurHash3's last step: each bit of an int32 changes half of the result's. The products wrap around."""
    x = (x ^ _shifted_right(x, 16)) * (0x85EBCA6B - 2**32)
    x = (x ^ _shifted_right(x, 13)) * (0xC2B2AE35 - 2**32)
    return x ^ _shifted_right(x, 16)


def _shifted_right(x: Tensor, bits: int) -> Tensor:
    """With zeros coming in at the left, whatever the sign."""
    return (x // 2**bits) & (2 ** (32 - bits) - 1)
