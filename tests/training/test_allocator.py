import ctypes
import mmap
import platform
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import keras
import numpy as np
import pytest
from helpers import batch, small_model

import keras_transformer as kt
from keras_transformer.training.tensorflow.cpu import allocator

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the allocator is not glibc's")


class MallocInfo(ctypes.Structure):
    _fields_ = (("heap", ctypes.c_int * 3), ("mapped_blocks", ctypes.c_int), ("rest", ctypes.c_int * 6))


@pytest.fixture
def libc(monkeypatch):
    """With none of the user's settings."""
    for name in allocator.USER_SETTINGS:
        monkeypatch.delenv(name, raising=False)
    library = ctypes.CDLL(None)
    library.mallinfo.restype = MallocInfo
    return library


@pytest.mark.parametrize("user_set", [False, True])
def test_large_blocks_come_from_the_heap_unless_the_user_has_chosen(user_set, libc, monkeypatch):
    if user_set:
        monkeypatch.setenv("MALLOC_MMAP_THRESHOLD_", "131072")
    libc.mallopt(allocator.M_MMAP_THRESHOLD, 2**17)  # as from_generator leaves it
    with allocator.keeping_freed_memory():
        before = libc.mallinfo().mapped_blocks
        blocks = [np.empty(2**24, "uint8") for _ in range(128)]  # more than the heap has free, and never touched
    assert (libc.mallinfo().mapped_blocks - before > len(blocks) // 4) == user_set


def test_a_worker_threads_heaps_stay_when_they_empty(libc):
    def bytes_given_back():
        blocks = [np.empty(2**24, "uint8") for _ in range(24)]
        held = libc.mallinfo().heap[0]
        while blocks:
            blocks.pop()
        return (held - libc.mallinfo().heap[0] + 2**31) % 2**32 - 2**31  # the counter is a C int

    with allocator.keeping_freed_memory(), ThreadPoolExecutor(1) as pool:
        assert pool.submit(bytes_given_back).result() < 2**26


def resident_mb():
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE / 2**20


def test_a_graphs_first_run_gives_freed_memory_back_as_it_goes(libc, monkeypatch):
    real, trimmed, threads = allocator._glibc(), threading.Event(), threading.active_count()
    monkeypatch.setattr(allocator, "TRIM_SECONDS", 0.001)
    monkeypatch.setattr(real, "malloc_trim", lambda _: trimmed.set())
    with allocator.keeping_freed_memory(), allocator.giving_back_meanwhile():
        assert trimmed.wait(60)
    assert threading.active_count() <= threads


def test_fit_keeps_freed_memory_through_validation_and_gives_it_back_at_the_end(libc):
    held = []

    def use_and_free(*_):
        blocks = [np.ones(2**24, "uint8") for _ in range(24)]
        blocks.clear()
        held.append(resident_mb())

    model = small_model()
    model.compile("sgd", kt.MaskedCrossentropy(), run_eagerly=True)
    after_validation = keras.callbacks.LambdaCallback(on_epoch_end=use_and_free)
    model.fit(*batch([2]), validation_data=batch([2]), callbacks=[after_validation], verbose=0)
    assert resident_mb() < held[0] - 300
