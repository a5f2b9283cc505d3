"""One of two workers: trains on the shared test batch, and saves what it got."""

import numpy as np
import tensorflow as tf


def work(path):
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    from test_exact import dataset, sgd, train

    _, weights, history, _ = train(dataset((0, 3), (3, 7)), sgd(), strategy=strategy, accumulation_steps=2, epochs=2)
    np.savez(path, *weights, loss=history["loss"])
