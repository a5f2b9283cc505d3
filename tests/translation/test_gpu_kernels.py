"""An op with no GPU kernel runs on the CPU. Inside a search, that copies its tensors to and fro at every step."""

import functools

import pytest
import tensorflow as tf
from helpers import small_model
from tensorflow.python.framework.kernels import get_registered_kernels_for_op

import keras_transformer as kt
from keras_transformer.translation import graph as graph_module
from keras_transformer.translation.engines import tensorflow as engine

ONCE_A_BATCH = ("RaggedGather", "RaggedTensorToTensor", "Const")  # they pad the sources, or hold a message

pytestmark = pytest.mark.skipif(
    not any(kernel.device_type == "GPU" for kernel in get_registered_kernels_for_op("MatMul").kernel),
    reason="this TensorFlow was built without GPU kernels",
)


@functools.cache
def gpu_kernels(op):
    return [kernel for kernel in get_registered_kernels_for_op(op).kernel if kernel.device_type in ("GPU", "DEFAULT")]


def has_gpu_kernel(node):
    def fits(constraint):
        attribute = node.attr[constraint.name]
        types = [attribute.type] if attribute.type else attribute.list.type
        return set(types) <= set(constraint.allowed_values.list.type)

    return any(all(map(fits, kernel.constraint)) for kernel in gpu_kernels(node.op))


def lacking_in_loops(function):
    """The ops inside loops and branches. What is outside them runs once, and is mostly text."""
    library = function.graph.as_graph_def().library.function
    nodes = [node for each in library for node in each.node_def]
    assert len(nodes) > 200
    return {
        (node.op, *(tf.as_dtype(value.type).name for _, value in sorted(node.attr.items()) if value.type))
        for node in nodes
        if not has_gpu_kernel(node) and node.op not in ONCE_A_BATCH
    }


@pytest.mark.parametrize(
    ("options", "arguments"),
    [
        ({}, {"count": 2}),
        ({"beam_size": 1}, {"count": 1}),
        ({"no_repeat_ngram": 2}, {"count": 1, "prefixes": True, "phrases": True}),
        ({"sample": True, "top_k": 5, "top_p": 0.9}, {"count": 2, "randomness": True}),
    ],
    ids=["beam", "greedy", "constrained", "sampling"],
)
def test_every_op_of_a_search_has_a_gpu_kernel(tokenizer, monkeypatch, options, arguments):
    monkeypatch.setattr(engine, "decoding_lanes", lambda _: 1)  # as where there is a GPU
    model = small_model(tokenizer.vocab_size)
    graph = graph_module.TextGraph([model], tokenizer, tokenizer, kt.DecodingOptions(**options))

    def search(texts):
        given = {
            "count": arguments["count"],
            "prefixes": texts,
            "phrases": tf.ragged.constant([[[5, 6]]]),
            "randomness": (tf.constant(1, tf.int64), tf.zeros_like(texts, tf.int64)),
        }
        return graph.translate(texts, **{name: given[name] for name in arguments})

    traced = tf.function(search, autograph=False).get_concrete_function(tf.TensorSpec([None], tf.string))
    assert lacking_in_loops(traced) == set()
