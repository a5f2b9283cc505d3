"""Training and decoding beside the peers, and growth with length. It prints Markdown."""

import argparse
import dataclasses
import os
import shutil
import subprocess
import time
from functools import partial
from pathlib import Path

import numpy as np
import prepare
import translators
from race import KEEP_MEMORY, WORK, Contestant, print_table, python_of, race

import keras_transformer as kt
from keras_transformer.translation.engines import ENGINES

ON_JAX = {"KERAS_BACKEND": "jax"}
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
    Contestant("torch.nn.Transformer", "ours", "train_torch.py", variables=KEEP_MEMORY),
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
    header = ["", "Target tokens/s", "Spread", "Relative time", "Peak MB", "Share of peak"]
    print_table(f"Training, {preset}. The matrix-product peak is {peak / 1e9:.0f} GFLOP/s.", header, rows)


def served(name, translator, folder, **options):
    savedmodel = prepare.exported(translator, folder, beam_size=4, length_penalty=0.6, **options)
    return Contestant(name, "ours", "decode_ours.py", {"savedmodel": savedmodel})


def serving(model, translator, arguments):
    """The SavedModel with no text handling, and with `--baseline` another checkout's."""
    contestants = [served(OURS, translator, model, text_handling=False)]
    if arguments.baseline:
        savedmodel = prepare.exported_by(arguments.baseline, translator.folder, f"{model}-baseline")
        contestants.append(Contestant("The baseline", "ours", "decode_ours.py", {"savedmodel": savedmodel}))
    return contestants


def serving_tiny(arguments):
    translator, task = tiny_task(arguments)
    task.update(prepare.for_opennmt(translator))
    with_handling = served(f"{OURS}, text handling", translator, "tiny-handling")
    decoding("tiny, served", [*serving("tiny", translator, arguments), with_handling, *OPENNMT], task, arguments)


def serving_t5(arguments):
    translator, task = t5_task(arguments)
    task.update(published=translators.T5)
    peer = Contestant("transformers", "ours", "decode_transformers.py", variables=KEEP_MEMORY)
    decoding("t5-small, served", [*serving("t5", translator, arguments), peer], task, arguments)


def engines(model, translator, task, arguments):
    task.update(prepare.for_ctranslate2(translator, model))
    contestants = [on_engine(OURS if name == "tensorflow" else f"{OURS}, {name}", name) for name in ENGINES]
    contestants.insert(2, dataclasses.replace(on_engine(f"{OURS}, xla on JAX", "xla"), variables=ON_JAX))
    decoding(f"{model}, engines", [*contestants, *CTRANSLATE2], task, arguments)


def shortcuts(arguments):
    """The default engine on the tiny model, with each of its shortcuts switched off in turn."""
    without = [on_engine(f"Without {name}", "tensorflow", without=name) for name in ("lanes", "the fused step")]
    decoding("tiny, shortcuts", [on_engine(OURS, "tensorflow"), *without], tiny_task(arguments)[1], arguments)


def compiled(arguments):
    """`generate` beside KerasHub's, both compiled on JAX: 16 steps after a source of 16 ids."""
    config = dataclasses.asdict(kt.TransformerConfig.tiny(vocab_size=8000))
    task = {"config": config, "length": 16, "steps": 16, "sentences": {"1": 32, "32": 32}}
    ours = Contestant(OURS, "ours", "generate_ours.py", variables=ON_JAX)
    peer = Contestant("KerasHub", "kerashub", "generate_kerashub.py", variables=ON_JAX)
    decoding("tiny, generate on JAX", [ours, peer], task, arguments)


def on_engine(name, engine, **task):
    return Contestant(name, "ours", "decode_engine.py", {"engine": engine, **task})


def tiny_task(arguments):
    translator = translators.tiny(arguments)
    return translator, prepare.decoding_task(translator, prepare.validation_texts(arguments.data_dir), 48, 160)


def t5_task(arguments):
    translator = translators.t5(arguments)
    return translator, prepare.decoding_task(translator, t5_texts(arguments), 6, 32)


def fine_tuning(arguments):
    translator = translators.t5(arguments)
    task = prepare.some_batches(4, 1024, translator.tokenizer, arguments.data_dir)[0]
    task.update(translator=str(translator.folder), published=translators.T5)
    peer = Contestant("transformers", "ours", "tune_transformers.py", variables=KEEP_MEMORY)
    results = race([*TRAINERS[:2], peer], task, ["train"], arguments.rounds)["train"]
    rows = [
        [name, f"{each['work'] / each['seconds']:,.0f}", *compared(each, results)] for name, each in results.items()
    ]
    print_table("Fine-tuning t5-small", ["", "Target tokens/s", "Spread", "Relative time", "Peak MB"], rows)


def start_up(arguments):
    """Whole commands, each in a new process. The engine's cache is filled first."""
    folder, python = translators.t5(arguments).folder, python_of("ours")
    program = [python, "-m", "keras_transformer"]
    commands = {
        "Importing TensorFlow and Keras": [python, "-c", "import tensorflow, keras"],
        "translate": [*program, "translate", folder],
        "translate --engine onnx-int8": [*program, "translate", folder, "--engine", "onnx-int8"],
        "export": [*program, "export", folder, WORK / "exports/start-up"],
    }

    def seconds(command):
        start = time.perf_counter()
        subprocess.run(command, input=SHORT_TEXT, text=True, capture_output=True, check=True)
        return time.perf_counter() - start

    seconds(commands["translate --engine onnx-int8"])
    shutil.rmtree(WORK / "exports/start-up", ignore_errors=True)
    medians = np.median([list(map(seconds, commands.values())) for _ in range(arguments.rounds)], axis=0)
    rows = [[name, f"{each:.1f}", f"{each / medians[0]:.2f}"] for name, each in zip(commands, medians, strict=True)]
    print_table("Start-up time, t5-small", ["", "Seconds", "Over the import"], rows)


def t5_texts(arguments):
    if arguments.t5_source is None:
        return prepare.validation_texts(arguments.data_dir)
    return arguments.t5_source.read_text(encoding="utf-8").splitlines()


def decoding(model, contestants, task, arguments, sizes=("1", "32")):
    for size, results in race(contestants, task, sizes, arguments.rounds).items():
        count, title = task["sentences"][size] / int(size), f"Decoding, {model}, batch of {size}"
        rows = [
            [name, f"{1e3 * each['seconds'] / count:,.1f}", *compared(each, results), each["work"]]
            for name, each in results.items()
        ]
        print_table(title, ["", "ms a batch", "Spread", "Relative time", "Peak MB", "Words written"], rows)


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


def compared(each, results):
    return f"{each['spread']:.0%}", f"{each['seconds'] / results[OURS]['seconds']:.2f}", f"{each['peak_mb']:,.0f}"


def main():
    parts = {
        "training-tiny": partial(training, "tiny"),
        "training-base": partial(training, "base"),
        "fine-tuning": fine_tuning,
        "compiled": compiled,
        "serving-tiny": serving_tiny,
        "serving-t5": serving_t5,
        "engines-tiny": lambda arguments: engines("tiny", *tiny_task(arguments), arguments),
        "engines-t5": lambda arguments: engines("t5-small", *t5_task(arguments), arguments),
        "shortcuts": shortcuts,
        "start-up": start_up,
        "growth": growth,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--translator", type=Path, help="A tiny Multi30k en-de translator.")
    parser.add_argument("--t5", type=Path, help="Imported t5-small.")
    parser.add_argument("--baseline", type=Path, help="Another checkout, whose SavedModels are timed too.")
    parser.add_argument("--t5-source", type=Path, help="Its sentences. By default Multi30k's.")
    parser.add_argument("--data-dir", help="A folder with Multi30k. By default it is downloaded.")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    arguments = parser.parse_args()
    WORK.mkdir(exist_ok=True)
    for part in arguments.parts:
        parts[part](arguments)


if __name__ == "__main__":
    main()
