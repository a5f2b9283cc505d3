"""`Translator.translate` on an engine, text to text, with no text handling. `without` switches one shortcut off."""

from turns import TASK, requests, take_turns

import keras_transformer as kt

if TASK.get("without") == "lanes":
    from keras_transformer.support import lanes

    lanes.WIDEST_IN_LANES = 0
elif TASK.get("without") == "the fused step":
    from keras_transformer.decoding import fused_step

    fused_step.can_fuse = lambda model: False

options = {"beam_size": 4, "length_penalty": 0.6, "text_handling": False}
translator = kt.Translator.load(TASK["translator"], engine=TASK["engine"], **options)


def one_round(size):
    outputs = (translator.translate(texts) for texts in requests(size, "texts"))
    return sum(len(text.split()) for texts in outputs for text in texts)


take_turns(one_round)
