"""Training and decoding beside the peers, and growth with length. It prints Markdown and draws the chart."""

import argparse
import dataclasses
import json
import os
import shutil
import subprocess
import time
from functools import partial
from pathlib import Path

import numpy as np
import prepare
import translators
from matplotlib.figure import Figure
from race import HERE, KEEP_MEMORY, WORK, Contestant, print_table, python_of, race

OURS = "keras_transformer"
SHORT_TEXT = "Hello {name}, your order has shipped. It will arrive on Monday."
ON, OFF = ({**KEEP_MEMORY, "TF_ENABLE_ONEDNN_OPTS": value} for value in "10")
TRAINERS = [
    Contestant(OURS, "ours", "train_ours.py"),
    Contestant(f"{OURS}, process options", "ours", "train_ours.py", {"tuned": True}),
    Contestant(f"{OURS}, recomputing", "ours", "train_ours.py", {"tuned": True, "recompute": True}),
    Contestant("OpenNMT-tf, oneDNN on", "opennmt", "train_opennmt.py", variables=ON),
    Contestant("OpenNMT-tf, oneDNN off", "opennmt", "train_opennmt.py", variables=OFF),
    Contestant("KerasHub layers, oneDNN on", "kerashub", "train_kerashub.py", variables=ON),
    Contestant("torch.nn.Transformer", "torch", "train_torch.py", variables=KEEP_MEMORY),
]
PEAK = Contestant("peak", "ours", "matmul_peak.py")
WORKERS = {"": {}, ", two workers": {"workers": 2, "threads": max(1, os.cpu_count() // 2)}}
CTRANSLATE2 = [
    Contestant(f"CTranslate2 {kind}{name}", "ours", "decode_ctranslate2.py", {"quantization": kind, **workers})
    for kind in ("float32", "int8")
    for name, workers in WORKERS.items()
]
OPENNMT = [
    Contestant("OpenNMT-tf, oneDNN on", "opennmt", "decode_opennmt.py", variables=ON),
    Contestant("OpenNMT-tf, oneDNN off", "opennmt", "decode_opennmt.py", variables=OFF),
]


def training(preset, arguments):
    task, flops = prepare.training_task(preset, translators.tiny(arguments).tokenizer, arguments.data_dir)
    results = race([*TRAINERS, PEAK], task, ["train"], arguments.rounds)["train"]
    peak = results.pop("peak")
    peak = peak["work"] / peak["fastest"]
    rows = [
        [
            name,
            f"{each['work'] / each['seconds']:,.0f}",
            *compared(each, results),
            f"{flops / each['seconds'] / peak:.0%}",
        ]
        for name, each in results.items()
    ]
    header = ["", "Target tokens/s", "Spread", "Time over ours", "Peak MB", "Share of peak"]
    print_table(f"Training, {preset}. The matrix-product peak is {peak / 1e9:.0f} GFLOP/s.", header, rows)
    return {f"Training, {preset}": results}


def served(name, translator, folder, **options):
    return Contestant(name, "ours", "decode_ours.py", {"savedmodel": prepare.exported(translator, folder, **options)})


def tiny(arguments):
    """The student runs with its own saved options."""
    teacher = translators.tiny(arguments)
    task = prepare.decoding_task(teacher, prepare.validation_texts(arguments.data_dir), 48, 160)
    ours = [served(OURS, teacher, "tiny"), served(f"{OURS}, student", translators.student(arguments), "student")]
    task.update(**prepare.for_ctranslate2(teacher, "tiny"), **prepare.for_opennmt(teacher))
    return decoding("tiny", [*ours, *CTRANSLATE2, *OPENNMT], task, arguments)


def drafts(arguments):
    translator = translators.tiny(arguments)
    if "drafts" not in translator.aids:
        raise SystemExit(f"{translator.folder} has no drafts. Run `keras-transformer drafts` on it.")
    task = prepare.decoding_task(translator, prepare.validation_texts(arguments.data_dir), 160, 160)
    plain = served(OURS, translator, "greedy", beam_size=1, drafts=False)
    drafting = served(f"{OURS}, drafts", translator, "drafts", beam_size=1)
    decoding("tiny, greedy", [plain, drafting], task, arguments, ["1"])
    return {}


def t5(arguments):
    translator = translators.t5(arguments)
    task = prepare.decoding_task(translator, t5_texts(arguments), 8, 32)
    task.update(**prepare.for_ctranslate2(translator, "t5"), published=translators.T5)
    peer = Contestant("transformers", "torch", "decode_transformers.py", variables=KEEP_MEMORY)
    return decoding("t5-small", [served(OURS, translator, "t5"), *CTRANSLATE2, peer], task, arguments)


def engines_t5(arguments):
    return engines("t5-small", translators.t5(arguments), t5_texts(arguments), ["int8"], arguments)


def engines_tiny(arguments):
    texts = lines_of(arguments.tiny_source) or prepare.validation_texts(arguments.data_dir)
    return engines("tiny", translators.tiny(arguments), texts, ["float32", "int8"], arguments)


def engines(model, translator, texts, quantizations, arguments):
    task = prepare.decoding_task(translator, texts, arguments.sentences, arguments.sentences)
    task.update(translator=str(translator.folder), **prepare.for_ctranslate2(translator, model, quantizations))
    ours = [Contestant(OURS, "ours", "decode_engine.py", {"engine": "onnx-int8"})]
    if "float32" in quantizations:
        ours.append(Contestant(f"{OURS}, onnx", "ours", "decode_engine.py", {"engine": "onnx"}))
    peers = [each for each in CTRANSLATE2 if each.task["quantization"] in quantizations]
    decoding(f"{model}, onnx-int8", [*ours, *peers], task, arguments)
    return {}


def fine_tuning(arguments):
    translator = translators.t5(arguments)
    task = prepare.some_batches(4, 1024, translator.tokenizer, arguments.data_dir)[0]
    task.update(translator=str(translator.folder), published=translators.T5)
    peer = Contestant("transformers", "torch", "tune_transformers.py", variables=KEEP_MEMORY)
    results = race([*TRAINERS[:2], peer], task, ["train"], arguments.rounds)["train"]
    rows = [
        [name, f"{each['work'] / each['seconds']:,.0f}", *compared(each, results)] for name, each in results.items()
    ]
    print_table("Fine-tuning t5-small", ["", "Target tokens/s", "Spread", "Time over ours", "Peak MB"], rows)
    return {}


def waiting(arguments):
    """Whole commands, each in a new process. The engine's cache is filled first."""
    folder, python = translators.t5(arguments).folder, python_of("ours")
    program = [python, "-m", "keras_transformer"]
    commands = {
        "Importing TensorFlow and Keras": [python, "-c", "import tensorflow, keras"],
        "translate": [*program, "translate", folder],
        "translate --engine onnx-int8": [*program, "translate", folder, "--engine", "onnx-int8"],
        "export": [*program, "export", folder, WORK / "exports/waiting"],
    }

    def seconds(command):
        start = time.perf_counter()
        subprocess.run(command, input=SHORT_TEXT, text=True, capture_output=True, check=True)
        return time.perf_counter() - start

    seconds(commands["translate --engine onnx-int8"])
    shutil.rmtree(WORK / "exports/waiting", ignore_errors=True)
    medians = np.median([list(map(seconds, commands.values())) for _ in range(arguments.rounds)], axis=0)
    rows = [[name, f"{each:.1f}", f"{each / medians[0]:.2f}"] for name, each in zip(commands, medians, strict=True)]
    print_table("Waiting, t5-small", ["", "Seconds", "Over the import"], rows)
    return {}


def t5_texts(arguments):
    return lines_of(arguments.t5_source) or prepare.validation_texts(arguments.data_dir)


def lines_of(path):
    return path and path.read_text(encoding="utf-8").splitlines()


def decoding(model, contestants, task, arguments, sizes=("1", "32")):
    charts = {}
    for size, results in race(contestants, task, sizes, arguments.rounds).items():
        count, title = task["sentences"][size] / int(size), f"Decoding, {model}, batch of {size}"
        rows = [
            [name, f"{1e3 * each['seconds'] / count:,.1f}", *compared(each, results), each["work"]]
            for name, each in results.items()
        ]
        print_table(title, ["", "ms a batch", "Spread", "Time over ours", "Peak MB", "Words written"], rows)
        charts[title] = results
    return charts


def growth(arguments):
    translator = translators.tiny(arguments)
    lengths, task = [str(2**power) for power in range(5, 11)], {"config": dataclasses.asdict(translator.model.config)}
    contestants = [Contestant(kind, "ours", "growth.py", {"kind": kind}) for kind in ("training", "decoding")]
    rows = [
        [length, *(text for each in results.values() for text in (f"{each['seconds']:.2f}", f"{each['peak_mb']:,.0f}"))]
        for length, results in race(contestants, task, lengths, min(arguments.rounds, 3)).items()
    ]
    print_table(
        "Growth, tiny", ["Length", "Seconds a 2,048-token step", "Peak MB", "Seconds a sentence", "Peak MB"], rows
    )
    return {}


def compared(each, results):
    return f"{each['spread']:.0%}", f"{each['seconds'] / results[OURS]['seconds']:.2f}", f"{each['peak_mb']:,.0f}"


def draw(charts):
    figure = Figure(figsize=(11, 2.4 * -(-len(charts) // 2)), layout="constrained")
    for index, title in enumerate(
        sorted(charts, key=lambda title: (title[0] == "D", title.endswith("1"), "tiny" not in title))
    ):
        results, panel = charts[title], figure.add_subplot(-(-len(charts) // 2), 2, index + 1)
        speeds = [results[OURS]["seconds"] / each["seconds"] for each in results.values()]
        bars = panel.barh(list(results), speeds, color=["C1" if OURS in name else "0.7" for name in results])
        panel.bar_label(bars, fmt="%.2f", padding=2)
        panel.set(title=title, xticks=[], xmargin=0.15)
        panel.invert_yaxis()
    figure.suptitle("Speed as a multiple of ours: longer is faster")
    figure.savefig(HERE.parent / "docs/speed.png", dpi=90)


def main():
    parts = {
        part.__name__.replace("_", "-"): part
        for part in (tiny, t5, engines_t5, engines_tiny, drafts, growth, fine_tuning, waiting)
    }
    parts |= {f"training-{preset}": partial(training, preset) for preset in ("tiny", "base")}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--translator", type=Path, help="A tiny Multi30k en-de translator with drafts.")
    parser.add_argument("--tiny-source", type=Path, help="Its sentences, on an engine. By default Multi30k's.")
    parser.add_argument("--student", type=Path, help="Its student.")
    parser.add_argument("--t5", type=Path, help="Imported t5-small, with a shortlist.")
    parser.add_argument("--t5-source", type=Path, help="Its sentences. By default Multi30k's.")
    parser.add_argument("--data-dir", help="A folder with Multi30k. By default it is downloaded.")
    parser.add_argument("--sentences", type=int, default=96, help="For the engines.")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    arguments = parser.parse_args()
    WORK.mkdir(exist_ok=True)
    record = WORK / "results.json"
    charts = json.loads(record.read_text()) if record.exists() else {}  # so that one part can be run again
    for part in arguments.parts:
        charts.update(parts[part](arguments))
        record.write_text(json.dumps(charts))
    if charts:
        draw(charts)


if __name__ == "__main__":
    main()
