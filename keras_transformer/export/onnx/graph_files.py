"""ONNX graphs on disk. Their weights are in one file beside them, so each is stored once and no graph nears 2 GB."""

from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

RUNTIME_OPS = "com.microsoft"  # the operators that only ONNX Runtime has
WEIGHTS_FILE = "weights.bin"
PAGE = 4096  # a weight that starts at a multiple of this is mapped, and not read


class Graph(NamedTuple):
    model: onnx.ModelProto  # which does not declare its weights yet
    weights: dict[str, np.ndarray]

    def with_runtime_ops(self) -> "Graph":
        if all(each.domain != RUNTIME_OPS for each in self.model.opset_import):
            self.model.opset_import.append(helper.make_opsetid(RUNTIME_OPS, 1))
        return self


def write_graphs(graphs: Mapping[str, Graph], folder: Path) -> None:
    offsets: dict[tuple[int, int], int] = {}
    with (folder / WEIGHTS_FILE).open("wb") as file:
        for name, (model, weights) in graphs.items():
            used = {each for node in nodes_in(model.graph) for each in node.input}
            model.graph.initializer.extend(
                _stored(key, array, file, offsets) for key, array in weights.items() if key in used
            )
            onnx.save(model, folder / f"{name}.onnx")


def nodes_in(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """With those in its branches and loops."""
    inner = [attribute.g for node in graph.node for attribute in node.attribute if attribute.HasField("g")]
    return [*graph.node, *(node for each in inner for node in nodes_in(each))]


def _stored(name: str, array: np.ndarray, file: BinaryIO, offsets: dict[tuple[int, int], int]) -> onnx.TensorProto:
    if array.nbytes < PAGE:
        return numpy_helper.from_array(array, name)
    if (memory := (array.ctypes.data, array.nbytes)) not in offsets:
        offsets[memory] = file.seek(-file.tell() % PAGE, 1)
        array.tofile(file)
    kind = helper.np_dtype_to_tensor_dtype(array.dtype)
    tensor = onnx.TensorProto(name=name, dims=array.shape, data_type=kind, data_location=onnx.TensorProto.EXTERNAL)
    for key, value in {"location": WEIGHTS_FILE, "offset": offsets[memory], "length": array.nbytes}.items():
        tensor.external_data.add(key=key, value=str(value))
    return tensor
