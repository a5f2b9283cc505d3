"""The loss, the metrics and the update follow the model's `pad_id`."""

import keras
import numpy as np
import pytest
from helpers import batch, small_model, update_error
from toy_model import Toy

import keras_transformer as kt

(SOURCE, TARGET), LABELS = batch([5, 1, 3, 2])
LOGITS = np.random.default_rng(0).normal(size=(*LABELS.shape, 20)).astype("float32")


@keras.saving.register_keras_serializable(package="tests")
def tutorial_accuracy(labels, logits):
    """One number for the batch, as in TensorFlow's Transformer tutorial."""
    real = keras.ops.cast(labels != 0, "float32")
    correct = keras.ops.cast(keras.ops.argmax(logits, axis=2) == keras.ops.cast(labels, "int32"), "float32")
    return keras.ops.sum(correct * real) / keras.ops.sum(real)


def metric_result(metric, labels):
    metric.update_state(labels, LOGITS)
    return float(metric.result())


@pytest.mark.parametrize("pad_id", [1, -100, 500])
def test_the_loss_and_metrics_take_any_pad_id_and_keep_it_in_their_config(pad_id):
    labels = np.where(LABELS == 0, pad_id, LABELS)
    loss = kt.MaskedCrossentropy.from_config(kt.MaskedCrossentropy(0.1, pad_id=pad_id).get_config())
    assert float(loss(labels, LOGITS)) == pytest.approx(float(kt.MaskedCrossentropy(0.1)(LABELS, LOGITS)))
    for kind in (kt.MaskedAccuracy, kt.Perplexity):
        metric = kind.from_config(kind(pad_id=pad_id).get_config())
        assert metric_result(metric, labels) == pytest.approx(metric_result(kind(), LABELS))


def test_without_a_pad_id_every_label_counts():
    expected = keras.losses.SparseCategoricalCrossentropy(from_logits=True)(LABELS, LOGITS)
    assert float(kt.MaskedCrossentropy(pad_id=None)(LABELS, LOGITS)) == pytest.approx(float(expected))


def test_a_pad_id_that_is_no_id_is_refused():
    with pytest.raises(ValueError, match="pad_id must be an id"):
        kt.Perplexity(pad_id="[PAD]")


def test_models_with_different_ids_can_share_a_loss_and_a_metric():
    loss, metric = kt.MaskedCrossentropy(), kt.Perplexity()
    models = {pad_id: Toy() for pad_id in (1, 0, 2)}
    for pad_id, model in models.items():
        model.pad_id = pad_id
        model.compile(loss=loss, metrics=[metric], run_eagerly=True)
    for pad_id, model in models.items():
        expected = float(kt.MaskedCrossentropy()(LABELS, model((SOURCE, TARGET))))
        labels = np.where(LABELS == 0, pad_id, LABELS)
        assert model.evaluate((SOURCE, TARGET), labels, verbose=0) == pytest.approx([expected, np.exp(expected)], 1e-5)
        assert float(metric.result()) == pytest.approx(np.exp(expected), 1e-5)  # the user's own object


@pytest.mark.parametrize("options", [{}, {"loss_weights": [1.0]}], ids=["fast_step", "plain_step"])
def test_the_metrics_and_the_update_follow_an_id_that_only_the_loss_was_given(options):
    def train(pad_id):
        keras.utils.set_random_seed(0)
        model = small_model()
        loss = kt.MaskedCrossentropy(0.1, pad_id=pad_id)
        model.compile("sgd", loss, metrics=[kt.Perplexity()], run_eagerly=True, accumulation_steps=2, **options)
        before, labels = model.get_weights(), np.where(LABELS == 0, pad_id, LABELS)
        history = model.fit((SOURCE, TARGET), labels, batch_size=2, shuffle=False, verbose=0).history
        return before, model.get_weights(), [history["loss"][0], history["perplexity"][0]]

    (before, expected, expected_logs), (_, actual, logs) = train(0), train(-100)
    assert update_error(before, expected, actual) < 1e-5
    assert logs == pytest.approx(expected_logs)


def test_a_metric_function_may_give_one_number_or_one_a_row_also_after_a_reload(tmp_path):
    def widthOfRow(labels, logits):
        return keras.ops.sum(keras.ops.ones_like(labels), axis=1)

    model = small_model()
    model.compile("sgd", kt.MaskedCrossentropy(), metrics=[tutorial_accuracy, widthOfRow, kt.MaskedAccuracy()])
    model.run_eagerly = True
    model.fit((SOURCE, TARGET), LABELS, verbose=0)
    model.save(tmp_path / "model.keras")
    model = keras.saving.load_model(
        tmp_path / "model.keras", {"widthOfRow": widthOfRow, "tutorial_accuracy": tutorial_accuracy}
    )
    labels = LABELS.copy()
    labels[0] = np.argmax(model((SOURCE, TARGET))[0], axis=-1)  # right in the longest row
    labels[3] = 0  # a batch with no tokens
    logs = model.evaluate((SOURCE, TARGET), labels, batch_size=1, verbose=0, return_dict=True)
    assert logs["tutorial_accuracy"] == pytest.approx(logs["masked_accuracy"])
    assert logs["masked_accuracy"] > 0.4
    assert logs["width_of_row"] == 5
