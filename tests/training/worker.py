"""One of two workers: trains on the shared test batch, and saves what it got."""

import sys

import numpy as np
import tensorflow as tf

strategy = tf.distribute.MultiWorkerMirroredStrategy()

from test_exact import dataset, sgd, train  # noqa: E402

_, weights, history, _ = train(dataset((0, 3), (3, 7)), sgd(), strategy=strategy, accumulation_steps=2, epochs=2)
np.savez(sys.argv[1], *weights, loss=history["loss"])
