"""The fast step: a batch's gradients on a CPU, from slices of its rows, and without the whole logits.

Slices bound the memory of a large batch. A narrow model runs two at once, in the lanes of `support/lanes.py`.
"""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from keras_transformer.training.loss import MaskedCrossentropy, TokenScores, is_real
from keras_transformer.training.tensorflow.cpu.choice import choose_lanes
from keras_transformer.training.tensorflow.cpu.chunked_loss import ChunkedLoss, Factors
from keras_transformer.training.tensorflow.cpu.slice_sums import sum_of_calls
from keras_transformer.training.tensorflow.forward import decoder_output
from keras_transformer.training.tensorflow.gradients import dropout_seeds

SLICE_TOKENS = 1024
DRAWS_PER_SLICE = 16  # more than any dropout layer makes


def fast_step(
    model: keras.Model, x: Any, y: tf.Tensor, tokens: tf.Tensor, variables: list[keras.Variable], training: bool
) -> tuple[tf.Tensor, list[tf.Tensor]]:
    """What `plain_step` gives, but for rounding: the mean loss, and its gradients times the number of `tokens`."""
    lanes = choose_lanes(model.config.d_model)
    slices = _count_slices(model, x, y, lanes)
    rows = tf.shape(y)[0]
    seeds = dropout_seeds(model) if training else []

    def run_slice(index: tf.Tensor) -> tuple[list[tf.Tensor], TokenScores]:
        first = index * rows // slices
        last = (index + 1) * rows // slices
        inputs, labels = tf.nest.map_structure(lambda part: part[first:last], (x, y))
        # Each slice gets seeds of its own, as slices that run at once would race for the variables.
        with keras.StatelessScope(_seeds_after(index, seeds)), tf.GradientTape() as tape:
            hidden = decoder_output(model, inputs, training)  # [rows, length, d_model]
        return _gradients_and_scores(tape, Factors(hidden, *output_weights), labels, model.loss, variables)

    output_weights = model.target_embedding.output_weights()
    gradient_specs = [tf.TensorSpec(variable.shape, variable.dtype) for variable in variables]
    score_specs = TokenScores(*[tf.TensorSpec([])] * len(TokenScores._fields))
    gradients, totals = sum_of_calls(run_slice, slices, (gradient_specs, score_specs), lanes)

    for seed, value in _seeds_after(slices, seeds):
        seed.assign(value)
    for metric in model._updates.metrics:
        metric.add_totals(totals, tokens)
    loss = tf.math.divide_no_nan(totals.crossentropy(model.loss.label_smoothing), tokens)
    return loss, gradients


def _count_slices(model: keras.Model, x: Any, y: tf.Tensor, lanes: int) -> tf.Tensor:
    """As many for each lane, if there are rows enough. A replica that got no rows has one empty slice."""
    positions = tf.size(y)
    if model.front_end is not None:  # what it reads counts as the vectors that its numbers would fill
        numbers = sum(tf.size(part) for part in keras.tree.flatten(x))
        positions += numbers // model.config.d_model
    tokens_per_round = lanes * SLICE_TOKENS
    rounds = (positions + tokens_per_round - 1) // tokens_per_round
    return tf.maximum(1, tf.minimum(rounds * lanes, tf.shape(y)[0]))


def _seeds_after(slices: tf.Tensor, seeds: Sequence[keras.Variable]) -> list[tuple[keras.Variable, tf.Tensor]]:
    """Each seed, with its value once so many slices have drawn from it."""
    draws = tf.stack([0, slices * DRAWS_PER_SLICE])  # a seed is a key and a counter
    return [(seed, seed.value + tf.cast(draws, seed.dtype)) for seed in seeds]


def _gradients_and_scores(
    tape: tf.GradientTape,
    factors: Factors,
    labels: tf.Tensor,
    loss: MaskedCrossentropy,
    variables: list[keras.Variable],
) -> tuple[list[tf.Tensor], TokenScores]:
    """The gradients of one slice's summed loss, and the sums of its tokens' scores.

    Args:
        tape: It has recorded the way to `factors.hidden`.
        factors: The decoder's output `[rows, length, d_model]`, and the output projection's variables.
    """
    hidden, table, bias = factors
    labels = tf.reshape(tf.cast(labels, tf.int32), [-1])
    real = tf.where(is_real(labels, loss.pad_id))  # [tokens, 1]
    with tape:
        hidden = tf.gather_nd(tf.reshape(hidden, [-1, hidden.shape[-1]]), real)  # [tokens, d_model]

    trained = {id(variable) for variable in variables}
    wanted = Factors(hidden=bool(variables), table=id(table) in trained, bias=id(bias) in trained)
    values = Factors(hidden, tf.convert_to_tensor(table), None if bias is None else tf.convert_to_tensor(bias))
    chunked = ChunkedLoss(values, tf.gather_nd(labels, real), loss.label_smoothing, wanted)
    totals = TokenScores(*(tf.reduce_sum(score) for score in chunked.scores()))
    if not variables:
        return [], totals

    through_layers = tape.gradient(hidden, variables, output_gradients=chunked.hidden_gradient())
    # The table's gradient waits for the backward pass, which frees the activations.
    backward_pass = [gradient for gradient in through_layers if isinstance(gradient, tf.Tensor)]
    with tf.control_dependencies(backward_pass):
        of_output = chunked.output_gradients()
    through_logits = {id(table): of_output.get("table", []), id(bias): of_output.get("bias", [])}
    gradients = [
        _dense_sum(variable, [gradient, *through_logits.get(id(variable), [])])
        for variable, gradient in zip(variables, through_layers, strict=True)
    ]
    return gradients, totals


def _dense_sum(variable: keras.Variable, parts: list[tf.Tensor | tf.IndexedSlices | None]) -> tf.Tensor:
    """The sum of a gradient's parts. Those that touch only a few rows are never made dense themselves."""
    dense = [part for part in parts if isinstance(part, tf.Tensor)]
    sparse = [part for part in parts if isinstance(part, tf.IndexedSlices)]
    if not sparse:
        return tf.add_n(dense) if dense else tf.zeros(variable.shape, variable.dtype)
    rows = tf.concat([tf.cast(part.indices, tf.int32) for part in sparse], axis=0)
    values = tf.concat([part.values for part in sparse], axis=0)
    if not dense:
        return tf.math.unsorted_segment_sum(values, rows, variable.shape[0])
    return tf.tensor_scatter_nd_add(tf.add_n(dense), rows[:, None], values)
