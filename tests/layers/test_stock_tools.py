"""Keras's and TensorFlow's own tools, on our layers."""

import ast
from pathlib import Path

import keras
import numpy as np
import pytest
from helpers import array, padded, randomize, small_model

import keras_transformer as kt
from keras_transformer.layers import long_attention

ON_TENSORFLOW = keras.backend.backend() == "tensorflow"


@pytest.mark.skipif(not ON_TENSORFLOW, reason="the other back ends have exporters of their own")
def test_an_onnx_export_takes_any_length(tmp_path, monkeypatch):
    runtime, _ = pytest.importorskip("onnxruntime"), pytest.importorskip("tf2onnx")
    monkeypatch.setattr(long_attention, "LONG", 100)
    layers = [kt.PositionalEmbedding(20, 8), kt.DecoderLayer(8, 2, 12, positions="rotary")]
    model = randomize(keras.Sequential([keras.Input((None,), dtype="int32"), *layers]))
    model(padded([2]))
    model.export(str(tmp_path / "model.onnx"), format="onnx", verbose=False)
    session = runtime.InferenceSession(tmp_path / "model.onnx")
    for ids in (padded([3, 5]), padded([150, 7, 90])):
        np.testing.assert_allclose(
            session.run(None, {session.get_inputs()[0].name: ids})[0], array(model(ids)), atol=1e-4
        )


def test_what_runs_inside_a_tf_function_has_no_assignment_expression():
    """AutoGraph cannot convert some, and warns."""
    parts = ["model.py", "layers/*.py", "decoding/*.py"]
    parts += [f"training/{name}.py" for name in ("loss", "metrics", "schedules", "steps", "gradients", "recompute")]
    files = [file for part in parts for file in Path(kt.__file__).parent.glob(part)]
    nodes = [(file.name, node) for file in files for node in ast.walk(ast.parse(file.read_text("utf-8")))]
    assert len(files) > 30
    assert [name for name, node in nodes if isinstance(node, ast.NamedExpr)] == []


@pytest.mark.skipif(keras.backend.backend() != "torch", reason="the others have accumulation_steps")
def test_pytorch_names_the_accumulation_that_works_there():
    model, ids = small_model(), padded([3, 2])
    with pytest.raises(ValueError, match="gradient_accumulation_steps=2"):
        model.compile("sgd", kt.MaskedCrossentropy(), accumulation_steps=2)
    model.compile(keras.optimizers.SGD(0.1, gradient_accumulation_steps=2), kt.MaskedCrossentropy())
    before, moved = array(model.weights[0]).copy(), []
    for _ in range(2):
        model.train_on_batch((ids, ids), ids)
        moved.append(not np.array_equal(array(model.weights[0]), before))
    assert moved == [False, True]
