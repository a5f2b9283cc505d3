"""Our tiny model at one length a round. Lengths must rise, as peak memory never falls."""

import keras
import numpy as np
import tensorflow as tf
from keras_fit import untuned
from turns import TASK, take_turns

import keras_transformer as kt

model = kt.Transformer(kt.TransformerConfig(**TASK["config"]))
model.compile(keras.optimizers.Adam(1e-4), kt.MaskedCrossentropy(0.1))
any_ids = tf.TensorSpec([None, None], tf.int32)


@tf.function(input_signature=[any_ids])
def decode(source):
    def step(tokens, position, state):
        logits, cache = model.decode_step(tokens, position, state[0], state[1].value)
        return logits, (cache, state[1])

    state = model.decoder.empty_cache(1), kt.decoding.Shared(model.encode(source))
    return kt.decoding.beam_search(kt.decoding.forbid(step, [3]), state, tf.shape(source)[1:]).lengths


def one_round(length):
    ids = np.random.default_rng(0).integers(4, 8000, (2048 // int(length), int(length)), "int32")
    if TASK["kind"] == "decoding":
        return decode(ids[:1])[0, 0]
    data = tf.data.Dataset.from_generator(lambda: [((ids, ids), ids)], output_signature=((any_ids, any_ids), any_ids))
    model.fit(untuned(data), verbose=0, shuffle=False)
    return ids.size


take_turns(one_round)
