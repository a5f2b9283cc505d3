"""Real processes: two workers, and kills."""

import json
import os
import random
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack

import numpy as np
import pytest
from forks import fork, status
from helpers import SMALL_FLAGS, update_error, write_pairs
from test_exact import dataset, sgd, train
from worker import work

from keras_transformer.cli import main
from keras_transformer.training.checkpoints import Checkpoints

KILLS = int(os.environ.get("KILLS", 2))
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

        def run(function, argument, **options):
            process = fork(function, argument, **options)
            stack.callback(process.kill)
            return process

        yield run


@pytest.fixture
def start_workers(start):
    """Workers listen on every interface, so they run in a network namespace that has only loopback."""
    isolate = ["unshare", "--user", "--map-root-user", "--net"]
    if not shutil.which("unshare") or subprocess.run([*isolate, "true"], capture_output=True).returncode:
        pytest.skip("this system does not let a user make a network namespace")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*isolate, sys.executable, "-c", LOOPBACK_UP], **pipes) as holder:
        assert holder.stdout.readline()

        def run(function, argument_for, **options):
            cluster = {"worker": ["127.0.0.1:20001", "127.0.0.1:20002"]}
            configs = [json.dumps({"cluster": cluster, "task": {"type": "worker", "index": at}}) for at in range(2)]
            return [
                start(function, argument_for(index), variables={"TF_CONFIG": config}, network_of=holder.pid, **options)
                for index, config in enumerate(configs)
            ]

        yield run


def train_command(folder, pairs, steps, *more):
    source, target = write_pairs(folder, pairs[:300])
    options = f"--steps {steps} --batch-tokens 128 --vocab-size 320 --dropout 0.1 --checkpoint-every 1 --ema 0.9"
    options += " --optimizer adam --no-text-handling"
    flags = ["--source", source, "--target", target, *SMALL_FLAGS, *options.split(), *more]
    return lambda name: [str(part) for part in ("train", *flags, "--out", folder / name)]


def wait_for_progress(folder, process):
    """Until one more checkpoint has been written."""
    checkpoints, deadline = Checkpoints(folder / "checkpoints"), time.monotonic() + 300
    known = set(checkpoints.paths())
    while not set(checkpoints.paths()) - known:
        assert process.is_alive()
        assert time.monotonic() < deadline
        time.sleep(0.02)


def assert_same(left, right, name="translator.json"):  # which holds the weights' checksum
    assert (left / name).read_text() == (right / name).read_text()


def test_a_run_killed_at_random_moments_ends_bit_identical(start, pairs, tmp_path):
    command, generator = train_command(tmp_path, pairs, 25 * KILLS), random.Random(0)
    alone = start(main, command("alone"))
    for kill in range(KILLS):
        process = start(main, command("killed"))
        wait_for_progress(tmp_path / "killed", process)
        if kill % 2:
            time.sleep(generator.uniform(0, 0.1))
        while not kill % 2 and not list(
            (tmp_path / "killed/checkpoints").glob(".*.partial")
        ):  # in the middle of a save
            assert process.is_alive()
        process.kill()
        assert status(process) == -9
    assert status(start(main, command("killed"))) == status(alone) == 0
    assert_same(tmp_path / "alone", tmp_path / "killed")
    assert_same(tmp_path / "alone", tmp_path / "killed", "log.csv")


def test_two_workers_take_the_update_of_one_device(start_workers, tmp_path):
    workers = start_workers(work, lambda index: tmp_path / f"{index}.npz", optimized=True)
    before, expected, history, _ = train(dataset((0, 7)), sgd(), stock=True, epochs=2)
    assert [status(worker) for worker in workers] == [0, 0]
    for index in range(2):
        arrays = dict(np.load(tmp_path / f"{index}.npz"))
        assert arrays.pop("loss") == pytest.approx(history["loss"], rel=1e-5)
        assert update_error(before, expected, arrays.values()) < 1e-4


def test_two_workers_resume_after_one_is_killed(start_workers, pairs, tmp_path):
    """Its last checkpoint is taken away, and the resumed run must write that one again."""
    command = train_command(tmp_path, pairs, 1000, "--schedule", "inverse_sqrt", "--warmup-steps", 2)("run")
    chief, other = start_workers(main, lambda _: command)
    for _ in range(3):
        wait_for_progress(tmp_path / "run", chief)
    other.kill()
    assert status(chief) != 0
    last = Checkpoints(tmp_path / "run/checkpoints").paths()[-1]
    expected = dict(np.load(last.rename(tmp_path / "expected.npz")))
    steps = json.loads(str(expected.pop("state")))["iterations"]
    assert [status(worker) for worker in start_workers(main, lambda _: [*command, f"--steps={steps}"])] == [0, 0]
    resumed = np.load(last)
    for name, array in expected.items():  # the workers' shares of a metric are restored as their rounded sum
        np.testing.assert_allclose(resumed[name], array, rtol=1e-6 if name.startswith("metrics/") else 0, err_msg=name)
    assert (tmp_path / "run/translator.json").exists()
