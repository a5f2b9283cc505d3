"""A contestant's side of a race: it does one round for each line on standard input. Any Python can import this."""

import json
import os
import sys
import time
from pathlib import Path

import numpy as np

TASK = json.loads(sys.argv[1])
# Libraries print, so answers get a descriptor of their own.
ANSWERS = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)


def take_turns(one_round):
    """`one_round(name)` returns the work that it did, in the race's unit."""
    for line in sys.stdin:
        start = time.perf_counter()
        work = one_round(line.strip())
        seconds = time.perf_counter() - start
        # Not getrusage, whose peak starts from that of the process that started this one.
        peak = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024
        print(json.dumps({"seconds": seconds, "work": int(work), "peak_mb": peak}), file=ANSWERS, flush=True)


def batches():
    """`(source, target_in, target_out)` arrays, and their real target tokens."""
    arrays = list(np.load(TASK["batches"]).values())
    triples = [tuple(arrays[at : at + 3]) for at in range(0, len(arrays), 3)][: TASK["count"]]
    return triples, sum(np.count_nonzero(labels) for *_, labels in triples)


def requests(size, key):
    """The sentences of a decoding round, as "texts" or as "pieces", in requests of `size`."""
    rows = TASK[key][: TASK["sentences"][size]]
    return [rows[at : at + int(size)] for at in range(0, len(rows), int(size))]
