"""Contestants in environments and processes of their own, taking turns so that all meet the same noise."""

import json
import os
import statistics
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

HERE = Path(__file__).resolve().parent
WORK = HERE / ".work"
REQUIREMENTS = {
    "opennmt": ["OpenNMT-tf==2.32.0", "tensorflow==2.13.1"],  # needs Python 3.11
    "kerashub": ["keras-hub==0.32.0", "keras==3.15.1", "tensorflow==2.22.0", "jax==0.10.2"],
}
# The allocator's settings that suit the peers best. We run without them.
KEEP_MEMORY = {
    "MALLOC_ARENA_MAX": "1",
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**30),
    "MALLOC_TOP_PAD_": str(2**26),
}


@dataclass
class Contestant:
    name: str
    environment: str
    script: str
    task: dict = field(default_factory=dict)
    variables: dict = field(default_factory=dict)


def python_of(environment):
    if environment == "ours":  # which has PyTorch, transformers, CTranslate2 and JAX too
        return sys.executable
    folder = WORK / environment
    if not (folder / "ready").exists():
        print(f"Installing {environment}.", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run(
            [folder / "bin/python", "-m", "pip", "install", "--quiet", *REQUIREMENTS[environment]], check=True
        )
        (folder / "ready").touch()
    return folder / "bin/python"


def race(contestants, task, events, rounds):
    """`{event: {name: summary}}`, each over `rounds` turns that follow one to warm up."""
    with ExitStack() as stack:
        log, processes = stack.enter_context((WORK / "contestants.log").open("a")), {}
        for each in contestants:
            command = [
                python_of(each.environment),
                HERE / "contestants" / each.script,
                json.dumps({**task, **each.task}),
            ]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log, "text": True}
            variables = {**os.environ, "CUDA_VISIBLE_DEVICES": "", **each.variables}
            processes[each.name] = stack.enter_context(subprocess.Popen(command, env=variables, **pipes))

        def ask(name, event):
            if processes[name].poll() is None:
                print(event, file=processes[name].stdin, flush=True)

        def hear(name):
            answer = processes[name].stdout.readline()
            print(f"{name}: {answer}", end="", file=log, flush=True)
            return json.loads(answer) if answer else sys.exit(f"{name} failed. See {log.name}.")

        def turn(name, event):
            ask(name, event)
            return hear(name)

        results = {}
        for event in events:
            for name in processes:  # all warm up at once, as that is not timed
                ask(name, event)
            for name in processes:
                hear(name)
            turns = [{name: turn(name, event) for name in processes} for _ in range(rounds)]
            results[event] = {name: _summary([each[name] for each in turns]) for name in processes}
        return results


def _summary(answers):
    seconds = [answer["seconds"] for answer in answers]
    median = statistics.median(seconds)
    return {**answers[-1], "seconds": median, "spread": (max(seconds) - min(seconds)) / median, "fastest": min(seconds)}


def print_table(title, header, rows):
    lines = [header, ["---"] * len(header), *rows]
    print(f"\n{title}\n", *(f"| {' | '.join(map(str, line))} |" for line in lines), sep="\n", flush=True)
