"""`keras-transformer serve` under load, on loopback.

python benchmarks/server_load.py rate t5-small newstest2014.en      one client against 16, a sentence a request
python benchmarks/server_load.py memory en-de test.en               the server's memory over 10,000 requests
"""

import argparse
import itertools
import re
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import requests

CLIENTS, ROUNDS = 16, 2


class Clients:
    def __init__(self, url):
        self.url, self.own = url, threading.local()
        self.model = requests.get(f"{url}/models").json()[0]["name"]

    def ask(self, text, kind="translate"):
        """The answer, and its seconds."""
        path, fields = {
            "translate": ("translate", {"q": text, "model": self.model}),
            "alternatives": ("translate", {"q": text, "model": self.model, "alternatives": 3, "sentences": True}),
            "predict": (f"v1/models/{self.model}:predict", {"instances": [text]}),
        }[kind]
        session, start = vars(self.own).setdefault("session", requests.Session()), time.perf_counter()
        answer = session.post(f"{self.url}/{path}", json=fields)
        answer.raise_for_status()
        return answer.json(), time.perf_counter() - start

    def ask_all(self, count, *arguments):
        with ThreadPoolExecutor(count) as pool:
            return list(pool.map(self.ask, *arguments))

    def metric(self, name):
        return float(re.search(rf"(?m)^{name} (.*)", requests.get(f"{self.url}/metrics").text)[1])


def rate(clients, texts, count):
    """One client and many take turns, so that both meet the same noise."""
    seconds, cpu, results = {1: 0, CLIENTS: 0}, {1: 0, CLIENTS: 0}, {1: [], CLIENTS: []}
    for turn, many in itertools.product(range(ROUNDS), results):
        start, used = time.perf_counter(), clients.metric("process_cpu_seconds_total")
        results[many] += clients.ask_all(many, texts[:count][turn::ROUNDS])
        seconds[many] += time.perf_counter() - start
        cpu[many] += clients.metric("process_cpu_seconds_total") - used
    print("| Clients | Sentences a second | Median, ms | 99th centile, ms | CPU ms a sentence |\n|---|---|---|---|---|")
    for many, found in results.items():
        median, slow = np.percentile([1000 * took for _, took in found], [50, 99])
        figures = f"{len(found) / seconds[many]:.2f} | {median:.0f} | {slow:.0f} | {1000 * cpu[many] / len(found):.0f}"
        print(f"| {many} | {figures} |")
    same = [
        one["translatedText"] == other["translatedText"] for (one, _), (other, _) in zip(*results.values(), strict=True)
    ]
    print(f"\n{CLIENTS} clients get {seconds[1] / seconds[CLIENTS]:.2f} times the rate of one.")
    print(f"{sum(same)} of {len(same)} translations are the same.")


def memory(clients, texts, count):
    texts, kinds = itertools.cycle(texts), itertools.cycle(["translate", "predict", "alternatives"])
    print("| Requests | Resident memory, MB |\n|---|---|")
    for tenth in range(11):
        print(
            f"| {tenth * (count // 10):,} | {clients.metric('process_resident_memory_bytes') / 1e6:.0f} |", flush=True
        )
        if tenth < 10:
            clients.ask_all(CLIENTS, itertools.islice(texts, count // 10), kinds)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measure", choices=["rate", "memory"])
    parser.add_argument("model", help="a translator or an export")
    parser.add_argument("sentences", type=Path, help="a file with one on each line")
    parser.add_argument("--requests", type=int, help="by default 128 for the rate, and 10,000 for memory")
    parser.add_argument("--engine", default="tensorflow")
    arguments = parser.parse_args()
    texts, start = list(filter(None, arguments.sentences.read_text("utf-8").split("\n"))), time.perf_counter()
    command = [sys.executable, "-m", "keras_transformer", "serve", arguments.model, "--port", "0"]
    with subprocess.Popen([*command, "--engine", arguments.engine], stdout=subprocess.PIPE, text=True) as server:
        try:
            clients = Clients((server.stdout.readline() or sys.exit(1)).split()[-1])
            cpu = clients.metric("process_cpu_seconds_total")
            print(f"The server was ready after {time.perf_counter() - start:.0f} s, and {cpu:.0f} s of CPU time.\n")
            measure, count = {"rate": (rate, 128), "memory": (memory, 10_000)}[arguments.measure]
            measure(clients, texts, arguments.requests or count)
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
