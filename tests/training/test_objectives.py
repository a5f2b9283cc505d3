import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import padded

import keras_transformer as kt
from keras_transformer.training.tensorflow.cpu.chunked_loss import ChunkedLoss, Factors

LABELS = padded([5, 1, 3])
LOGITS = np.random.default_rng(0).normal(size=(3, 5, 20)).astype("float32")
REAL = LABELS != 0


def keras_losses(smoothing):
    one_hot = np.eye(20, dtype="float32")[LABELS]
    return keras.losses.categorical_crossentropy(one_hot, LOGITS, from_logits=True, label_smoothing=smoothing).numpy()


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_the_loss_is_a_mean_over_real_tokens(smoothing):
    assert float(kt.MaskedCrossentropy(smoothing)(LABELS, LOGITS)) == pytest.approx(
        keras_losses(smoothing)[REAL].mean()
    )


def test_sample_weights_scale_their_tokens():
    weights = np.array([1, 5, 0], "float32")
    expected = (keras_losses(0) * weights[:, None])[REAL].mean()
    assert float(kt.MaskedCrossentropy()(LABELS, LOGITS, weights)) == pytest.approx(expected)


def test_only_the_labels_say_what_is_padding():
    masked = keras.layers.Masking()(LOGITS * padded([5, 4, 4]).astype(bool)[..., None])
    assert float(kt.MaskedCrossentropy()(LABELS, masked)) == pytest.approx(keras_losses(0)[REAL].mean())
    assert float(kt.MaskedCrossentropy()(0 * LABELS, LOGITS)) == 0


def test_metrics_do_not_depend_on_batching():
    logits = LOGITS.copy()
    logits[0, np.arange(4), LABELS[0, :4]] = 9
    accuracy, perplexity = kt.MaskedAccuracy(), kt.Perplexity()
    for row, length in enumerate([5, 1, 4]):
        accuracy.update_state(LABELS[row : row + 1, :length], logits[row : row + 1, :length])
        perplexity.update_state(LABELS[row : row + 1, :length], LOGITS[row : row + 1, :length])
    assert float(accuracy.result()) == pytest.approx((logits.argmax(-1) == LABELS)[REAL].mean())
    assert float(perplexity.result()) == pytest.approx(np.exp(keras_losses(0)[REAL].mean()), rel=1e-5)


def test_the_papers_schedule_counts_updates_from_one():
    for step in (1, 100, 4000, 4001, 90000):
        expected = 512**-0.5 * min(step**-0.5, step * 4000**-1.5)
        assert float(kt.WarmupSchedule(d_model=512, warmup_steps=4000)(step - 1)) == pytest.approx(expected, rel=1e-5)


def test_the_linear_schedule_wastes_no_update():
    rates = [float(kt.LinearSchedule(1.0, warmup_steps=2, total_steps=5)(step)) for step in range(7)]
    assert rates == pytest.approx([0.5, 1, 0.75, 0.5, 0.25, 0, 0])


@pytest.mark.parametrize("rows", [0, 7, 512, 600])
def test_the_chunked_loss_has_the_plain_value_and_gradients(rows):
    factors = Factors(tf.random.normal((rows, 8)) * 5, tf.random.normal((30, 8)), tf.random.normal((30,)))
    labels = tf.random.uniform((rows,), 1, 30, tf.int32)
    chunked = ChunkedLoss(factors, labels, 0.1, Factors(True, True, True))
    of_output = {name: tf.add_n(parts) for name, parts in chunked.output_gradients().items()}
    scores, gradients = chunked.scores(), Factors(chunked.hidden_gradient(), **of_output)
    with tf.GradientTape() as tape:
        tape.watch(factors)
        logits = factors.hidden @ tf.transpose(factors.table) + factors.bias
        plain = tf.reduce_sum(-(0.9 * tf.one_hot(labels, 30) + 0.1 / 30) * tf.nn.log_softmax(logits))
    assert float(tf.reduce_sum(scores.crossentropy(0.1))) == pytest.approx(float(plain), rel=1e-5)
    np.testing.assert_array_equal(scores.correct, np.argmax(logits, axis=1) == labels)
    for ours, expected in zip(gradients, tape.gradient(plain, factors), strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-3)
    alone = ChunkedLoss(factors, labels, 0.1, Factors(False, False, False))
    np.testing.assert_allclose(alone.scores(), scores, rtol=1e-6)
    assert alone.output_gradients() == {}
