from turns import TASK

from keras_transformer_launcher import tune_training

if TASK.get("tuned"):
    tune_training()

import keras
from keras_fit import race

import keras_transformer as kt

model = kt.Transformer(kt.TransformerConfig(**TASK["config"]))
model.compile(keras.optimizers.Adam(1e-4, 0.9, 0.98, 1e-9), kt.MaskedCrossentropy(0.1))
race(model)
