"""The student before it trains: its sizes, what it inherits from the teacher, and the rate that suits that."""

import dataclasses
import logging
import re
from typing import Any

import keras
import numpy as np

from keras_transformer.config import TransformerConfig
from keras_transformer.experiment import presets
from keras_transformer.experiment.settings import Settings
from keras_transformer.layers.names import named_weights
from keras_transformer.model import Transformer
from keras_transformer.storage.model_copy import blank_copy
from keras_transformer.training.weights import merged_weights

logger = logging.getLogger(__name__)

RATE_FACTOR = 2  # over fine-tuning's, as the few decoder layers must learn the work of many
_IN_A_LAYER = re.compile(r"(encoder|decoder)/layer_(\d+)/(.+)")
_LAST_KERNELS = ("self_attention/output/kernel", "cross_attention/output/kernel", "feed_forward/contract/kernel")


def student_config(teacher: TransformerConfig, sizes: dict[str, Any]) -> TransformerConfig:
    """The encoder runs once for a sentence and the decoder once for each piece, so only the decoder shrinks."""
    changes = {"decoder_layers": 1, **sizes}
    if any(changes.get(name, getattr(teacher, name)) != getattr(teacher, name) for name in ("d_model", "num_heads")):
        changes |= {"key_dim": None, "value_dim": None, "num_key_value_heads": None}
    return dataclasses.replace(teacher, **changes)


def inherited_layers(teacher: int, student: int) -> list[int]:
    """The first layer, the last, and others evenly between."""
    return np.linspace(0, teacher - 1, min(teacher, student)).round().astype(int).tolist()


def make_student(teacher: Transformer, config: TransformerConfig, seed: int) -> Transformer:
    keras.utils.set_random_seed(seed)
    student = blank_copy(teacher, config=dataclasses.asdict(config))
    inherited = _inherit(teacher, student) if config.d_model == teacher.config.d_model else 0
    logger.info(
        f"The student has {config.encoder_layers} + {config.decoder_layers} layers, and takes {inherited:,} of its "
        f"{student.count_params():,} parameters from the teacher."
    )
    if student.count_params() >= teacher.count_params():
        logger.warning("The student is no smaller than its teacher. To make it so, lower --d-model or --d-ff.")
    return student


def with_rate(settings: Settings, teacher: Transformer, student: Transformer) -> Settings:
    """Fine-tuning's length at a higher rate. A student of another width starts anew, so it trains as a new model."""
    width, inherits = student.config.d_model, student.config.d_model == teacher.config.d_model
    if not (inherits or settings.steps):
        settings = presets.fill(settings, epochs=presets.TINY_EPOCHS)
    like = presets.with_preset(settings, width)
    if not inherits:
        like = dataclasses.replace(like, init_from=None, freeze=())
    rate = presets.with_rate(like, width, 1, presets.typical_weight(teacher)).learning_rate
    assert rate
    return presets.fill(settings, learning_rate=rate * (RATE_FACTOR if inherits else 1))


def _inherit(teacher: Transformer, student: Transformer) -> int:
    """Copy each weight that has the same shape in both, and count the numbers in them."""
    layers = {
        stack: inherited_layers(*(len(getattr(model, stack).layers) for model in (teacher, student)))
        for stack in ("encoder", "decoder")
    }
    arrays, count = dict(merged_weights(teacher)), 0
    for name, weight in named_weights(student).items():
        if match := _IN_A_LAYER.fullmatch(name):
            stack, index, rest = match[1], int(match[2]), match[3]
            if index < len(layers[stack]):
                name = f"{stack}/layer_{layers[stack][index]}/{rest}"
            elif rest in _LAST_KERNELS:  # a layer beyond the teacher's starts by adding nothing
                weight.assign(np.zeros(weight.shape))
        if name in arrays and arrays[name].shape == tuple(weight.shape):
            weight.assign(arrays[name])
            count += arrays[name].size
    return count
