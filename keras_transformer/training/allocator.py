"""Has glibc keep the memory of freed tensors. Getting their pages back from the kernel can halve a CPU's speed."""

import ctypes
import os
import platform
from functools import cache

M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_THRESHOLD = -1, -2, -3  # from malloc.h
USER_SETTINGS = ("GLIBC_TUNABLES", "MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_", "MALLOC_TOP_PAD_")


def keep_freed_memory() -> None:
    """Call it before each step, as `tf.data.Dataset.from_generator` lowers the threshold to 128 KiB when it runs."""
    if (libc := _glibc()) is not None and not any(name in os.environ for name in USER_SETTINGS):
        libc.mallopt(M_MMAP_THRESHOLD, 2**25)  # the highest that it takes
        libc.mallopt(M_TRIM_THRESHOLD, 2**30)
        libc.mallopt(M_TOP_PAD, 2**26)  # or a thread's 64 MiB heaps are unmapped whenever they empty


@cache
def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
