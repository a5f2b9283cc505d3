import keras

import keras_transformer as kt


class Toy(kt.ExactTraining, keras.Model):
    """It trains as a Transformer does on the plain step, and is traced in a fraction of the time."""

    def __init__(self, vocab_size=20, dtype=None, dropout=0.0):
        source, target = (keras.Input((None,), dtype="int32") for _ in range(2))
        # An Embedding would give sparse gradients, on which the reference, stock Keras, goes wrong.
        counts = keras.ops.one_hot(target, vocab_size) + keras.ops.one_hot(source[:, :1], vocab_size)
        hidden = keras.layers.Dropout(dropout, dtype=dtype)(keras.layers.Dense(8, dtype=dtype)(counts))
        super().__init__((source, target), keras.layers.Dense(vocab_size, dtype=dtype)(hidden))
        self.dtype_policy = dtype
