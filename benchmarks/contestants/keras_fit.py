"""Rounds of `model.fit`, for both Keras contestants."""

import tensorflow as tf
from turns import batches, take_turns


def race(model):
    triples, tokens = batches()
    ids = tf.TensorSpec([None, None], tf.int32)
    data = tf.data.Dataset.from_generator(
        lambda: (((s, t), y) for s, t, y in triples), output_signature=((ids, ids), ids)
    )
    data = data.apply(tf.data.experimental.assert_cardinality(len(triples))).cache()

    def one_round(_):
        model.fit(data, verbose=0, shuffle=False)
        return tokens

    take_turns(one_round)
