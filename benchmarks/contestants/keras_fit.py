"""Rounds of `model.fit`, for the Keras contestants."""

from functools import reduce

import tensorflow as tf
from turns import batches, take_turns


def untuned(data):
    """As from `make_dataset`. The tuner's thread can hold up an epoch's end for as long as the epoch took."""
    options = tf.data.Options()
    options.autotune.enabled = False
    return data.with_options(options)


def race(model):
    triples, tokens = batches()
    # Not from_generator, which changes glibc's allocator and so slows a stock `fit`.
    data = reduce(tf.data.Dataset.concatenate, (tf.data.Dataset.from_tensors(((s, t), y)) for s, t, y in triples))
    data = untuned(data)

    def one_round(_):
        model.fit(data, verbose=0, shuffle=False)
        return tokens

    take_turns(one_round)
