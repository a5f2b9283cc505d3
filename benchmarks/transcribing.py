"""whisper-tiny beside transformers and faster-whisper: greedy, from samples to text. It prints Markdown."""

import argparse
from itertools import cycle, islice

import numpy as np
from race import KEEP_MEMORY, REQUIREMENTS, WORK, Contestant, print_table, race

from keras_transformer.speech import RATE
from keras_transformer.speech.audio import Recording

REQUIREMENTS["whisper"] = ["torch==2.13.0", "transformers==5.27.1", "faster-whisper==1.2.1"]
CONTESTANTS = [
    Contestant("keras_transformer", "ours", "transcribe_ours.py"),
    Contestant("transformers", "whisper", "transcribe_transformers.py", variables=KEEP_MEMORY),
    Contestant("faster-whisper", "whisper", "transcribe_faster_whisper.py", variables=KEEP_MEMORY),
    Contestant("keras_transformer, onnx-int8", "ours", "transcribe_ours.py", {"engine": "onnx-int8"}),
    Contestant(
        "faster-whisper, int8", "whisper", "transcribe_faster_whisper.py", {"quantization": "int8"}, KEEP_MEMORY
    ),
]
EVENTS = {"each": "One clip at a time", "all": "All clips in one call", "long": "One long recording"}
LONG_SECONDS = 90


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clips", nargs="+", help="A few recordings of English sentences, each under 30 s.")
    parser.add_argument("--model", default="openai/whisper-tiny")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()

    clips = [Recording(path).read() for path in arguments.clips]
    with_pauses = [np.pad(clip, (0, RATE)) for clip in clips]
    count = round(LONG_SECONDS * RATE / np.mean([len(each) for each in with_pauses]))
    WORK.mkdir(exist_ok=True)
    np.savez(WORK / "speech.npz", *clips, np.concatenate(list(islice(cycle(with_pauses), count))))
    task = {"published": arguments.model, "recordings": str(WORK / "speech.npz"), "work": str(WORK)}

    for event, results in race(CONTESTANTS, task, EVENTS, arguments.rounds).items():
        ours = results[CONTESTANTS[0].name]["seconds"]
        rows = [
            [name, f"{each['seconds']:.2f}", f"{each['spread']:.0%}", f"{each['seconds'] / ours:.2f}", each["work"]]
            for name, each in results.items()
        ]
        print_table(f"{EVENTS[event]}.", ["", "Seconds", "Spread", "Time over ours", "Words"], rows)


if __name__ == "__main__":
    main()
