import inspect

from tensorflow.python.framework import ops


def test_tensorflow_still_has_create_c_op_with_extract_traceback():
    assert "extract_traceback" in inspect.signature(ops._create_c_op).parameters
