from turns import TASK

if TASK.get("tuned"):
    import keras_transformer_launcher  # noqa: F401 (the package then puts off loading TensorFlow)

    # isort: split
    from keras_transformer.training.tensorflow.cpu.process import WIDE, tune_for_training

    tune_for_training(in_lanes=TASK.get("config", {}).get("d_model", WIDE) < WIDE)  # t5-small is wide

import keras
from keras_fit import race

import keras_transformer as kt

if "translator" in TASK:
    model = kt.Translator.load(TASK["translator"]).model
else:
    model = kt.Transformer(kt.TransformerConfig(**TASK["config"]))
model.compile(
    keras.optimizers.Adam(1e-4, 0.9, 0.98, 1e-9), kt.MaskedCrossentropy(0.1), recompute=TASK.get("recompute", False)
)
race(model)
