"""TensorFlow's ops in the forms that ONNX Runtime has, or fuses. tf2onnx calls each of these before it converts."""

from typing import Any

import numpy as np


def _erfc_by_erf(graph: Any, nodes: list[Any]) -> list[Any]:
    """TensorFlow's GELU has an Erfc, which ONNX lacks."""
    for node in _of_type(nodes, "Erfc"):
        _replace(graph, node, "Sub", _constant(graph, node, 1), graph.make_node("Erf", list(node.input)).output[0])
    return graph.get_nodes()


def _norms_as_quotients(graph: Any, nodes: list[Any]) -> list[Any]:
    """The runtime makes one op of x / sqrt(mean(x ** 2) + epsilon) * scale, but only if it is written so."""
    for node in _of_type(nodes, "Square"):
        _replace(graph, node, "Pow", node.input[0], _constant(graph, node, 2))
    for node in _of_type(nodes, "Mul"):
        x, factor = node.input[0], node.inputs[1]
        if factor.type == "Mul" and factor.inputs[1].type == "Rsqrt":  # a small scale has been moved inwards
            quotient = graph.make_node("Div", [x, _root(graph, factor.inputs[1])])
            _replace(graph, node, "Mul", quotient.output[0], factor.input[0])
    for node in _of_type(nodes, "Mul"):
        if node.inputs[1].type == "Rsqrt":
            _replace(graph, node, "RealDiv", node.input[0], _root(graph, node.inputs[1]))
    return graph.get_nodes()


def _softmax_in_one_op(graph: Any, nodes: list[Any]) -> list[Any]:
    for node in _of_type(nodes, "Exp"):
        if node.inputs[0].type == "LogSoftmax":
            _replace(graph, node, "Softmax", *node.inputs[0].input)
    return graph.get_nodes()


REWRITERS = [_erfc_by_erf, _norms_as_quotients, _softmax_in_one_op]


def _of_type(nodes: list[Any], kind: str) -> list[Any]:
    return [node for node in nodes if node.type == kind]


def _replace(graph: Any, node: Any, kind: str, *inputs: str) -> None:
    node.type = kind
    graph.replace_inputs(node, list(inputs))


def _root(graph: Any, reciprocal_root: Any) -> str:
    return graph.make_node("Sqrt", list(reciprocal_root.input)).output[0]


def _constant(graph: Any, node: Any, value: float) -> str:
    return graph.make_const(f"{node.name}/constant", np.array(value, np.float32)).output[0]
