"""The decoder's graph with a cache that ONNX Runtime writes in place. Only the engine uses it.

`DecoderMaskedMultiHeadAttention` adds a step's keys and values to its buffers, and finds each beam's earlier ones
through a table. So nothing is copied when the beams are reordered. TensorFlow has no such op. So the step is traced
with each self-attention cut out, and the op is put into the gaps.
"""

from graphlib import TopologicalSorter
from typing import Any

import numpy as np
import onnx
import tensorflow as tf
from onnx import NodeProto, TensorProto, helper

from keras_transformer.export.onnx.graph_files import RUNTIME_OPS, Graph
from keras_transformer.layers import KeyValues

CONSTANTS = {"in_place/zero": np.array([0])}


def cut_out(queries: tf.Tensor, new: KeyValues, output: tf.Tensor, bias: tf.Tensor | None) -> tuple[tf.Tensor, Any]:
    """A `SelfAttention` that is given its output in place of a cache, and gives its inputs in place of the next."""
    width = output.shape[-1]
    inputs = [tf.reshape(heads, [-1, 1, width]) for heads in (queries, *new)]
    return output, inputs if bias is None else [*inputs, tf.expand_dims(bias, 0)]


def gap_names(layers: int, has_bias: bool) -> tuple[list[str], list[str]]:
    """What the traced step takes from the gaps, and what it gives them."""
    parts = ["queries", "keys", "values", *(["bias"] if has_bias else [])]
    taken = [f"gap_{layer}/output" for layer in range(layers)]
    return taken, [f"gap_{layer}/{part}" for layer in range(layers) for part in parts]


def with_gaps_filled(graph: Graph, layers: int, heads: int, dim: int, has_bias: bool) -> Graph:
    """The graph then also takes the buffers `buffer_0` and so on, and what `runtime.InPlaceCache` says of them."""
    model = graph.model
    nodes = [*model.graph.node, helper.make_node("Shape", ["tokens"], ["in_place/rows"])]
    nodes.append(helper.make_node("Unsqueeze", ["position", "in_place/zero"], ["in_place/written"]))
    inputs = [each for each in model.graph.input if not each.name.startswith("gap_")]
    outputs = [each for each in model.graph.output if not each.name.startswith("gap_")]
    inputs.append(helper.make_tensor_value_info("rows_of_slots", TensorProto.INT32, ["slots"]))
    inputs.append(helper.make_tensor_value_info("slot_count", TensorProto.INT32, [1]))
    inputs.append(helper.make_tensor_value_info("slots_of_positions", TensorProto.INT32, [1, "slots", "size"]))
    shape: list[str | int] = ["slots", heads, "size", dim]
    for layer in range(layers):
        buffers = [f"buffer_{2 * layer}", f"buffer_{2 * layer + 1}"]  # the keys and the values
        inputs += [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name in buffers]
        outputs += [helper.make_tensor_value_info(f"next_{name}", TensorProto.FLOAT, shape) for name in buffers]
        nodes += _attention_nodes(f"gap_{layer}", buffers, heads, has_bias)

    filled = helper.make_graph(_in_order(nodes), "decoder", inputs, outputs, model.graph.initializer)
    model.graph.CopyFrom(filled)
    return Graph(model, {**graph.weights, **CONSTANTS}).with_runtime_ops()


def _attention_nodes(gap: str, buffers: list[str], heads: int, has_bias: bool) -> list[NodeProto]:
    """The op takes a row for each slot of the buffers, of which the last may be unused."""
    new = [f"{gap}/{part}" for part in ("queries", "keys", "values")]
    in_slots = [f"{name}/in_slots" for name in new]
    nodes = [helper.make_node("Gather", [name, "rows_of_slots"], [f"{name}/in_slots"]) for name in new]
    no_mask, bias = "", f"{gap}/bias" if has_bias else ""
    attention = helper.make_node(
        "DecoderMaskedMultiHeadAttention",
        [*in_slots, no_mask, bias, *buffers, "in_place/written", "slot_count", "slots_of_positions"],
        [f"{gap}/output/in_slots", *(f"next_{name}" for name in buffers)],
        domain=RUNTIME_OPS,
        num_heads=heads,
        past_present_share_buffer=1,
        scale=1.0,  # the queries are scaled already
    )
    used = helper.make_node("Slice", [f"{gap}/output/in_slots", "in_place/zero", "in_place/rows"], [f"{gap}/output"])
    return [*nodes, attention, used]


def _in_order(nodes: list[onnx.NodeProto]) -> list[onnx.NodeProto]:
    makers = {name: index for index, node in enumerate(nodes) for name in node.output}
    needs = {index: {makers[name] for name in node.input if name in makers} for index, node in enumerate(nodes)}
    return [nodes[index] for index in TopologicalSorter(needs).static_order()]
