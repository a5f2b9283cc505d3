"""`generate`: ids in, ids out.

`generate` checks its inputs and chooses how to run. `find_outputs` is what runs: it makes the model a step function,
and hands that to a search.
"""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from keras_transformer.decoding.backend import BACKEND, gather_each, has_accelerator, is_compiling, is_tracing
from keras_transformer.decoding.cache_check import can_use_cache, decodes_as_stock
from keras_transformer.decoding.compiled import Compiled, pad_ids, pad_rows, run_eagerly
from keras_transformer.decoding.generate_inputs import as_batch, check_ids
from keras_transformer.decoding.model_steps import language_model_step, layered_decoder, uncached_step
from keras_transformer.decoding.options import DecodingOptions
from keras_transformer.decoding.randomness import within_int32
from keras_transformer.decoding.search import NO_LIMIT, SEARCH_OPTIONS, Randomness, output_limits, search
from keras_transformer.decoding.special_ids import SpecialIds, ids_for_generating
from keras_transformer.decoding.step import Step, indexes
from keras_transformer.layers.long_attention import bound_on_length
from keras_transformer.layers.masks import mask_of
from keras_transformer.layers.tensors import Tensor
from keras_transformer.support.errors import InputError
from keras_transformer.support.options import check_names

if BACKEND == "tensorflow":
    import tensorflow as tf

    from keras_transformer.decoding.fused_step import fused_or_layered_decoder, prepare_weights

NO_ID = -1  # pads the inputs of a model that has no padding id
KEPT_PROGRAMS = 8  # for each model


class Plan(NamedTuple):
    """All that a traced search depends on, but for the model and the shapes of its inputs."""

    options: DecodingOptions
    ids: SpecialIds
    source_length_bound: int | None = None  # lets the encoder's graph leave out the attention for long inputs


class Outputs(NamedTuple):
    ids: Tensor  # [batch, n, length]
    scores: Tensor  # [batch, n]
    limits: Tensor  # [batch]


def generate(
    model: keras.Model, source: Any, prefix: Any, jit_compile: bool | str, return_scores: bool, **given: Any
) -> Any:
    """See `Transformer.generate`. A `LanguageModel`'s prompts are its `source`."""
    check_names(given, [*SEARCH_OPTIONS, "start_id", "end_id"], "the options of generate")
    if jit_compile not in (True, False, "auto"):
        raise InputError(f'jit_compile must be True, False or "auto", but is {jit_compile!r}.')
    special_ids = ids_for_generating(model, given.pop("start_id", None), given.pop("end_id", None))
    options = DecodingOptions(**given)
    plan = Plan(dataclasses.replace(options, seed=0), special_ids)  # a seed is an input, so it needs no new trace
    seed = np.asarray(within_int32(options.seed), np.int32)

    source = as_batch(model.input if model.encoder is None else model.input[0], source, "source", model.pad_id)
    prefix = None if prefix is None else as_batch(model.input[1], prefix, "prefix", model.pad_id)
    if is_tracing():
        ids, scores, _ = _within_trace(model, plan, jit_compile is True)(source, prefix, seed)
    else:
        check_ids(model, source, prefix, special_ids)
        if jit_compile == "auto":
            jit_compile = BACKEND == "jax" or has_accelerator()
        run = _run_compiled if jit_compile else _run_uncompiled
        ids, scores, _ = run(model, plan, source, prefix, seed)
    if not options.n_best:
        ids, scores = ids[:, 0], scores[:, 0]
    ids, scores = ops.convert_to_tensor(ids), ops.convert_to_tensor(scores)
    return (ids, scores) if return_scores else ids


def find_outputs(model: keras.Model, plan: Plan, source: Any, prefix: Tensor | None, seed: Tensor) -> Outputs:
    options = plan.options
    start_id, end_id, pad_id = plan.ids
    pad = NO_ID if pad_id is None else pad_id

    # What the decoder has read before it writes: the start, or a language model's prompt.
    if model.encoder is None:
        prompts, prompt_lengths = _prompts_and_lengths(source, start_id, pad)
        source, source_lengths, source_width = None, prompt_lengths, ops.shape(prompts)[1]
    else:
        rows = ops.shape(keras.tree.flatten(source)[0])[0]
        prompts, prompt_lengths = ops.full((rows, 1), start_id, "int32"), ops.ones((rows,), "int32")
        if options.max_length is None:
            source_lengths, source_width = _source_lengths(model, source)
        else:  # the limit does not depend on them, and measuring them would run a front end once more
            source_lengths, source_width = ops.zeros((rows,), "int32"), 0

    max_positions = model.max_positions or NO_LIMIT
    prefix_lengths = 0 if prefix is None else ops.sum(ops.cast(prefix != pad, "int32"), axis=1)
    room = max_positions + 1 - prompt_lengths  # the last token written is never fed, so it needs no position
    limits = output_limits(options, source_lengths, room, prefix_lengths)
    fixed_length = None
    if is_compiling():  # the outputs and the cache get room for the highest limit that inputs of this shape can have
        prefix_width = 0 if prefix is None else ops.shape(prefix)[1]
        fixed_length = _highest_limit(options, source_width, max_positions, prefix_width)

    step, state = _as_step(model, source, prompts, prompt_lengths, fixed_length, plan.source_length_bound)
    decoded = search(
        step,
        state,
        limits,
        options,
        count=options.n_best or 1,
        start=ops.squeeze(gather_each(prompts, ops.expand_dims(prompt_lengths - 1, 1)), 1),
        end=end_id,
        pad=pad,
        forbidden=_never_written(model, plan.ids),
        prefix=prefix,
        randomness=Randomness(seed),
        longest=fixed_length,
    )
    written = indexes(ops.shape(decoded.ids)[2]) < ops.expand_dims(decoded.lengths, 2)
    return Outputs(ops.where(written, decoded.ids, end_id if pad_id is None else pad_id), decoded.scores, limits)


def _never_written(model: keras.Model, ids: SpecialIds) -> list[int]:
    """The padding, and a Transformer's start, unless that is the end id too."""
    special = [] if ids.pad_id is None else [ids.pad_id]
    if model.encoder is not None:
        special.append(ids.start_id)
    return [token for token in special if token != ids.end_id]


def _as_step(
    model: keras.Model,
    source: Any,
    prompts: Tensor,
    lengths: Tensor,
    fixed_length: Tensor | None,
    length_bound: int | None,
) -> tuple[Step, Any]:
    if not can_use_cache(model, fixed=fixed_length is not None):
        return uncached_step(model, source, prompts, lengths, fixed_length)
    if model.encoder is None:
        return language_model_step(model, prompts, lengths, fixed_length)
    if BACKEND == "tensorflow" and fixed_length is None and decodes_as_stock(model):
        encoded = model.forward_pass.encode(source, length_bound=length_bound, training=False)
        decoder = fused_or_layered_decoder(model, encoded, prepare_weights(model))
    else:
        decoder = layered_decoder(model, model.encode(source), fixed_length)
    return decoder.step, decoder.first_state


def _source_lengths(model: keras.Model, source: Any) -> tuple[Tensor, Tensor]:
    """How many real vectors the encoder reads of each row, and how many with the padding."""
    vectors = model.source_embedding(source, training=False)
    rows, width, _ = ops.shape(vectors)
    real = mask_of(vectors)
    if real is None:
        return ops.zeros((rows,), "int32") + width, width
    return ops.sum(ops.cast(real, "int32"), axis=1), width


def _prompts_and_lengths(prompts: Tensor, start_id: int, pad: int) -> tuple[Tensor, Tensor]:
    """A prompt ends at its last id that is not padding. One that has none becomes the start id."""
    places = indexes(ops.shape(prompts)[1])
    lengths = ops.max(ops.where(prompts != pad, places + 1, 0), axis=1)
    is_empty = ops.expand_dims(lengths == 0, 1)
    prompts = ops.where(is_empty & (places == 0), start_id, prompts)
    return ops.where(prompts == NO_ID, 0, prompts), ops.maximum(lengths, 1)


def _highest_limit(options: DecodingOptions, width: Tensor, room: int, prefix_width: Tensor) -> Tensor:
    if isinstance(width, int) and isinstance(prefix_width, int):
        return int(output_limits(options, width, room, prefix_width, xp=np))
    return output_limits(options, width, room, prefix_width)


def _within_trace(model: keras.Model, plan: Plan, jit_compile: bool) -> Callable[..., Outputs]:
    """The caller's trace decides whether shapes are fixed, unless this call asks for XLA itself."""
    function = partial(find_outputs, model, plan)
    if BACKEND == "tensorflow" and jit_compile:
        return tf.function(function, jit_compile=True, autograph=False)
    return function


def _run_compiled(model: keras.Model, plan: Plan, source: Any, prefix: np.ndarray | None, seed: np.ndarray) -> Outputs:
    rows = len(keras.tree.flatten(source)[0])
    if rows == 0:
        return _run_uncompiled(model, plan, source, prefix, seed)
    pad = NO_ID if model.pad_id is None else model.pad_id
    source_is_masked = model.front_end is None and model.pad_id is not None
    if source_is_masked or model.encoder is None:  # prompts are read only up to their lengths
        source = pad_ids(source, pad, model.max_positions)
    if prefix is not None:
        prefix = pad_ids(prefix, pad)
    source, prefix = pad_rows((source, prefix))
    program = _cached_program(model, _new_xla_program, plan)
    ids, scores, limits = program(source, prefix, seed)
    return Outputs(ids[:rows, :, : limits.max()], scores[:rows], limits[:rows])


def _run_uncompiled(
    model: keras.Model, plan: Plan, source: Any, prefix: np.ndarray | None, seed: np.ndarray
) -> Outputs:
    if BACKEND != "tensorflow":
        return run_eagerly(partial(find_outputs, model, plan), source, prefix, seed)
    plan = plan._replace(source_length_bound=bound_on_length(source))
    program = _cached_program(model, _new_graph, plan, prefix is not None)
    return program(source, prefix, seed)


def _new_xla_program(model: keras.Model, plan: Plan) -> Compiled:
    return Compiled(partial(find_outputs, model, plan), [model])


def _new_graph(model: keras.Model, plan: Plan, has_prefix: bool) -> Callable[..., Outputs]:
    """One TensorFlow graph for inputs of every size."""
    specs = keras.tree.map_structure(lambda x: tf.TensorSpec(x.shape, x.dtype), model.input)
    source, prefix = (specs, None) if model.encoder is None else specs
    function = tf.function(partial(find_outputs, model, plan), autograph=False)
    return function.get_concrete_function(source, prefix if has_prefix else None, tf.TensorSpec([], tf.int32))


def _cached_program(model: keras.Model, make: Callable[..., Any], *arguments: Any) -> Any:
    """`make(model, *arguments)`, from an earlier call if there was one."""
    programs = vars(model).setdefault("_programs", {})  # not as an attribute, which Keras would track
    key = make, arguments, tuple(map(id, model.weights))  # new adapters are new weights, and need a new program
    if key not in programs:
        if len(programs) == KEPT_PROGRAMS:
            del programs[next(iter(programs))]  # the oldest
        programs[key] = make(model, *arguments)
    return programs[key]


if BACKEND == "tensorflow":  # inside a caller's tf.function, AutoGraph would rewrite the whole search
    generate = tf.autograph.experimental.do_not_convert(generate)
