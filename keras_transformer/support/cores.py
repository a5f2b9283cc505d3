"""How many cores this process may use."""

import os

LANES = 2


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def cores_per_lane() -> int:
    return max(1, usable_cores() // LANES)
