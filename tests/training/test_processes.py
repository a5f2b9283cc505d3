"""Real processes: two workers, and kills."""

import json
import os
import random
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from helpers import COMMAND, SMALL_FLAGS, update_error, write_pairs
from test_exact import dataset, sgd, train

from keras_transformer.training.checkpoints import Checkpoints

KILLS = int(os.environ.get("KILLS", 2))
HERE = Path(__file__).parent
LOOPBACK_UP = """
import fcntl, socket, struct, sys
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH14x", b"lo", 1))  # SIOCSIFFLAGS, IFF_UP
print(flush=True)
sys.stdin.read()
"""


@pytest.fixture
def start():
    """Starts processes that end with the test."""
    with ExitStack() as stack:

        def run(command, **options):
            process = stack.enter_context(subprocess.Popen([str(part) for part in command], **options))
            stack.callback(process.kill)
            return process

        yield run


@pytest.fixture
def start_workers(start):
    """Workers listen on every interface, so they run in a network namespace that has only loopback."""
    isolate = ["unshare", "--user", "--map-root-user", "--net"]
    if not shutil.which("unshare") or subprocess.run([*isolate, "true"], capture_output=True).returncode:
        pytest.skip("this system does not let a user make a network namespace")
    holder = start([*isolate, sys.executable, "-c", LOOPBACK_UP], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert holder.stdout.readline()
    enter = ["nsenter", f"--target={holder.pid}", "--user", "--net", "--preserve-credentials"]

    def run(command_for):
        cluster = {"worker": ["127.0.0.1:20001", "127.0.0.1:20002"]}
        configs = [json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}}) for index in range(2)]
        return [
            start(
                [*enter, *command_for(index)], env={**os.environ, "TF_CONFIG": config, "PYTHONPATH": str(HERE.parent)}
            )
            for index, config in enumerate(configs)
        ]

    return run


def train_command(folder, pairs, steps):
    source, target = write_pairs(folder, pairs[:300])
    options = f"--steps {steps} --batch-tokens 128 --vocab-size 320 --dropout 0.1 --checkpoint-every 1 --ema 0.9"
    return [*COMMAND, "train", "--source", source, "--target", target, *SMALL_FLAGS, *options.split(), "--out"]


def wait_for_progress(folder, process):
    """Until one more checkpoint has been written."""
    checkpoints, deadline = Checkpoints(folder / "checkpoints"), time.monotonic() + 300
    known = set(checkpoints.paths())
    while not set(checkpoints.paths()) - known:
        assert process.poll() is None
        assert time.monotonic() < deadline
        time.sleep(0.002)


def assert_same(left, right, name="translator.json"):  # which holds the weights' checksum
    assert (left / name).read_text() == (right / name).read_text()


def test_a_run_killed_at_random_moments_ends_bit_identical(start, pairs, tmp_path):
    command, generator = train_command(tmp_path, pairs, 40 * KILLS), random.Random(0)
    alone = start([*command, tmp_path / "alone"])
    for kill in range(KILLS):
        process = start([*command, tmp_path / "killed"])
        wait_for_progress(tmp_path / "killed", process)
        if kill % 2:
            time.sleep(generator.uniform(0, 0.3))
        while not kill % 2 and not list(
            (tmp_path / "killed/checkpoints").glob(".*.partial")
        ):  # in the middle of a save
            assert process.poll() is None
        process.kill()
        assert process.wait() == -9
    assert start([*command, tmp_path / "killed"]).wait() == alone.wait() == 0
    assert_same(tmp_path / "alone", tmp_path / "killed")
    assert_same(tmp_path / "alone", tmp_path / "killed", "log.csv")


def test_two_workers_take_the_update_of_one_device(start_workers, tmp_path):
    workers = start_workers(lambda index: [sys.executable, HERE / "worker.py", tmp_path / f"{index}.npz"])
    before, expected, history, _ = train(dataset((0, 7)), sgd(), stock=True, epochs=2)
    assert [worker.wait(300) for worker in workers] == [0, 0]
    for index in range(2):
        arrays = dict(np.load(tmp_path / f"{index}.npz"))
        assert arrays.pop("loss") == pytest.approx(history["loss"], rel=1e-5)
        assert update_error(before, expected, arrays.values()) < 1e-4


def test_two_workers_resume_after_one_is_killed(start_workers, pairs, tmp_path):
    command = train_command(tmp_path, pairs, 40)
    assert [worker.wait(300) for worker in start_workers(lambda _: [*command, tmp_path / "alone"])] == [0, 0]
    chief, other = start_workers(lambda _: [*command, tmp_path / "killed"])
    for _ in range(3):
        wait_for_progress(tmp_path / "killed", chief)
    other.kill()
    assert chief.wait(300) != 0
    assert [worker.wait(300) for worker in start_workers(lambda _: [*command, tmp_path / "killed"])] == [0, 0]
    assert_same(tmp_path / "alone", tmp_path / "killed")
