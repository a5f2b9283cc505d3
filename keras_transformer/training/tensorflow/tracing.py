"""A step as a graph that is traced once. Keras would trace it again for each axis that it sees vary."""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from keras_transformer.layers.long_attention import bound_on_length
from keras_transformer.training.tensorflow.strategies import on_tpu, spans_workers


def traced_once(model: keras.Model, step: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """A function that runs `step` on each replica's part of an iterator's next batch, and gives the first one's logs.

    A TPU is the exception: it gets a trace for each shape, so that every size in its programs is known.
    """
    strategy, updates = model.distribute_strategy, model._updates
    traces_each_shape = on_tpu(strategy)
    graphs: dict[str, Any] = {}

    @tf.function(jit_compile=model.jit_compile, reduce_retracing=not traces_each_shape, autograph=False)
    def run(batch: Any, length_bound: int | None) -> Any:
        updates.length_bound = length_bound  # Keras's `train_step` has no argument for it
        try:
            logs = strategy.run(step, args=(batch,))
        finally:
            updates.length_bound = None
        return strategy.experimental_local_results(logs)[0]

    def run_next(iterator: Any) -> Any:
        batch = next(iterator)
        # Short batches get a graph without the code for long ones. Workers must all run one graph, so they cannot.
        length_bound = None
        if not spans_workers(strategy):
            length_bound = bound_on_length(strategy.experimental_local_results(batch))
        if traces_each_shape or not hasattr(iterator, "element_spec"):  # `train_on_batch` gives a plain iterator
            return run(batch, length_bound)
        key = repr((iterator.element_spec, length_bound))
        if key not in graphs:
            graphs[key] = run.get_concrete_function(iterator.element_spec, length_bound)
        return graphs[key](batch, length_bound)

    return run_next
