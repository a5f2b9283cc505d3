"""`Transformer.generate`: a source in, ids out."""

import dataclasses
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import keras
import tensorflow as tf

from keras_transformer.decoding.fused_step import cached_decoder, prepare
from keras_transformer.decoding.model_steps import after_prompt, can_use_cache, uncached_step
from keras_transformer.decoding.options import DecodingOptions
from keras_transformer.decoding.search import SEARCH_OPTIONS, output_limits, search
from keras_transformer.decoding.step import Decoded, Step
from keras_transformer.layers.long_attention import bound_on_length, expecting_at_most
from keras_transformer.layers.masks import mask_of
from keras_transformer.support.errors import InputError
from keras_transformer.support.options import check_names
from keras_transformer.support.special_ids import PAD, START

KEPT_TRACES = 8


@tf.autograph.experimental.do_not_convert  # inside a caller's tf.function, it would rewrite the whole search
def generate(model: keras.Model, source: Any, prefix: Any = None, **given: Any) -> tf.Tensor:
    """See `Transformer.generate`."""
    check_names(given, SEARCH_OPTIONS, "the options of generate")
    options = DecodingOptions(**given)
    source, prefix = _as_tensors(model.input[0], source, "source"), _as_tensors(model.input[1], prefix, "prefix")
    if tf.executing_eagerly():
        _check_ids(prefix, model.target_embedding.vocab_size, "prefix")
        if model.front_end is None:
            _check_ids(source, model.source_embedding.vocab_size, "source")
            if source.shape[1] > (model.max_positions or 2**30):
                raise InputError(f"The model reads at most {model.max_positions} ids. Give a shorter source.")
        # Kept with the model, but not as its attribute, which Keras would track. Adapters bring new weights to trace.
        traces = vars(model).setdefault("_traces", lru_cache(KEPT_TRACES)(partial(_traced, model)))
        kind = prefix is not None, bound_on_length((source, prefix)), tuple(map(id, model.weights))
        run = traces(dataclasses.replace(options, seed=0), *kind)
        ids = run(source, prefix, tf.constant(options.seed, tf.int64))
    else:
        ids = hypotheses(model, source, options, prefix=prefix).ids
    return ids if options.n_best else ids[:, 0]


def hypotheses(
    model: keras.Model,
    source: Any,
    options: DecodingOptions,
    *,
    prompt: Any = (START,),
    rules: Callable[[Step, Any], tuple[Step, Any]] | None = None,
    **constraints: Any,
) -> Decoded:
    """What `generate` finds, with its scores. Call it inside a `tf.function`.

    Args:
        prompt: What the decoder reads before it writes, `[length]` or `[batch, length]`, with no padding.
        rules: Wraps the step and its first state, as `decoding.block_ngrams` does. Position 0 is the first id written.
        constraints: The `forbidden`, `prefix`, `phrases` and `randomness` of `search`.
    """
    rows, prompt = tf.shape(tf.nest.flatten(source)[0])[0], tf.convert_to_tensor(prompt, tf.int32)
    prompt = prompt if prompt.shape.rank == 2 else tf.tile(prompt[None], [rows, 1])
    if can_use_cache(model):
        decoder = cached_decoder(model, source, prepare(model))
        step, state = after_prompt(decoder.step, decoder.first_state, prompt[:, :-1])
    else:
        step, state = after_prompt(*uncached_step(model, source), prompt[:, :-1])
    step, state = rules(step, state) if rules else (step, state)

    prefix, room = constraints.get("prefix"), (model.max_positions or 2**30) + 1 - tf.shape(prompt)[1]
    given = 0 if prefix is None else tf.math.count_nonzero(prefix != PAD, axis=1, dtype=tf.int32)
    limits = output_limits(options, tf.zeros([rows]) if options.max_length else _lengths(model, source), room, given)
    constraints["in_one_pass"] = rules is None
    return search(step, state, limits, options, count=options.n_best or 1, start=prompt[:, -1], **constraints)


def _traced(model: keras.Model, options: DecodingOptions, has_prefix: bool, longest: int | None, _weights: Any) -> Any:
    @expecting_at_most(longest)
    def run(source: Any, prefix: tf.Tensor | None, seed: tf.Tensor) -> tf.Tensor:
        return hypotheses(model, source, options, prefix=prefix, randomness=(seed, None)).ids

    source, ids = (keras.tree.map_structure(lambda x: tf.TensorSpec(x.shape, x.dtype), each) for each in model.input)
    specs = source, ids if has_prefix else None, tf.TensorSpec([], tf.int64)
    return tf.function(run, autograph=False).get_concrete_function(*specs)


def _lengths(model: keras.Model, source: Any) -> tf.Tensor:
    vectors = model.source_embedding(source, training=False)
    real = mask_of(vectors)
    return tf.math.count_nonzero(tf.ones_like(vectors[:, :, 0]) if real is None else real, axis=1, dtype=tf.int32)


def _as_tensors(inputs: Any, values: Any, name: str) -> Any:
    """`values` in the structure and the types of the model's `inputs`."""

    def convert(wanted: keras.KerasTensor, value: Any) -> tf.Tensor:
        tensor = tf.convert_to_tensor(value)
        if not tensor.shape.is_compatible_with(wanted.shape):
            raise InputError(f"The {name} must be a batch of shape {wanted.shape}, but has the shape {tensor.shape}.")
        return tf.cast(tensor, wanted.dtype)

    if values is None:
        return None
    values = type(inputs)(values) if isinstance(inputs, list | tuple) else values
    return keras.tree.map_structure_up_to(inputs, convert, inputs, values)


def _check_ids(ids: tf.Tensor | None, vocab_size: int, name: str) -> None:
    """On a GPU, an id outside the table would quietly be read as zeros."""
    if ids is not None and tf.reduce_any((ids < 0) | (ids >= vocab_size)):
        raise InputError(f"The {name} holds an id outside 0 to {vocab_size - 1}. Use the model's own tokenizer.")
