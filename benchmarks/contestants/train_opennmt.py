import tensorflow as tf
from opennmt_model import build
from turns import batches, take_turns

model = build({"label_smoothing": 0.1, "average_loss_in_time": True})
optimizer = tf.keras.optimizers.legacy.Adam(1e-4, 0.9, 0.98, 1e-9)  # the fused one, which it uses itself
model.create_variables(optimizer)
triples, tokens = batches()


@tf.function(input_signature=[tf.TensorSpec([None, None], tf.int64)] * 3)
def step(source, target, labels):
    features = {"ids": source, "length": tf.math.count_nonzero(source, 1, dtype=tf.int32)}
    targets = {"ids": target, "ids_out": labels, "length": tf.math.count_nonzero(labels, 1, dtype=tf.int32)}
    return model.train(features, targets, optimizer)


def one_round(_):
    for triple in triples:
        step(*(ids.astype("int64") for ids in triple))
    return tokens


take_turns(one_round)
