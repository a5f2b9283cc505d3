"""Training leaves glibc's allocator as it found it. Once `mallopt` is called, its thresholds never adapt again."""

import ctypes
import platform

import numpy as np
import pytest
import tensorflow as tf
from forks import fork, status
from helpers import batch
from toy_model import Toy

import keras_transformer as kt


class MallocInfo(ctypes.Structure):
    _fields_ = (("heap", ctypes.c_int * 3), ("mapped_blocks", ctypes.c_int), ("rest", ctypes.c_int * 6))


def threshold_adapts(size):
    """A block is mapped if it is larger than any that was freed before. Then the next ones of its size are not."""
    libc = ctypes.CDLL(None)
    libc.mallinfo.restype = MallocInfo

    def maps_blocks():
        before = libc.mallinfo().mapped_blocks
        blocks = [np.empty(size, "uint8") for _ in range(32)]  # more than the heap has free, and never touched
        return libc.mallinfo().mapped_blocks - before > len(blocks) // 2

    return maps_blocks() and not maps_blocks()


def train_and_look(folder):
    model = Toy()
    model.compile("sgd", kt.MaskedCrossentropy(), run_eagerly=True)
    model.fit(*batch([2, 3]), checkpoint_dir=folder, verbose=0)
    assert threshold_adapts(26 * 2**20)
    list(tf.data.Dataset.from_generator(lambda: [0], output_signature=tf.TensorSpec([], tf.int32)))
    assert not threshold_adapts(30 * 2**20)  # which is why our data sets go without it


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the allocator is not glibc's")
def test_the_threshold_still_adapts_after_fit(tmp_path):
    assert status(fork(train_and_look, tmp_path)) == 0
