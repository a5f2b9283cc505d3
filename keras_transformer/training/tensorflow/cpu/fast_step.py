"""The fast step: a batch's gradients on a CPU, from slices of its rows that run two at a time.

Two slices keep two cores busy with no waiting. Slices also bound the memory of a large batch.
"""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

from keras_transformer.support.cores import LANES
from keras_transformer.training.loss import TokenScores, is_real
from keras_transformer.training.tensorflow.cpu.chunked_loss import Factors, score_in_chunks
from keras_transformer.training.tensorflow.cpu.lane_sums import sum_in_lanes
from keras_transformer.training.tensorflow.gradients import dropout_seeds

SLICE_TOKENS = 1024
DRAWS_PER_SLICE = 16  # more than any dropout layer makes


def fast_step(
    model: keras.Model, x: Any, y: tf.Tensor, tokens: tf.Tensor, variables: list[keras.Variable], training: bool
) -> tuple[tf.Tensor, list[tf.Tensor]]:
    """What `plain_step` gives, but for rounding: the mean loss, and its gradients times `tokens`."""
    forward_pass, smoothing = model._forward_pass_behind_call(), model.loss.label_smoothing

    def factors(ids: Any) -> Factors:
        source, target = keras.tree.pack_sequence_as(model.input, keras.tree.flatten(ids))
        hidden = forward_pass.decode(target, forward_pass.encode(source, training=training), training=training)
        return Factors(hidden, *forward_pass.target_embedding.output_weights())

    seeds = dropout_seeds(model) if training else []
    # What a front end reads counts as the vectors that its numbers would fill.
    read = sum(map(tf.size, keras.tree.flatten(x))) // model.config.d_model if model.front_end is not None else 0
    sums, totals = sum_over_slices(factors, x, y, variables, seeds, smoothing, model.loss.pad_id, read)
    for metric in model._updates.metrics:
        metric.add_totals(totals, tokens)
    return tf.math.divide_no_nan(totals.crossentropy(smoothing), tokens), sums


def sum_over_slices(
    factors: Callable[[Any], Factors],
    x: Any,
    y: tf.Tensor,
    variables: Sequence[keras.Variable],
    seeds: Sequence[keras.Variable],
    label_smoothing: float,
    pad_id: int | None = 0,
    more_tokens: tf.Tensor | int = 0,
) -> tuple[list[tf.Tensor], TokenScores]:
    """The gradients of the summed loss, and the sums of the tokens' scores.

    `factors` maps rows of `x` to the decoder's output and the output projection's variables. It draws from `seeds`.
    """
    rows = tf.shape(y)[0]
    slices = tf.minimum(rows, LANES * -(-(tf.size(y) + more_tokens) // (LANES * SLICE_TOKENS)))

    def seeds_after(slices: tf.Tensor) -> list[tuple[keras.Variable, tf.Tensor]]:
        draws = tf.stack([0, slices * DRAWS_PER_SLICE])  # a seed is a key and a counter
        return [(seed, seed.value + tf.cast(draws, seed.dtype)) for seed in seeds]

    def run_slice(index: tf.Tensor) -> tuple[list[tf.Tensor], TokenScores]:
        first, last = index * rows // slices, (index + 1) * rows // slices
        part, labels = tf.nest.map_structure(lambda ids: ids[first:last], (x, tf.cast(y, tf.int32)))
        real = tf.where(is_real(tf.reshape(labels, [-1]), pad_id))
        with keras.StatelessScope(seeds_after(index)), tf.GradientTape() as tape:  # or slices would race for seeds
            hidden, *output = factors(part)
            hidden = tf.gather_nd(tf.reshape(hidden, [-1, hidden.shape[-1]]), real)
        values = Factors(hidden, *(None if each is None else tf.convert_to_tensor(each) for each in output))
        wanted = Factors(bool(variables), *(any(each is variable for variable in variables) for each in output))
        scores, direct = score_in_chunks(values, tf.gather_nd(tf.reshape(labels, [-1]), real), label_smoothing, wanted)
        below = tape.gradient(hidden, variables, direct.hidden) if variables else []
        at_output = dict(zip(map(id, output), (direct.table, direct.bias), strict=True))
        gradients = [_added(each, at_output.get(id(each)), part) for each, part in zip(variables, below, strict=True)]
        return gradients, TokenScores(*map(tf.reduce_sum, scores))

    shapes = [tf.TensorSpec(each.shape, each.dtype) for each in variables], TokenScores(*[tf.TensorSpec([])] * 3)
    sums = sum_in_lanes(run_slice, slices, shapes)
    for seed, value in seeds_after(LANES * -(-slices // LANES)):
        seed.assign(value)
    return sums


def _added(variable: keras.Variable, at_output: tf.Tensor | None, below: Any) -> tf.Tensor:
    """A variable's whole gradient. The few rows that an embedding read go into the output's gradient in place."""
    if at_output is not None and isinstance(below, tf.IndexedSlices):
        return tf.tensor_scatter_nd_add(at_output, below.indices[:, None], below.values)
    parts = [tf.convert_to_tensor(each) for each in (below, at_output) if each is not None]
    return tf.add_n(parts) if parts else tf.zeros(variable.shape, variable.dtype)
