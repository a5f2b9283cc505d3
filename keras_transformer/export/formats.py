"""A translator in the formats that servers read."""

import copy
from collections.abc import Callable
from pathlib import Path

from keras_transformer.export import FORMATS, QUANTIZATIONS
from keras_transformer.export.ctranslate2 import write_ctranslate2
from keras_transformer.export.onnx.folder import write_onnx
from keras_transformer.export.probes import PROBES, Live, check_scores
from keras_transformer.export.saved_model import Servable, write_saved_model
from keras_transformer.export.transformers import write_transformers
from keras_transformer.storage.translator_folder import Stored
from keras_transformer.support.errors import InputError
from keras_transformer.support.options import check_names


def export_model(
    graph: Live, servable: Callable[[], Servable], stored: Stored, folder: Path, format: str, quantization: str
) -> Path:
    check_names([format], FORMATS, "the export formats")
    check_names([quantization], QUANTIZATIONS, "the quantizations")
    if format == "ctranslate2":
        return write_ctranslate2(graph, folder, quantization)
    if format == "onnx":
        return write_onnx(graph, folder, quantization)
    if quantization != "float32":
        raise InputError(f"The format {format} is always float32. For {quantization}, use onnx or ctranslate2.")
    if format == "transformers":
        return write_transformers(graph, folder, stored.origin, stored.languages)
    uncut = copy.copy(graph)  # as the served score is
    uncut.options = graph.options.with_changes(truncate=False)
    return write_saved_model(servable, lambda scores: check_scores(scores, uncut, PROBES), folder)
