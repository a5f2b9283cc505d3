"""The encoder and the decoder's step as ONNX graphs, in float32 or int8."""

import importlib.util
from types import ModuleType

from keras_transformer.support.errors import InputError


def import_onnx_runtime() -> ModuleType:
    """Our `runtime`. It and the files that convert a model need the extra."""
    if not all(map(importlib.util.find_spec, ("onnxruntime", "onnx", "tf2onnx"))):
        raise InputError('ONNX needs the extra `onnx`. In the checkout: pip install ".[onnx]"')
    return importlib.import_module(f"{__name__}.runtime")
