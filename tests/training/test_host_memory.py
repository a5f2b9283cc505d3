"""A GPU keeps some arguments of its ops in the host's memory, and leaves an op that it lacks to the CPU.

Either way a tensor is copied there and back. TensorFlow's registry of kernels shows both without a GPU.
"""

import functools

import keras
import pytest
import tensorflow as tf
from helpers import LEAN, small_model
from tensorflow.python.framework import op_def_registry
from tensorflow.python.framework.kernels import get_registered_kernels_for_op

import keras_transformer as kt
from keras_transformer.training.tensorflow.cpu import choice

ROWS, LENGTH = 64, 8
LARGE = 2 * ROWS * LENGTH  # the host may hold a number or two for each token, and nothing larger

pytestmark = pytest.mark.skipif(
    not any(kernel.device_type == "GPU" for kernel in get_registered_kernels_for_op("MatMul").kernel),
    reason="this TensorFlow was built without GPU kernels",
)


@functools.cache
def gpu_kernels(kind):
    """Those for GPUs come before those for any device. One with a label must be asked for."""
    kernels = [kernel for kernel in get_registered_kernels_for_op(kind).kernel if not kernel.label]
    return [kernel for device in ("GPU", "DEFAULT") for kernel in kernels if kernel.device_type == device]


def gpu_kernel(op):
    def fits(constraint):
        attribute = op.node_def.attr[constraint.name]
        types = [attribute.type] if attribute.type else attribute.list.type
        return set(types) <= set(constraint.allowed_values.list.type)

    return next((kernel for kernel in gpu_kernels(op.type) if all(map(fits, kernel.constraint))), None)


def tensors_on_host(op):
    kernel, definition = gpu_kernel(op), op_def_registry.get(op.type)
    if kernel is None:
        return [*op.inputs, *op.outputs]
    found = []
    for arguments, tensors in ((definition.input_arg, list(op.inputs)), (definition.output_arg, list(op.outputs))):
        for argument in arguments:
            count = 1
            if argument.number_attr:
                count = op.get_attr(argument.number_attr)
            elif argument.type_list_attr:
                count = len(op.get_attr(argument.type_list_attr))
            own, tensors = tensors[:count], tensors[count:]
            if argument.name in kernel.host_memory_arg:
                found += own
    return found


def large_tensors_on_host(function, *inputs):
    """Not every shape is known before the run, so the graph is run to give their sizes."""

    @tf.function(autograph=False)
    def sizes(*inputs):
        function(*inputs)
        return {
            f"{op.type} of {tensor.name}": tf.size(tensor)
            for op in tf.compat.v1.get_default_graph().get_operations()
            for tensor in tensors_on_host(op)
            if tensor.dtype != tf.resource and not is_known_to_be_small(tensor)
        }

    return {name: int(size) for name, size in sizes(*inputs).items() if size > LARGE}


def is_known_to_be_small(tensor):
    return tensor.shape.is_fully_defined() and tensor.shape.num_elements() <= LARGE


def test_the_check_sees_a_reshape_of_int32():
    found = large_tensors_on_host(lambda x: tf.reshape(x, [-1]), tf.zeros([LARGE, 2], tf.int32))
    assert found["Reshape of Reshape:0"] == 2 * LARGE


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        ("float32", {"positions": "relative"}),
        ("mixed_bfloat16", {"positions": "rotary", "gated": True, "activation": "gelu", **LEAN}),
    ],
)
def test_no_large_tensor_of_a_training_step_goes_through_the_host(monkeypatch, dtype, options):
    monkeypatch.setattr(choice, "on_cpu", lambda: False)
    model = small_model(200, dtype, dropout=0.1, attention_dropout=0.1, **options)
    optimizer = keras.optimizers.Adam(global_clipnorm=1.0)
    model.compile(optimizer, kt.MaskedCrossentropy(0.1), metrics=[kt.MaskedAccuracy()], auto_scale_loss=False)
    ids = tf.ones([ROWS, LENGTH], tf.int32)
    assert large_tensors_on_host(model.train_step, ((ids, ids), ids)) == {}
