"""`generate` with random weights, for a fixed number of steps."""

import numpy as np
from turns import TASK, take_turns

import keras_transformer as kt

model = kt.Transformer(kt.TransformerConfig(**TASK["config"]))
source = np.random.default_rng(0).integers(4, model.config.vocab_size, (32, TASK["length"]), "int32")


def one_round(size):
    options = {"beam_size": 4, "min_length": TASK["steps"], "max_length": TASK["steps"]}
    batches = source.reshape(-1, int(size), TASK["length"])
    return sum(np.asarray(model.generate(batch, **options)).size for batch in batches)


take_turns(one_round)
