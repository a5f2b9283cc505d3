"""Without label smoothing, which would need one-hot labels and cost it time."""

import keras
import keras_hub
from keras_fit import race
from turns import TASK

config = TASK["config"]
options = {
    "intermediate_dim": config["d_ff"],
    "num_heads": config["num_heads"],
    "dropout": config["dropout"],
    "normalize_first": config["norm_first"],
}
embedding = keras_hub.layers.ReversibleEmbedding(config["vocab_size"], config["d_model"], mask_zero=True)


def embed(ids):
    x = embedding(ids) * config["d_model"] ** 0.5
    return keras.layers.Dropout(config["dropout"])(x + keras_hub.layers.SinePositionEncoding()(x))


source, target = (keras.Input((None,), dtype="int32") for _ in range(2))
memory, x = embed(source), embed(target)
for _ in range(config["encoder_layers"]):
    memory = keras_hub.layers.TransformerEncoder(**options)(memory, padding_mask=source != 0)
for _ in range(config["decoder_layers"]):
    x = keras_hub.layers.TransformerDecoder(**options)(x, memory, encoder_padding_mask=source != 0)
model = keras.Model((source, target), embedding(x, reverse=True))
for layer in model._flatten_layers():
    if isinstance(layer, keras.layers.MultiHeadAttention):
        layer._dropout = layer._dropout_layer.rate = 0.0  # the paper drops no attention weights
loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=0)
model.compile(keras.optimizers.Adam(1e-4, 0.9, 0.98, 1e-9), loss, jit_compile=False)
race(model)
