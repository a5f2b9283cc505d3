"""The training settings that a preset chooses where the user has not.

`base` and `big` have the paper's optimizer and schedule. `tiny` and all fine-tuning suit themselves to the run's
length: a short run wants small batches, and every run wants its rate to end at 0.
"""

import dataclasses
import logging
import math
from typing import Any

import numpy as np

from keras_transformer.experiment.settings import Settings
from keras_transformer.support.errors import InputError
from keras_transformer.training.keras_private import has_current_muon

logger = logging.getLogger(__name__)

PAPER_STEPS = {"base": 100_000, "big": 300_000}
PAPER_WARMUP = 4000
VOCAB_SIZE = 8000
TINY_EPOCHS = 12
TINY_RATES = {"adam": 0.004, "muon": 0.01}
TINY_WARMUPS = {"adam": 400, "muon": 200}
MUON_WEIGHT_DECAY = 0.1
BYTES_PER_TOKEN = 4.5  # roughly, in European languages

FINE_TUNING_EPOCHS = 3
FINE_TUNING_SHARE = 0.25  # of the rate for a new tiny model
# Adam moves every weight by about the rate, and published models' weights differ in size by ten times.
RATE_PER_WEIGHT = 0.0025
LORA_FACTOR = 8  # an adapter's step reaches the kernel through its other, small factor


def fill(settings: Settings, **defaults: Any) -> Settings:
    return dataclasses.replace(settings, **{k: v for k, v in defaults.items() if getattr(settings, k) is None})


def with_preset(settings: Settings, parent_width: int = 0) -> Settings:
    """The preset, length, optimizer and schedule. `parent_width` is the d_model of a model being fine-tuned."""
    settings = fill(settings, preset="big" if parent_width >= 1024 else "base" if parent_width >= 512 else "tiny")
    settings = settings if settings.init_from else fill(settings, vocab_size=VOCAB_SIZE)
    tiny, short = settings.preset == "tiny", settings.preset == "tiny" or settings.init_from
    if not (settings.epochs or settings.steps):
        epochs = FINE_TUNING_EPOCHS if settings.init_from else TINY_EPOCHS
        settings = fill(settings, epochs=epochs) if short else fill(settings, steps=PAPER_STEPS[str(settings.preset)])
    optimizer = _available(settings.optimizer, "muon" if tiny and not settings.lora_rank else "adam")
    settings = fill(settings, schedule="linear" if short else "inverse_sqrt", optimizer=optimizer)
    return fill(settings, weight_decay=MUON_WEIGHT_DECAY if settings.optimizer == "muon" else 0.0, best_by="bleu")


def _available(chosen: str | None, default: str) -> str:
    if (chosen or default) != "muon" or has_current_muon():
        return chosen or default
    if chosen:
        raise InputError("This Keras's Muon is an earlier, different one. Upgrade Keras, or choose --optimizer adam.")
    logger.warning("This Keras's Muon is an earlier, different one, so the run takes Adam, which learns more slowly.")
    return "adam"


def _suits_length(settings: Settings) -> bool:
    """Under the paper's schedule a run can be extended, so nothing may depend on its length."""
    return settings.schedule == "linear" and (settings.preset == "tiny" or settings.init_from is not None)


def batch_tokens(settings: Settings, target_bytes: float) -> int:
    """`target_bytes` are those of an epoch."""
    if settings.epochs and _suits_length(settings):
        tokens = settings.epochs * target_bytes / BYTES_PER_TOKEN
        wanted = 0.87 * tokens**0.5 * (1 if settings.preset == "tiny" else 2)  # a wide model's update costs more
        return 2 ** min(max(round(math.log2(1 + wanted)), 8), 13)
    return 2048 if settings.preset == "tiny" else 1024 if settings.init_from else 4096


def typical_weight(model: Any) -> float:
    """The median, over the projections, of a kernel's root mean square."""
    return float(np.median([np.sqrt(np.mean(w.numpy() ** 2)) for w in model.weights if w.name == "kernel"]))


def with_rate(settings: Settings, d_model: int, total_steps: int, parent_weight: float = 0.0) -> Settings:
    """`parent_weight` is the `typical_weight` of a translator that is being fine-tuned, if the rate is not given."""
    tiny, optimizer = settings.preset == "tiny", str(settings.optimizer)
    warmup = settings.warmup_steps or (TINY_WARMUPS[optimizer] if tiny else PAPER_WARMUP)
    rate = TINY_RATES[optimizer] if tiny else (d_model * warmup) ** -0.5
    if settings.init_from:
        rate = rate * FINE_TUNING_SHARE if tiny else float(f"{RATE_PER_WEIGHT * parent_weight:.2g}")
        rate *= LORA_FACTOR if settings.lora_rank else 1
        warmup = min(warmup, TINY_WARMUPS[optimizer], total_steps // 10)
    elif settings.schedule == "linear":
        warmup = min(warmup, total_steps // 4)
    return fill(settings, warmup_steps=max(1, warmup), learning_rate=rate)


def model_defaults(settings: Settings, passes: float) -> dict[str, Any]:
    """Dropout is 0.05 for 3 passes over the corpus, and 0.05 more for each doubling."""
    if settings.init_from or not _suits_length(settings):
        return {}
    return {"dropout": round(min(max(0.05 * math.log2(passes / 1.5), 0.0), 0.3), 2)}
