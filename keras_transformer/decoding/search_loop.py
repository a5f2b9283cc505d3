"""The loop that every search runs in.

A compiled search keeps all its rows to the end, as its shapes are fixed. Any other drops each sentence that is done.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from keras import ops

from keras_transformer.decoding.backend import BACKEND, branch, gather, is_compiling, loop, map_tensors
from keras_transformer.decoding.step import indexes, take
from keras_transformer.layers.tensors import Tensor


class Advanced(NamedTuple):
    """What one step of a search gives."""

    progress: Any  # a named tuple of tensors `[sentences, ...]`. It has the `limits`, and the `result` so far
    state: Any  # the step function's own
    done: Tensor  # [sentences]. Further steps must leave the result of such a sentence as it is
    parents: Tensor | None = None  # [sentences, beams]: the row of `state` that each beam goes on from


Advance = Callable[[Tensor, Any, Any], Advanced]  # takes the position, the progress and the state


def run_search(advance: Advance, progress: Any, state: Any, beams: int | None = None) -> Any:
    """Advances until every sentence is done, and gives `progress.result` for all.

    `state` has one row for each sentence. A search that reorders several `beams` for each says how many.
    """
    batch = ops.shape(progress.limits)[0]
    if is_compiling():
        return _keeping_all_rows(advance, batch, progress, state, beams)
    return _dropping_done_rows(advance, batch, progress, state)


def limits_and_longest(limits: Any, longest: Tensor | None) -> tuple[Tensor, Tensor]:
    """The limits as a tensor, and how many tokens the outputs need room for."""
    if longest is None and not ops.is_tensor(limits):
        longest = int(np.max(limits, initial=0))
    limits = ops.cast(ops.convert_to_tensor(limits), "int32")
    if longest is not None:
        return ops.minimum(limits, longest), longest
    if BACKEND == "jax" and is_compiling():
        raise ValueError("A compiled search must know the size of its outputs. Pass longest=, the highest limit.")
    longest = ops.max(ops.pad(limits, [[1, 0]]))  # an empty batch has no maximum
    return limits, longest if BACKEND == "tensorflow" else int(longest)


class _FixedLoop(NamedTuple):
    position: Tensor
    done: Tensor
    progress: Any
    state: Any
    parents: Tensor | None


def _keeping_all_rows(advance: Advance, batch: Tensor, progress: Any, state: Any, beams: int | None) -> Any:
    def body(now: _FixedLoop) -> _FixedLoop:
        # Reordering comes just before the step's write, so that XLA makes one pass over the cache for both.
        state = now.state if now.parents is None else take(now.state, ops.reshape(now.parents, (-1,)))
        progress, state, done, parents = advance(now.position, now.progress, state)
        return _FixedLoop(now.position + 1, done, progress, state, parents)

    parents = None
    if beams is not None:
        state = take(state, indexes(batch * beams) // beams)
        parents = ops.reshape(indexes(batch * beams), (batch, beams))
    first = _FixedLoop(ops.convert_to_tensor(0, "int32"), ops.zeros((batch,), "bool"), progress, state, parents)
    return loop(lambda now: ~ops.all(now.done), body, first).progress.result


class _ShrinkingLoop(NamedTuple):
    position: Tensor
    active: Tensor  # the rows of the batch that are still being searched
    progress: Any  # of those
    state: Any
    results: Any  # of the whole batch


def _dropping_done_rows(advance: Advance, batch: Tensor, progress: Any, state: Any) -> Any:
    def body(now: _ShrinkingLoop) -> _ShrinkingLoop:
        progress, state, done, parents = advance(now.position, now.progress, now.state)
        staying = ops.reshape(ops.cast(ops.nonzero(~done)[0], "int32"), (-1,))
        any_done = ops.any(done)
        if parents is None:
            whole = state
            state = branch(any_done, lambda: take(whole, rows=staying, sentences=staying), lambda: whole)
        else:
            rows = ops.reshape(gather(parents, staying), (-1,))
            state = take(state, rows=rows, sentences=staying, sentences_changed=any_done)
        places = ops.expand_dims(now.active, 1)
        results = map_tensors(lambda old, new: ops.scatter_update(old, places, new), now.results, progress.result)
        active, progress = map_tensors(lambda x: gather(x, staying), (now.active, progress))
        return _ShrinkingLoop(now.position + 1, active, progress, state, results)

    first = _ShrinkingLoop(ops.convert_to_tensor(0, "int32"), indexes(batch), progress, state, progress.result)
    return loop(lambda now: ops.size(now.active) > 0, body, first).results
