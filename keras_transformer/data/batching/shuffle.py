"""A seeded permutation that is computed and never stored, so that shuffling takes no memory."""

from collections.abc import Sequence

import numpy as np

ROUNDS = 8


def permute(indexes: np.ndarray, size: int, seed: Sequence[int]) -> np.ndarray:
    """Where a random permutation of `range(size)` sends each of `indexes`.

    A Feistel network permutes the next power of four, and is applied again to what lands past `size`.
    """
    half = np.uint64(max(2, ((size - 1).bit_length() + 1) // 2))
    low_bits = (np.uint64(1) << half) - np.uint64(1)
    keys = np.random.SeedSequence(list(seed)).generate_state(ROUNDS, np.uint64)
    result = np.array(indexes, np.uint64)
    outside = np.ones(len(result), bool)
    while outside.any():
        left, right = result[outside] >> half, result[outside] & low_bits
        for key in keys:
            mixed = (right ^ key) * np.uint64(0x9E3779B97F4A7C15)
            mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
            left, right = right, left ^ (mixed >> (np.uint64(64) - half))
        result[outside] = (left << half) | right
        outside = result >= size
    return result.astype(np.int64)
