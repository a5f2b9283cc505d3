"""Checks this machine's GPU or TPU against its CPU, and times the base model on it beside torch.nn.Transformer.

    KERAS_BACKEND=jax python benchmarks/accelerator.py

It needs Keras, NumPy and a back end, and no data. PyTorch is timed if it is installed. On a CPU it runs a small size,
which only shows that all of it works. It ends within 8 minutes, and exits with 1 if a check fails or time runs out.

Each part is a process of its own, because a back end keeps the device's memory until it exits.
"""

import argparse
import importlib.util
import os
import pickle
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import NamedTuple

import numpy as np

ROOT = Path(__file__).resolve().parents[1]
TIME_LIMIT = 470  # seconds
ONLY_THE_CPU = {"CUDA_VISIBLE_DEVICES": "", "JAX_PLATFORMS": "cpu", "KERAS_TORCH_DEVICE": "cpu", "XLA_FLAGS": ""}
TOLERANCES = {"float32": 1e-3, "bfloat16": 0.1}  # of the relative error
BEAM_SIZE, WARM_UP_STEPS = 4, 3


class Size(NamedTuple):
    layers: int  # in the encoder, and in the decoder
    d_model: int
    d_ff: int
    heads: int
    vocab_size: int
    rows: int  # of a training batch, on each device
    length: int  # of each source and target, and of each output of the search
    sentences: int  # that are searched at once
    steps: int  # of training that are timed
    matrix: int  # the side of the square matrices that find the device's peak


SIZES = {
    "base": Size(6, 512, 2048, 8, 37_000, rows=784, length=32, sentences=32, steps=20, matrix=8192),
    "small": Size(1, 32, 64, 2, 100, rows=8, length=8, sentences=2, steps=3, matrix=256),
}
CHECKED_SIZE = SIZES["small"]._replace(d_model=128)  # heads of 64, which every fused attention takes


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--size", choices=SIZES, help="By default base on an accelerator, and small on a CPU.")
    parser.add_argument("--peak", type=float, help="One device's bfloat16 TFLOP/s. By default it is measured.")
    parser.add_argument("--part", nargs=2, help=argparse.SUPPRESS)  # a function's name, and the file for its result
    arguments = parser.parse_args()
    if arguments.part:
        name, path = arguments.part
        Path(path).write_bytes(pickle.dumps(PARTS[name](arguments.size)))
        return 0

    deadline = time.monotonic() + TIME_LIMIT
    expected = run_part("cpu", None, deadline, ONLY_THE_CPU)
    ours = run_part("device", arguments.size, deadline)
    print(f"{ours['devices']}, at the size {ours['size']}.")
    passed = report_checks(expected, ours["results"])
    report_ours(ours, arguments.peak)
    if importlib.util.find_spec("torch") is None:
        print("\nPyTorch is not installed, so it is not timed.")
    else:
        report_torch(ours, run_part("torch", ours["size"], deadline))
    return 0 if passed else 1


def run_part(name: str, size: str | None, deadline: float, variables: dict[str, str] | None = None) -> dict:
    paths = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    environment = {"TF_CPP_MIN_LOG_LEVEL": "3", **os.environ, "PYTHONPATH": paths, **(variables or {})}
    with tempfile.TemporaryDirectory() as folder:
        result = Path(folder, "result")
        command = [sys.executable, __file__, "--part", name, result, *(["--size", size] if size else [])]
        try:
            subprocess.run(command, env=environment, check=True, timeout=deadline - time.monotonic())
        except subprocess.TimeoutExpired:
            sys.exit(f"Time ran out in the part {name!r}. Try --size small.")
        except subprocess.CalledProcessError:
            sys.exit(f"The part {name!r} failed.")
        return pickle.loads(result.read_bytes())


def report_checks(expected: dict, found: dict) -> bool:
    print("\nRelative error against float32 on the CPU:")
    passed = True
    for (name, precision), result in found.items():
        wanted = expected[name, "float32"]
        error = np.linalg.norm(result - wanted) / np.linalg.norm(wanted) if result.shape == wanted.shape else np.inf
        agrees = error <= (0 if result.dtype.kind == "i" else TOLERANCES[precision])
        print(f"  {name + ', ' + precision:34}{error:9.1e}  {'ok' if agrees else 'FAILED'}")
        passed &= bool(agrees)
    return passed


def report_ours(ours: dict, stated_peak: float | None) -> None:
    size = SIZES[ours["size"]]
    peak = stated_peak or ours["peak"] / 1e12
    reached = training_flops(size) / ours["step"] / 1e12
    tokens = size.rows * size.length
    print(f"\nTraining in bfloat16, with {tokens:,} source and {tokens:,} target tokens on each device:")
    print(f"  {1000 * ours['step']:,.1f} ms a step, {tokens / ours['step']:,.0f} target tokens/s on each device")
    origin = "stated" if stated_peak else "measured"
    print(f"  {reached:.3g} TFLOP/s, which is {reached / peak:.1%} of the {origin} matrix peak of {peak:.3g}")
    print(f"Beam {BEAM_SIZE} in bfloat16 on one device, {size.sentences} sentences of {size.length} tokens:")
    print(f"  {1000 * ours['search']:,.1f} ms, {size.sentences / ours['search']:,.1f} sentences/s")


def report_torch(ours: dict, theirs: dict) -> None:
    if theirs["kind"] != ours["kind"]:
        print(f"\nThis PyTorch cannot use the {ours['kind']}, so it is not compared.")
        return
    print("\ntorch.nn.Transformer on one device, not compiled. It has no cache, so its search reads each prefix again:")
    for name in ("step", "search"):
        print(f"  {1000 * theirs[name]:,.1f} ms a {name}. Our time over its: {ours[name] / theirs[name]:.2f}")


def training_flops(size: Size) -> float:
    """Of the matrix products in one step. The backward pass has twice those of the forward pass."""
    attention = 4 * size.d_model**2 + 2 * size.length * size.d_model  # four projections, the scores, and their sum
    feed_forward = 2 * size.d_model * size.d_ff
    products_per_token = size.layers * (3 * attention + 2 * feed_forward) + size.d_model * size.vocab_size
    return 3 * 2 * products_per_token * size.rows * size.length


def random_ids(size: Size, rows: int, seed: int, padded: bool = False) -> np.ndarray:
    generator = np.random.default_rng(seed)
    ids = generator.integers(4, size.vocab_size, (rows, size.length), dtype="int32")
    lengths = generator.integers(1, size.length + 1, (rows, 1))
    return ids * (np.arange(size.length) < lengths) if padded else ids


def median_seconds(function, repeats: int) -> float:
    """`function` must wait for its result. The first calls, which compile and warm up, are not counted."""
    seconds = []
    for _ in range(WARM_UP_STEPS + repeats):
        start = time.perf_counter()
        function()
        seconds.append(time.perf_counter() - start)
    return float(np.median(seconds[WARM_UP_STEPS:]))


# Ours.


def on_the_cpu(_: str | None) -> dict:
    """One device, with each back end's plainest way to run."""
    return checked_results(nullcontext, jit_compile="auto", precisions=["float32"])


def on_the_device(size_name: str | None) -> dict:
    import keras

    import keras_transformer as kt
    from keras_transformer.training.devices import Devices
    from keras_transformer.training.strategies import devices_of

    if keras.backend.backend() == "torch":
        import torch

        scope, devices = nullcontext, Devices("PyTorch", "GPU" if torch.cuda.is_available() else "CPU", 1)
    else:
        strategy = kt.make_strategy("auto")
        scope, devices = strategy.scope, devices_of(strategy)
    jit_compile = keras.backend.backend() != "torch"
    size_name = size_name or ("small" if devices.kind == "CPU" else "base")
    size = SIZES[size_name]

    with full_float32():
        results = checked_results(scope, jit_compile, precisions=["float32", "bfloat16"])
    step = training_step_seconds(size, scope, devices.replicas, jit_compile)
    with keras.device(f"{devices.kind.lower()}:0"):
        peak, search = matrix_peak(size), search_seconds(size)
    timings = {"step": step, "peak": peak, "search": search}
    return {"devices": f"On {devices}", "kind": devices.kind, "size": size_name, "results": results, **timings}


@contextmanager
def full_float32():
    """By default, GPUs and TPUs round the inputs of a float32 product to fewer bits. PyTorch does not."""
    import keras

    if keras.backend.backend() == "jax":
        import jax

        with jax.default_matmul_precision("highest"):
            yield
    elif keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        tf.config.experimental.enable_tensor_float_32_execution(False)
        yield
        tf.config.experimental.enable_tensor_float_32_execution(True)
    else:
        yield


def new_model(size: Size, precision: str, dropout: float):
    import keras_transformer as kt

    config = kt.TransformerConfig.base(
        vocab_size=size.vocab_size,
        encoder_layers=size.layers,
        decoder_layers=size.layers,
        d_model=size.d_model,
        d_ff=size.d_ff,
        num_heads=size.heads,
        dropout=dropout,
    )
    return kt.Transformer(config, dtype="mixed_bfloat16" if precision == "bfloat16" else precision)


def checked_results(scope, jit_compile: bool | str, precisions: list[str]) -> dict:
    """What a small model gives on padded batches. Its weights come from NumPy, so they are the same everywhere."""
    import keras

    import keras_transformer as kt

    def checked_model(precision: str):
        model, generator = new_model(CHECKED_SIZE, precision, dropout=0.0), np.random.default_rng(0)
        for weight in model.weights:
            mean = 1 if weight.name == "scale" else 0
            weight.assign(generator.normal(mean, CHECKED_SIZE.d_model**-0.5, weight.shape).astype("float32"))
        return model

    def weights_of(model) -> np.ndarray:
        return np.concatenate([weight.ravel() for weight in model.get_weights()])

    source, target, labels = (random_ids(CHECKED_SIZE, 32, seed, padded=True) for seed in (1, 2, 3))
    results = {}
    for precision in precisions:
        with scope():
            model = checked_model(precision)
            model.compile(keras.optimizers.SGD(0.1), kt.MaskedCrossentropy(0.1), jit_compile=jit_compile)
        logits = model.predict_on_batch((source, target))
        results["the layers' logits", precision] = np.asarray(logits, "float32")[target != 0]
        before = weights_of(model)
        history = model.fit((source, target), labels, batch_size=16, shuffle=False, verbose=0).history
        results["fit's loss", precision] = np.array(history["loss"])
        results["fit's two updates", precision] = weights_of(model) - before

    found = checked_model("float32").generate(source[:4], beam_size=BEAM_SIZE, max_length=6, return_scores=True)
    ids, scores = map(keras.ops.convert_to_numpy, found)
    return results | {("generate's ids", "float32"): ids, ("generate's scores", "float32"): scores}


def training_step_seconds(size: Size, scope, replicas: int, jit_compile: bool) -> float:
    """Through `fit`, from one batch's loss reaching the host to the next one's, as in `train`."""
    import keras

    import keras_transformer as kt

    with scope():
        model = new_model(size, "bfloat16", dropout=0.1)
        optimizer = keras.optimizers.Adam(kt.WarmupSchedule(size.d_model), 0.9, 0.98, 1e-9)
        model.compile(optimizer, kt.MaskedCrossentropy(0.1), jit_compile=jit_compile)
    rows = size.rows * replicas
    source, target, labels = (random_ids(size, rows * (WARM_UP_STEPS + size.steps), seed) for seed in (1, 2, 3))
    ends = []

    def note_end(batch: int, logs: dict) -> None:
        if not np.isfinite(float(logs["loss"])):
            sys.exit("The loss is not finite.")
        ends.append(time.perf_counter())

    clock = keras.callbacks.LambdaCallback(on_train_batch_end=note_end)
    model.fit((source, target), labels, batch_size=rows, shuffle=False, verbose=0, callbacks=[clock])
    return float(np.median(np.diff(ends)[-size.steps :]))


def search_seconds(size: Size) -> float:
    import keras

    model, source = new_model(size, "bfloat16", dropout=0.0), random_ids(size, size.sentences, 1)
    options = {"beam_size": BEAM_SIZE, "min_length": size.length - 1, "max_length": size.length - 1}  # and the end
    return median_seconds(lambda: keras.ops.convert_to_numpy(model.generate(source, **options)), repeats=5)


def matrix_peak(size: Size, products: int = 8) -> float:
    """The FLOP/s of large bfloat16 products, one after another. It is somewhat under the maker's figure."""
    import keras

    class Powers(keras.Model):
        def call(self, matrix):
            result = matrix
            for _ in range(products):
                result = keras.ops.matmul(result, matrix)
            return keras.ops.sum(keras.ops.cast(result, "float32"))

    matrix = keras.random.normal((size.matrix, size.matrix), stddev=size.matrix**-0.5, seed=0)
    matrix = keras.ops.cast(matrix, "bfloat16")
    powers = Powers(dtype="bfloat16")
    powers.compile(jit_compile=keras.backend.backend() != "torch")
    return products * 2 * size.matrix**3 / median_seconds(lambda: powers.predict_on_batch(matrix), repeats=5)


# PyTorch's.


def with_torch(size_name: str) -> dict:
    import torch
    from torch import nn

    size, device = SIZES[size_name], "cuda" if torch.cuda.is_available() else "cpu"

    class Model(nn.Module):
        """Ours, with learned positions."""

        def __init__(self):
            super().__init__()
            self.embedding = nn.Embedding(size.vocab_size, size.d_model)
            nn.init.normal_(self.embedding.weight, std=size.d_model**-0.5)
            self.positions = nn.Parameter(torch.zeros(size.length, size.d_model))
            self.dropout = nn.Dropout(0.1)
            self.core = nn.Transformer(size.d_model, size.heads, size.layers, size.layers, size.d_ff, batch_first=True)
            self.core.encoder.use_nested_tensor = False  # there is no padding to skip
            for layer in [*self.core.encoder.layers, *self.core.decoder.layers]:
                layer.dropout.p = 0.0  # the paper has none inside the feed-forward network, or on the attention
            for module in self.modules():
                if isinstance(module, nn.MultiheadAttention):
                    module.dropout = 0.0

        def embed(self, ids):
            return self.dropout(self.embedding(ids) * size.d_model**0.5 + self.positions[: ids.shape[1]])

        def encode(self, source):
            return self.core.encoder(self.embed(source), src_key_padding_mask=source == 0)

        def decode(self, target, memory, source):
            causal = nn.Transformer.generate_square_subsequent_mask(target.shape[1], device=device)
            masks = {"tgt_mask": causal, "tgt_is_causal": True, "memory_key_padding_mask": source == 0}
            return self.core.decoder(self.embed(target), memory, **masks)

        def project(self, hidden):
            return hidden @ self.embedding.weight.T

    model = Model().to(device)
    optimizer = torch.optim.Adam(model.parameters(), 1e-4, (0.9, 0.98), 1e-9, fused=True)
    batch = [torch.from_numpy(random_ids(size, size.rows, seed)).long() for seed in (1, 2, 3)]

    def step():
        source, target, labels = (ids.to(device) for ids in batch)
        with torch.autocast(device, torch.bfloat16):
            logits = model.project(model.decode(target, model.encode(source), source))
            loss = nn.functional.cross_entropy(
                logits.flatten(0, 1), labels.flatten(), ignore_index=0, label_smoothing=0.1
            )
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.item()

    @torch.inference_mode()
    def search():
        """A bare beam of a fixed length, with no pool of finished outputs."""
        source = batch[0][: size.sentences].to(device)
        memory, source = (x.repeat_interleave(BEAM_SIZE, dim=0) for x in (model.encode(source), source))
        ids = torch.full((len(source), 1), 2, device=device)
        scores = torch.tensor([0.0] + [-1e9] * (BEAM_SIZE - 1), device=device).repeat(size.sentences)
        first_rows = torch.arange(size.sentences, device=device)[:, None] * BEAM_SIZE
        for _ in range(size.length):
            log_probs = model.project(model.decode(ids, memory, source)[:, -1]).float().log_softmax(-1)
            scores, best = (scores.view(-1, 1) + log_probs).view(size.sentences, -1).topk(BEAM_SIZE)
            parents, tokens = first_rows + best // size.vocab_size, best % size.vocab_size
            ids = torch.cat([ids[parents.flatten()], tokens.view(-1, 1)], dim=1)
        return ids.cpu()

    step_seconds = median_seconds(step, size.steps)
    model.to(torch.bfloat16).eval()
    return {"kind": "GPU" if device == "cuda" else "CPU", "step": step_seconds, "search": median_seconds(search, 5)}


PARTS = {"cpu": on_the_cpu, "device": on_the_device, "torch": with_torch}

if __name__ == "__main__":
    sys.exit(main())
