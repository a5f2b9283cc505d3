"""Time and memory of one training step of a two-layer encoder, 128 wide, as its input grows."""

import argparse
import json
import resource
import subprocess
import sys
import time

from race import print_table

WINDOW = 256


def measure(length, window, steps):
    """Seconds and CPU seconds a step, and the peak MB beyond a step on 16 tokens. One graph takes every length."""
    import keras
    import numpy as np
    import tensorflow as tf

    import keras_transformer as kt

    layers = [kt.PositionalEmbedding(1000, 128), kt.Encoder(2, 128, 4, 512, window=window), kt.layers.MeanPooling()]
    model = keras.Sequential([keras.Input((None,), dtype="int32"), *layers, keras.layers.Dense(1)])
    model.compile("adam", "mse")
    model.optimizer.build(model.trainable_variables)
    signature = [tf.TensorSpec([1, None], tf.int32)]
    step = tf.function(lambda ids: model.train_step((ids, tf.ones([1, 1]))), input_signature=signature)

    def peak_after(length, steps):
        for _ in range(steps):
            step(np.random.default_rng(0).integers(1, 1000, (1, length), "int32"))["loss"].numpy()
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024

    before, start, cpu = peak_after(16, 2), time.perf_counter(), time.process_time()
    peak = peak_after(length, steps)
    return (time.perf_counter() - start) / steps, (time.process_time() - cpu) / steps, peak - before


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lengths", nargs="+", type=int, default=[1024, 10240])
    parser.add_argument("--steps", type=int, default=2)
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.measure:
        return print(json.dumps(measure(*json.loads(arguments.measure))))
    rows = []
    for window in (None, WINDOW):
        for length in arguments.lengths:  # each in a process of its own, as a peak never falls
            command = [sys.executable, __file__, "--measure", json.dumps([length, window, arguments.steps])]
            seconds, cpu, megabytes = json.loads(subprocess.check_output(command).splitlines()[-1])
            rows.append([f"{length:,}", str(window or "none"), f"{seconds:.2f}", f"{cpu:.2f}", f"{megabytes:,.0f}"])
    print_table("A training step", ["Tokens", "Window", "Seconds", "CPU seconds", "MB beyond 16 tokens"], rows)


if __name__ == "__main__":
    main()
