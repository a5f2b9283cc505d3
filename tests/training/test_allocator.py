import ctypes
import platform
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from keras_transformer.training import allocator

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
    allocator.keep_freed_memory()
    before = libc.mallinfo().mapped_blocks
    blocks = [np.empty(2**24, "uint8") for _ in range(128)]  # more than the heap has free, and never touched
    assert (libc.mallinfo().mapped_blocks - before > len(blocks) // 4) == user_set


def test_a_worker_threads_heaps_stay_when_they_empty(libc):
    allocator.keep_freed_memory()

    def bytes_given_back():
        blocks = [np.empty(2**24, "uint8") for _ in range(24)]
        held = libc.mallinfo().heap[0]
        while blocks:
            blocks.pop()
        return (held - libc.mallinfo().heap[0] + 2**31) % 2**32 - 2**31  # the counter is a C int

    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(bytes_given_back).result() < 2**26
