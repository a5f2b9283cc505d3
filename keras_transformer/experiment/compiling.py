"""The model and the optimizer that a run's plan describes."""

import dataclasses
from typing import Any

import keras
import numpy as np

from keras_transformer.experiment.growing import with_new_rows
from keras_transformer.experiment.preparation import Plan
from keras_transformer.experiment.settings import Settings
from keras_transformer.layers.audio import AudioFrontEnd
from keras_transformer.layers.names import named_weights
from keras_transformer.model import Transformer
from keras_transformer.speech import BINS
from keras_transformer.storage.model_copy import blank_copy
from keras_transformer.storage.translator_folder import Stored
from keras_transformer.support.errors import InputError
from keras_transformer.training.adapters import set_trainable, train_only_rows_from
from keras_transformer.training.loss import MaskedCrossentropy
from keras_transformer.training.metrics import MaskedAccuracy, Perplexity
from keras_transformer.training.schedules import LinearSchedule, WarmupSchedule
from keras_transformer.training.strategies import Strategy
from keras_transformer.training.weights import assign_by_name, merged_weights

BETA_2, EPSILON = 0.98, 1e-9  # section 5.3


def compiled_model(plan: Plan, layers: dict[str, Any], strategy: Strategy) -> Transformer:
    settings, parent = plan.settings, plan.inputs.parent
    if parent and any(layers.values()):
        raise InputError(f"The layers' classes cannot change in fine-tuning: they come from {settings.init_from}.")
    keras.utils.set_random_seed(settings.seed)
    old_rows: dict[str, int] = {}
    with strategy.scope():
        if parent:
            model = blank_copy(parent.model, settings.precision, config=dataclasses.asdict(plan.config))
            old_rows = _inherit_weights(model, parent, plan)
        else:
            front_end = AudioFrontEnd(BINS, plan.config.d_model, dtype=settings.precision) if plan.speech else None
            model = Transformer(plan.config, front_end=front_end, **layers, dtype=settings.precision)
        set_trainable(model, lora_rank=settings.lora_rank, freeze=settings.freeze)
        for name, weight in named_weights(model).items():
            if name in old_rows and name.endswith("table") and not weight.trainable:
                train_only_rows_from(weight, old_rows[name])
        model.compile(
            make_optimizer(settings, model, plan.total_steps),
            MaskedCrossentropy(settings.label_smoothing),
            metrics=[MaskedAccuracy("accuracy"), Perplexity()],
            jit_compile=settings.xla or "auto",
            accumulation_steps=settings.accumulation_steps,
            recompute=settings.recompute,
        )
    return model


def _inherit_weights(model: Transformer, parent: Stored, plan: Plan) -> dict[str, int]:
    """Gives the rows that each weight had, if it has grown with the vocabulary."""
    weights, old_rows = named_weights(model), {}

    def inherited(name: str, array: np.ndarray) -> np.ndarray:
        if array.shape == weights[name].shape:
            return array
        old_rows[name], side = len(array), int(name.startswith("target_"))
        old = (parent.tokenizer, parent.target_tokenizer)[side]
        return with_new_rows(array, old, plan.tokenizers[side], plan.settings.seed)

    assign_by_name(weights, ((name, inherited(name, array)) for name, array in merged_weights(parent.model)))
    return old_rows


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
    undecayed = [weight for weight in model.weights if len(weight.shape) == 1 or hasattr(weight, "frozen_rows")]
    optimizer.exclude_from_weight_decay(undecayed)
    return optimizer


def _schedule(settings: Settings, d_model: int, total_steps: int) -> keras.optimizers.schedules.LearningRateSchedule:
    assert settings.learning_rate and settings.warmup_steps  # the preset has filled them in
    peak, warmup = settings.learning_rate, settings.warmup_steps
    if settings.schedule == "inverse_sqrt":
        return WarmupSchedule(d_model, warmup, scale=peak * (d_model * warmup) ** 0.5)  # 1 at the paper's own peak
    if warmup > total_steps:
        raise InputError(f"warmup_steps={warmup} is more than the run's {total_steps} steps. Shorten the warm-up.")
    return LinearSchedule(peak, warmup_steps=warmup, total_steps=total_steps)
