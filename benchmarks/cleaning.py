"""What `clean` removes from a corpus as it is, and with a third of its pairs spoilt.

python benchmarks/cleaning.py train.en train.de train.fr

The third file is in a wrong language. Its lines are used again if it has too few.
"""

import argparse
import csv
import random
import tempfile
import time
from collections import Counter
from pathlib import Path

import keras_transformer as kt
from keras_transformer.support.lines import read_lines


def spoil(pairs, foreign, seed):
    """The pairs, and what was done to each."""
    spoilt, kinds = list(pairs), ["untouched"] * len(pairs)
    chosen = random.Random(seed).sample(range(len(pairs)), len(pairs) // 3)
    for part, kind in enumerate(("shuffled", "copied", "foreign")):
        rows = chosen[part::3]
        for row, other in zip(rows, rows[1:] + rows[:1], strict=True):
            targets = {"shuffled": pairs[other][1], "copied": pairs[row][0], "foreign": foreign[row % len(foreign)]}
            spoilt[row], kinds[row] = (pairs[row][0], targets[kind]), kind
    return spoilt, kinds


def report(title, pairs, kinds, translator):
    with tempfile.TemporaryDirectory() as folder:
        start = time.process_time()
        kt.clean_corpus(pairs, folder, translator=translator)
        print(f"{title}: {len(pairs):,} pairs in {time.process_time() - start:.0f} CPU seconds")
        with Path(folder, "rejected.tsv").open(encoding="utf-8-sig", newline="") as file:
            rows = list(csv.DictReader(file, dialect="excel-tab"))
    for kind, count in sorted(Counter(kinds).items()):
        reasons = Counter(row["reason"] for row in rows if kinds[int(row["pair"]) - 1] == kind)
        print(f"  {kind}: {reasons.total() / count:.2%} of {count:,} removed {dict(reasons)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("source", "target", "foreign"):
        parser.add_argument(name)
    parser.add_argument("--translator")
    parser.add_argument("--seed", type=int, default=2017)
    arguments = parser.parse_args()
    pairs = list(kt.Corpus.from_files(arguments.source, arguments.target))
    translator = arguments.translator and kt.Translator.load(arguments.translator)
    report("As it is", pairs, ["untouched"] * len(pairs), translator)
    report("Spoilt", *spoil(pairs, list(read_lines(arguments.foreign)), arguments.seed), translator)
