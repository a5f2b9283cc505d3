"""`fit(checkpoint_dir=...)`. The tests of whole runs resume a Transformer in the same way."""

import errno
import os
import signal
from functools import partial

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import batch, two_devices
from toy_model import Toy

import keras_transformer as kt
from keras_transformer.training.checkpoints import Checkpoints
from keras_transformer.training.resume import divergence


class Crash(Exception):
    pass


def after(batches, action):
    seen = []

    def on_batch(batch, logs):
        seen.append(batch)
        if len(seen) == batches:
            action()

    callback = keras.callbacks.LambdaCallback(on_train_batch_end=on_batch)
    callback.seen = seen
    return callback


def crash():
    raise Crash


@pytest.fixture
def fit(pairs, tokenizer, tmp_path):
    def run(
        *callbacks,
        folder="run",
        epochs=3,
        rate=0.01,
        count=120,
        weights_seed=0,
        strategy=None,
        every=2,
        steps=lambda data: data,
        **options,
    ):
        data = kt.make_dataset(kt.Corpus.from_pairs(pairs[:count]), tokenizer, batch_tokens=160)
        keras.utils.set_random_seed(weights_seed)
        with (strategy or tf.distribute.get_strategy()).scope():
            model = Toy(tokenizer.vocab_size, dropout=0.2)
            optimizer = keras.optimizers.Adam(kt.WarmupSchedule(16, 4, scale=rate), use_ema=True)
            model.compile(optimizer, kt.MaskedCrossentropy(0.1), **options)
        history = model.fit(
            steps(data),
            epochs=epochs,
            verbose=0,
            shuffle=False,
            callbacks=list(callbacks),
            checkpoint_dir=folder and tmp_path / folder,
            checkpoint_every=every,
        ).history
        return model.get_weights(), history["loss"][-1] if history else None, len(data)

    return run


def assert_identical(left, right):
    assert all(np.array_equal(a, b) for a, b in zip(left[0], right[0], strict=True))


def test_a_crashed_run_ends_as_one_left_alone_through_the_users_own_steps_and_replays_nothing(fit):
    def steps(data):
        return data.map(lambda x, y: ((x[0][:, :4], x[1]), y)).prefetch(3)

    fit = partial(fit, steps=steps)
    expected = fit(folder=None)
    epoch = expected[2]
    with pytest.raises(Crash):
        fit(after(2 * epoch + 4, crash))
    counter = after(0, crash)
    resumed = fit(counter, weights_seed=9)
    assert_identical(resumed, expected)
    assert resumed[1] == expected[1]
    assert epoch - 3 <= len(counter.seen) <= epoch - 2
    assert_identical(fit(weights_seed=8), expected)  # a finished run only loads


def test_more_epochs_continue_an_accumulating_run_on_two_devices(fit):
    options = {"strategy": two_devices(), "accumulation_steps": 4}
    expected = fit(folder="whole", epochs=2, **options)
    fit(epochs=1, **options)
    assert_identical(fit(epochs=2, **options), expected)


@pytest.mark.parametrize(("number", "error"), [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit)])
def test_a_signal_saves_first(fit, tmp_path, number, error):
    handler = signal.getsignal(number)
    with pytest.raises(error):
        fit(after(3, lambda: os.kill(os.getpid(), number)), every=1000, run_eagerly=True)
    assert Checkpoints(tmp_path / "run").latest_state()["position"] == 3
    assert signal.getsignal(number) == handler


def test_a_changed_setting_or_corpus_and_a_second_process_are_refused(fit, tmp_path):
    fit(epochs=1)
    with pytest.raises(kt.InputError, match="learning_rate changed"):
        fit(rate=0.02)
    with pytest.raises(kt.InputError, match="corpus changed"):
        fit(count=119)
    with Checkpoints(tmp_path / "run").locked(), pytest.raises(kt.InputError, match="Another process"):
        fit()
    newest = Checkpoints(tmp_path / "run").paths()[-1]
    newest.write_bytes(newest.read_bytes()[:1000])
    with pytest.raises(kt.InputError, match=f"{newest.name} is damaged"):
        fit()


def test_a_full_disk_keeps_the_last_good_checkpoint(fit, tmp_path, monkeypatch):
    def no_space(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(OSError, match="step-00000006"):
        fit(after(5, lambda: monkeypatch.setattr(os, "fsync", no_space)), run_eagerly=True)
    assert sorted(path.name for path in (tmp_path / "run").iterdir()) == [
        ".lock",
        "step-00000002.npz",
        "step-00000004.npz",
    ]


def test_a_non_finite_loss_stops_the_run_before_it_is_saved(fit, tmp_path):
    spoil = after(3, lambda: spoil.model.weights[0].assign(spoil.model.weights[0] * np.nan))
    with pytest.raises(FloatingPointError, match="not finite at step 4"):
        fit(spoil, run_eagerly=True)
    assert Checkpoints(tmp_path / "run").latest_state()["position"] == 2


def test_a_loss_that_is_not_finite_in_float16_is_blamed_on_the_precision():
    half, full = (str(divergence("The loss is not finite", precision)) for precision in ("mixed_float16", "float32"))
    assert "mixed_float16 overflows" in half and "learning rate" not in half
    assert "learning rate" in full and "overflows" not in full


def test_data_that_cannot_seek_is_refused(tmp_path):
    model = Toy()
    model.compile("adam", kt.MaskedCrossentropy())
    batches = [batch([2, 3])]
    plain = tf.data.Dataset.from_tensors(batches[0])
    for data, remedy in ((iter(batches), "make_dataset"), (plain.repeat(), "repeat")):
        with pytest.raises(kt.InputError, match=remedy):
            model.fit(data, checkpoint_dir=tmp_path)


def test_averaging_takes_the_last_scheduled_checkpoints(tmp_path):
    checkpoints = Checkpoints(tmp_path, keep=3)
    for step, scheduled in ((1, True), (2, True), (4, True), (5, False), (9, True), (10, False)):
        checkpoints.save(step, {"weights": {"w": np.full(2, float(step))}}, {}, scheduled)
    assert checkpoints.average_weights(3, ["w"])["w"].tolist() == [5, 5]
    assert len(checkpoints.paths()) == 4


@pytest.fixture
def notebook(pairs, tokenizer, tmp_path):
    """One model that several cells fit."""
    data = kt.make_dataset(kt.Corpus.from_pairs(pairs[:30]), tokenizer, batch_tokens=160)
    model = Toy(tokenizer.vocab_size)
    model.compile(keras.optimizers.SGD(0.1), kt.MaskedCrossentropy())
    return model, partial(model.fit, data, verbose=0, shuffle=False, checkpoint_dir=tmp_path, checkpoint_every=1)


def test_fit_says_that_it_resumes_or_has_ended_and_never_goes_backwards(notebook, caplog):
    model, fit = notebook
    fit(epochs=1)
    fit(epochs=2)
    assert not fit(epochs=2).history
    assert [message.split()[:4] for message in caplog.messages] == [
        ["Going", "on", "from", "step"],
        ["The", "run", "has", "already"],
    ]
    fit(checkpoint_dir=None)
    newer = model.get_weights()
    for _ in range(2):
        with pytest.raises(kt.InputError, match="would undo that"):
            fit(epochs=3)
        model.compile(keras.optimizers.SGD(0.1), kt.MaskedCrossentropy())  # which forgets the optimizer's steps
    assert all(map(np.array_equal, newer, model.get_weights()))


def test_a_crashed_cell_can_be_run_again_and_a_callback_may_move_the_rate(notebook):
    model, fit = notebook
    halving = keras.callbacks.ReduceLROnPlateau("loss", factor=0.5, patience=0, min_delta=1e9)
    fit(epochs=2, callbacks=[halving])
    with pytest.raises(Crash):
        fit(epochs=3, callbacks=[after(2, crash)])
    assert len(fit(epochs=3).history["loss"]) == 1
    assert float(model.optimizer.learning_rate) == pytest.approx(0.05)
    assert np.isfinite(model.train_on_batch(*batch([2])))
    model.optimizer.learning_rate = 0.3
    with pytest.raises(kt.InputError, match="would undo that"):  # `train_on_batch` was not saved
        fit(epochs=4)


@pytest.mark.parametrize("step", ["shuffle", "cache", "take", "filter"])
def test_a_step_that_would_make_resuming_inexact_is_refused_by_name(notebook, tmp_path, step):
    model, fit = notebook
    data = getattr(fit.args[0], step)(*{"cache": [], "filter": [lambda x, y: True]}.get(step, [2]))
    with pytest.raises(kt.InputError, match=f"{step} step"):
        model.fit(data.prefetch(1), checkpoint_dir=tmp_path)
