"""One HTML page, with no outside files, for exploring a sentence's attention."""

import json
from importlib import resources

import numpy as np

from keras_transformer.evaluation.attention import Attention
from keras_transformer.support.errors import InputError

MAX_PIECES = 128  # the page grows with the square of this


def attention_page(attention: Attention) -> str:
    if (longest := max(len(attention.source), len(attention.target)) - 1) > MAX_PIECES:
        raise InputError(f"The page shows up to {MAX_PIECES} pieces a side, but this has {longest}. Give one sentence.")
    views = {
        kind: {"queries": queries, "keys": keys, "weights": np.round(weights.astype(float), 3).tolist()}
        for kind in ("cross", "encoder", "decoder")
        for queries, keys, weights in [attention.labelled(kind)]
    }
    data = json.dumps(views, separators=(",", ":")).replace("<", "\\u003c")  # so no text can close the script
    return (
        resources.files(__package__).joinpath("attention_page.html").read_text("utf-8").replace("DATA_GOES_HERE", data)
    )
