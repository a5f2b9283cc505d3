"""`Translator.translate` on an engine, text to text, with the translator's own text handling."""

from turns import TASK, requests, take_turns

import keras_transformer as kt

translator = kt.Translator.load(TASK["translator"], engine=TASK["engine"], beam_size=4, length_penalty=0.6)


def one_round(size):
    outputs = (translator.translate(texts, shortlist=False) for texts in requests(size, "texts"))
    return sum(len(text.split()) for texts in outputs for text in texts)


take_turns(one_round)
