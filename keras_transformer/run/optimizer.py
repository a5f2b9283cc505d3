"""The optimizer that a run's settings describe."""

from typing import Any

import keras

from keras_transformer.errors import InputError
from keras_transformer.model import Transformer
from keras_transformer.run.settings import Settings
from keras_transformer.training.schedules import LinearSchedule, WarmupSchedule

BETA_2, EPSILON = 0.98, 1e-9  # section 5.3


def make_optimizer(settings: Settings, model: Transformer, total_steps: int) -> keras.Optimizer:
    decay = settings.weight_decay or None
    options: dict[str, Any] = {
        "learning_rate": _schedule(settings, model.config.d_model, total_steps),
        "epsilon": EPSILON,
        "weight_decay": decay,
        "global_clipnorm": settings.clip_norm,
        "use_ema": settings.ema is not None,
        "ema_momentum": settings.ema or 0.99,
    }
    if settings.optimizer == "adam":
        optimizer = keras.optimizers.Adam(beta_2=BETA_2, **options)
    else:  # Muon suits linear maps. Keras knows to leave embeddings to Adam, but not a table of positions.
        options.update(adam_beta_2=BETA_2, adam_weight_decay=decay, exclude_layers=["table"])
        optimizer = keras.optimizers.Muon(**options)
    optimizer.exclude_from_weight_decay([weight for weight in model.weights if len(weight.shape) == 1])
    return optimizer


def _schedule(settings: Settings, d_model: int, total_steps: int) -> keras.optimizers.schedules.LearningRateSchedule:
    assert settings.learning_rate and settings.warmup_steps  # the preset has filled them in
    peak, warmup = settings.learning_rate, settings.warmup_steps
    if settings.schedule == "inverse_sqrt":
        return WarmupSchedule(d_model, warmup, scale=peak * (d_model * warmup) ** 0.5)
    if warmup > total_steps:
        raise InputError(f"warmup_steps={warmup} is more than the run's {total_steps} steps. Shorten the warm-up.")
    return LinearSchedule(peak, warmup_steps=warmup, total_steps=total_steps)
