"""Each product with a weight matrix in 8-bit integers.

Each row of activations has its own scale. With one for the whole batch, a sentence's output would depend on its
neighbours, and T5 would lose over a point of BLEU. Each column of weights has one too.
"""

import numpy as np
from onnx import NodeProto, helper

from keras_transformer.export.onnx.graph_files import RUNTIME_OPS, Graph

LARGEST_WEIGHT = 63  # 7 bits: without VNNI, a CPU adds two products of 8-bit numbers in 16 bits, which would overflow
CONSTANTS = {
    "int8/last_axis": np.array([-1]),
    "int8/one": np.array(1, np.float32),
    "int8/step": np.array(1 / 127, np.float32),
    "int8/least": np.array(1e-30, np.float32),  # for a row of zeros
    "int8/zero": np.array(128, np.uint8),
}


def in_int8(graph: Graph) -> Graph:
    model, weights = graph.model, {**graph.weights, **CONSTANTS}
    nodes: list[NodeProto] = []
    done: set[str] = set()  # the queries, keys and values are made of the same rows
    for node in model.graph.node:
        if node.op_type != "MatMul" or (matrix := weights.get(node.input[1])) is None or matrix.ndim != 2:
            nodes.append(node)
            continue
        rows, name = node.input
        if rows not in done:
            done.add(rows)
            nodes += _quantizing(rows)
        weights[f"{name}/int8"], weights[f"{name}/scale"] = _quantized(matrix)
        inputs = [f"{rows}/int8", f"{name}/int8", f"{rows}/largest", f"{name}/scale", "int8/zero"]
        nodes.append(helper.make_node("MatMulIntegerToFloat", inputs, node.output, domain=RUNTIME_OPS))
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    return Graph(model, weights).with_runtime_ops()


def balanced(output_matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Scales for the decoder's output, and a matrix with which it then gives the same probabilities.

    T5 has a few huge features that every piece weighs almost alike, and they would take up all the bits. What all
    pieces share cancels in the softmax, so it is taken out, and each feature is scaled by how much it still matters.
    """
    centered = output_matrix - output_matrix.mean(axis=1, keepdims=True)  # [d_model, vocab]
    scales = np.maximum(centered.std(axis=1), CONSTANTS["int8/least"])
    return scales, centered / scales[:, None]


def _quantizing(rows: str) -> list[NodeProto]:
    steps = [
        ("Abs", [rows], "size"),
        ("ReduceMax", [f"{rows}/size", "int8/last_axis"], "most"),
        ("Max", [f"{rows}/most", "int8/least"], "largest"),
        ("Div", [rows, f"{rows}/largest"], "scaled"),
        ("QuantizeLinear", [f"{rows}/scaled", "int8/step", "int8/zero"], "int8"),
    ]
    return [helper.make_node(kind, inputs, [f"{rows}/{output}"]) for kind, inputs, output in steps]


def _quantized(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The integers, and each column's scale times the step of the activations."""
    scales = np.maximum(np.abs(matrix).max(axis=0), CONSTANTS["int8/least"]) / np.float32(LARGEST_WEIGHT)
    return np.rint(matrix / scales).astype(np.int8), scales * CONSTANTS["int8/step"]
