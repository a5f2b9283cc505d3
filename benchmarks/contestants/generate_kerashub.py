"""KerasHub's compiled beam sampler over its BART, at our sizes, with random weights, for a fixed number of steps."""

import keras_hub
import numpy as np
from turns import TASK, take_turns

config, length, steps = TASK["config"], TASK["length"], TASK["steps"]
backbone = keras_hub.models.BartBackbone(
    config["vocab_size"], config["decoder_layers"], config["num_heads"], config["d_model"], config["d_ff"]
)
model = keras_hub.models.BartSeq2SeqLM(backbone, preprocessor=None)
model.compile(sampler=keras_hub.samplers.BeamSampler(num_beams=4))
source = np.random.default_rng(0).integers(4, config["vocab_size"], (32, length), "int32")


def generate(batch):
    is_start = np.tile(np.arange(1 + steps) == 0, (len(batch), 1))
    inputs = {
        "encoder_token_ids": batch,
        "encoder_padding_mask": batch > 0,
        "decoder_token_ids": 2 * is_start.astype("int32"),
        "decoder_padding_mask": is_start,
    }
    return model.generate(inputs, stop_token_ids=None)["decoder_token_ids"][:, 1:]


take_turns(lambda size: sum(generate(batch).size for batch in source.reshape(-1, int(size), length)))
