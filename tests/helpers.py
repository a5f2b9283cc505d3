import functools
import os
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_transformer as kt
from keras_transformer.training.keras_private import has_current_muon

SMALL = {"encoder_layers": 1, "decoder_layers": 1, "d_model": 16, "d_ff": 32, "num_heads": 2, "dropout": 0.0}
LEAN = {"use_bias": False, "norm": "rms"}  # half the variables: tracing is most of a training test's time
SMALL_FLAGS = [part for name, value in SMALL.items() for part in (f"--{name.replace('_', '-')}", str(value))][:-2]
SMALL_FLAGS += ["--no-use-bias", "--norm", "rms"]
COMMAND = [sys.executable, "-m", "keras_transformer"]
VARIANTS = {
    "post_norm": {"norm_first": False},
    "pre_norm": {"norm_first": True},
    "learned": {"positions": "learned", "max_positions": 80},
    "rotary_rms_swiglu": {"positions": "rotary", "norm": "rms", "activation": "silu", "gated": True},
    "relative_grouped_gelu": {"positions": "relative", "num_heads": 4, "num_key_value_heads": 2, "activation": "gelu"},
    "own_dims": {"key_dim": 6, "value_dim": 10, "num_heads": 1},
}
needs_current_muon = pytest.mark.skipif(not has_current_muon(), reason="this Keras has an earlier Muon")


@functools.cache
def two_devices():
    """One for the process, because the collective ops of two strategies would collide."""
    return tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])


def small_model(vocab_size=20, dtype=None, **overrides):
    return kt.Transformer(kt.TransformerConfig.tiny(vocab_size=vocab_size, **{**SMALL, **overrides}), dtype=dtype)


def array(tensor):
    return keras.ops.convert_to_numpy(keras.ops.cast(tensor, "float32"))


def randomize(layer, seed=0):
    """New biases are 0 and new scales 1, which would hide a mix-up of them."""
    generator = np.random.default_rng(seed)
    for weight in getattr(layer, "weights", layer):
        weight.assign(array(weight) + 0.2 * generator.normal(size=weight.shape).astype("float32"))
    return layer


def padded(lengths, seed=0, vocab_size=20):
    ids = np.random.default_rng(seed).integers(4, vocab_size, (len(lengths), max(lengths)), dtype="int32")
    return ids * (np.arange(max(lengths)) < np.array(lengths)[:, None])


def batch(target_lengths, seed=0):
    source = padded([1 + (3 * row + seed) % 6 for row in range(len(target_lengths))], seed)
    return (source, padded(target_lengths, seed + 1)), padded(target_lengths, seed + 2)


def update_error(before, expected, actual):
    """The relative error of one weight update against another."""
    start, wanted, got = (np.concatenate([weight.ravel() for weight in each]) for each in (before, expected, actual))
    return np.linalg.norm(got - wanted) / np.linalg.norm(wanted - start)


def write_pairs(folder, pairs, name="train"):
    paths = folder / f"{name}.en", folder / f"{name}.de"
    for path, texts in zip(paths, zip(*pairs, strict=True), strict=True):
        path.write_text("".join(f"{text}\n" for text in texts), encoding="utf-8")
    return paths


def without(folder, *packages):
    """The environment for a process in which these packages are not installed."""
    folder.mkdir(exist_ok=True)
    for package in packages:
        (folder / f"{package}.py").write_text(
            f"raise ModuleNotFoundError('No module named {package}', name='{package}')"
        )
    return {**os.environ, "PYTHONPATH": os.pathsep.join([str(folder), *filter(None, [os.environ.get("PYTHONPATH")])])}
