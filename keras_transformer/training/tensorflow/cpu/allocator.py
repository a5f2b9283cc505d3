"""Has glibc keep the memory of freed tensors. Getting their pages back from the kernel can halve a CPU's speed."""

import ctypes
import os
import platform
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_THRESHOLD = -1, -2, -3  # from malloc.h
USER_SETTINGS = ("GLIBC_TUNABLES", "MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_", "MALLOC_TOP_PAD_")
# The threshold for mapping is the highest that glibc takes. Without the pad, a thread's heaps go whenever they empty.
KEEPING = {M_MMAP_THRESHOLD: 2**25, M_TRIM_THRESHOLD: 2**30, M_TOP_PAD: 2**26}
# glibc cannot be told to adapt again. These are where its own adapting ends, in a process that frees large blocks.
USUAL = {M_MMAP_THRESHOLD: 2**25, M_TRIM_THRESHOLD: 2**26, M_TOP_PAD: 2**17}
TRIM_SECONDS = 0.5

_holders: list[object] = []


@contextmanager
def keeping_freed_memory() -> Iterator[None]:
    """The memory goes back to the system when the outermost of these blocks ends."""
    _holders.append(object())
    try:
        renew()
        yield
    finally:
        _holders.pop()
        if not _holders and (libc := _set(USUAL)):
            libc.malloc_trim(0)


def renew() -> None:
    """Call it before each step, as `tf.data.Dataset.from_generator` lowers the threshold to 128 KiB when it runs."""
    if _holders:
        _set(KEEPING)


@contextmanager
def giving_back_meanwhile() -> Iterator[None]:
    """Around a graph's first run, in which TensorFlow optimizes it and then, with no pause, fills the activations.

    What optimizing frees is in pieces too small for tensors, so keeping it would only raise the peak.
    """
    if not _holders or (libc := _set(KEEPING)) is None:
        yield
        return
    ended = threading.Event()

    def give_back() -> None:
        while not ended.wait(TRIM_SECONDS):
            libc.malloc_trim(0)

    thread = threading.Thread(target=give_back)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


def _set(settings: dict[int, int]) -> ctypes.CDLL | None:
    if (libc := _glibc()) is None or any(name in os.environ for name in USER_SETTINGS):
        return None
    for setting, value in settings.items():
        libc.mallopt(setting, value)
    return libc


@cache
def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
