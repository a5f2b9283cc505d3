import copy
import dataclasses

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import SMALL, randomize, small_model

import keras_transformer as kt
from keras_transformer.decoding import fused_step
from keras_transformer.decoding.fused_step import fused_or_layered_decoder, prepare_weights
from keras_transformer.decoding.step import take
from keras_transformer.support.options import option

pytestmark = pytest.mark.skipif(keras.backend.backend() != "tensorflow", reason="it is TensorFlow's")
SOURCE = tf.constant([[5, 6, 7, 3], [8, 3, 0, 0]])
TARGET = tf.constant([[2, 9, 4, 11, 5], [2, 7, 7, 6, 10], [2, 5, 8, 4, 4], [2, 12, 6, 9, 8]])
VARIANTS = [
    {},
    {"norm_first": True, "positions": "rotary", "gated": True, "activation": "silu", "output_bias": True},
    {"norm": "rms", "norm_first": True, "use_bias": False, "positions": "bucketed", "scale_embeddings": False},
    {"positions": "learned", "tie_output": False, "key_dim": 6, "max_positions": 9, "separate_positions": True},
    {"positions": "learned", "embedding_norm": True, "output_bias": True, "train_output_bias": False},
    {"positions": "relative", "activation": "gelu", "target_vocab_size": 15, "value_dim": 8, "num_key_value_heads": 2},
    {"activation": "gelu_tanh", "sinusoids": "halves", "first_position": 2, "norm_epsilon": 0.1, "dropout": 0.5},
    {"positions": "bucketed", "position_buckets": 4, "max_distance": 3, "attention_dropout": 0.5},
    {"positions": "rotary", "rotary_base": 50.0, "kernel_initializer": "he_normal"},
    {"positions": None, "pad_id": 1, "start_id": 0, "end_id": 5},
]


def model_with(**options):
    return randomize(small_model(13, decoder_layers=2, **{"norm_first": False, **options}))


@pytest.mark.parametrize("options", VARIANTS, ids=str)
def test_fused_steps_give_the_models_logits(options):
    model = model_with(**options)
    prepared = prepare_weights(model)
    assert prepared.joined_kernels
    decoder = fused_or_layered_decoder(model, model.forward_pass.encode(SOURCE), prepared)
    state, found = take(decoder.first_state, tf.constant([0, 0, 1, 1])), []  # two beams for each
    for position in range(5):
        logits, state = decoder.step(TARGET[:, position], tf.constant(position), state)
        found.append(logits[:, None])
    np.testing.assert_allclose(tf.concat(found, 1), model((tf.repeat(SOURCE, 2, axis=0), TARGET)), atol=1e-4)


@pytest.mark.parametrize(
    "options", [{"num_key_value_heads": 1}, {"value_dim": 3}, {"dtype": "mixed_bfloat16"}], ids=str
)
def test_other_models_are_decoded_by_their_layers(options):
    assert not prepare_weights(model_with(**options)).joined_kernels


def test_every_field_and_value_that_is_listed_has_been_compared():
    sizes = {"vocab_size", *SMALL}
    assert set(fused_step.ANY_VALUE) - sizes <= {name for options in VARIANTS for name in options}
    for name, values in fused_step.LISTED_VALUES.items():
        assert set(values) == {options.get(name, getattr(kt.TransformerConfig, name)) for options in VARIANTS}


def test_every_config_field_is_listed_or_takes_the_plain_path():
    fields = [("novel", int, option(0, "A field to come."))]
    later = dataclasses.make_dataclass("Later", fields, bases=(kt.TransformerConfig,), frozen=True, kw_only=True)
    model = model_with()
    model.config = usual = later(**vars(model.config))
    assert prepare_weights(model).joined_kernels
    for field in dataclasses.fields(usual):
        model.config = copy.copy(usual)
        object.__setattr__(model.config, field.name, "a value to come")
        assert fused_step.can_fuse(model) == (field.name in fused_step.ANY_VALUE), field.name
