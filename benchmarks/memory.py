"""Whether memory stays flat: as a corpus grows, as a file to translate grows, and as a server works."""

import argparse
import os
import random
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from race import HERE, print_table

import keras_transformer as kt

COMMAND = [sys.executable, "-m", "keras_transformer"]


def measure(*arguments):
    """The CPU seconds and the peak MB of one command."""
    process = subprocess.Popen([*COMMAND, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{arguments[0]} failed.")
    return [f"{usage.ru_utime + usage.ru_stime:.0f}", f"{usage.ru_maxrss / 1024:,.0f}"]


def write_numbers(path, count, side, most):
    """Lines of 1 to `most` number words. Both sides draw the same numbers."""
    generator, words = random.Random(0), [pair[side] for pair in kt.number_words(10_000)]
    with path.open("w", encoding="utf-8") as file:
        for _ in range(count):
            print(*generator.choices(words, k=generator.randint(1, most)), file=file)
    return path


def corpus(folder, translator):
    rows = []
    for count in (300_000, 3_000_000):
        source, target = (write_numbers(folder / f"train.{side}", count, side, 4) for side in (0, 1))
        rows.append(
            [
                f"{count:,}",
                *measure("train", "--source", source, "--target", target, "--steps", 1, "--out", folder / str(count)),
            ]
        )
    print_table("train --steps 1", ["Pairs", "CPU seconds", "Peak MB"], rows)


def translation(folder, translator):
    rows = [
        [f"{count:,}", *measure("translate", translator, "--input", write_numbers(folder / "input", count, 0, 1))]
        for count in (10_000, 100_000)
    ]
    print_table("translate", ["Lines", "CPU seconds", "Peak MB"], rows)


def serving(folder, translator):
    sys.path.append(str(HERE.parent / "tests"))
    from cpp_loader import Server

    subprocess.run([*COMMAND, "export", translator, folder / "export"], check=True, stdout=subprocess.DEVNULL)
    server, texts, rows = Server(folder / "export/1"), [source.encode() for source, _ in kt.number_words(1000)], []

    def timed(name, work):
        start = time.process_time()
        result, resident = work(), int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()
        rows.append([name, f"{time.process_time() - start:.1f}", f"{resident / 2**20:,.0f}"])
        return result

    requests = [texts[at : at + 1 + at % 3] for at in range(500)]
    expected = timed("500 requests, 1 thread", lambda: [server.predict(text=request) for request in requests])
    with ThreadPoolExecutor(8) as pool:
        for done in range(500, 2001, 500):
            if (
                timed(f"8 threads, to {done:,}", lambda: list(pool.map(lambda r: server.predict(text=r), requests)))
                != expected
            ):
                sys.exit("The threads got other answers.")
    timed(
        "An empty, a broken and a 20 MB row", lambda: server.predict(text=[b"", b"\xff", b"x" * 20_000_000, texts[0]])
    )
    mixed = [b" ".join([text] * (100 if at % 50 == 0 else 1 + at % 4)) for at, text in enumerate(texts)]
    timed("1,000 rows of 1 to 100 numbers", lambda: server.predict(text=mixed))
    print_table("The C++ loader", ["", "CPU seconds", "Resident MB after"], rows)


def main():
    parts = {part.__name__: part for part in (corpus, translation, serving)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--translator", help="What `demo --out` wrote. By default the demo is run.")
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        translator = arguments.translator or Path(folder, "demo")
        if arguments.translator is None:
            measure("demo", "--out", translator)
        for part in arguments.parts:
            parts[part](Path(folder), translator)


if __name__ == "__main__":
    main()
