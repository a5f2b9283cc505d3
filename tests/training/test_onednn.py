import platform

import numpy as np
import pytest
import tensorflow as tf

from keras_transformer.training.cpu import onednn

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="oneDNN is used on x86 only")


@pytest.fixture(autouse=True)
def by_default(monkeypatch):
    monkeypatch.delenv("TF_ENABLE_ONEDNN_OPTS", raising=False)


def product_and_gradients(x, kernel):
    with tf.GradientTape() as tape:
        tape.watch([x, kernel])
        y = tf.tanh(x @ kernel)
    return y, *tape.gradient(y, [x, kernel])


def replaced_products(rows, width):
    """How many of the three products went to oneDNN. Their values must be the plain ones."""
    x, kernel = tf.random.normal((rows, width)), tf.random.normal((width, 2 * width), stddev=width**-0.5)
    function = tf.function(onednn.wide_products_by_onednn()(product_and_gradients), autograph=False)
    traced = function.get_concrete_function(tf.TensorSpec([None, width]), kernel)
    for ours, expected in zip(traced(x, kernel), product_and_gradients(x, kernel), strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-4)
    return sum(op.type == onednn.KERNEL for op in traced.graph.get_operations())


@pytest.mark.parametrize(("rows", "width", "count"), [(70, 256, 3), (1, 256, 3), (0, 256, 3), (70, 128, 0)])
def test_wide_products_and_their_gradients_go_to_onednn(rows, width, count):
    assert replaced_products(rows, width) == count


def test_a_user_who_turns_onednn_off_gets_none(monkeypatch):
    monkeypatch.setenv("TF_ENABLE_ONEDNN_OPTS", "0")
    assert replaced_products(70, 256) == 0


def test_it_works_beside_the_numerics_debugger():
    tf.debugging.enable_check_numerics()
    try:
        assert replaced_products(70, 256) == 3
    finally:
        tf.debugging.disable_check_numerics()
