import csv

import keras
import numpy as np
import pytest

import keras_transformer as kt


class Watcher(keras.callbacks.Callback):
    def __init__(self, stop_after):
        super().__init__()
        self.stop_after, self.batches, self.epochs = stop_after, [], []

    def on_train_batch_end(self, batch, logs):
        self.batches.append(dict(logs))
        if len(self.batches) == self.stop_after:
            self.model.stop_training = True

    def on_epoch_end(self, epoch, logs):
        self.epochs.append(dict(logs))


@pytest.fixture
def tune(saved, pairs, tmp_path):
    text = {"corpus": pairs[100:400], "valid_corpus": pairs[:8], "batch_tokens": 256, "freeze": ["encoder", "decoder"]}
    return lambda **settings: kt.train(init_from=saved, out=tmp_path / "run", optimizer="adam", **text, **settings)


def log(folder):
    return list(csv.DictReader((folder / "run/log.csv").read_text().splitlines()))


def test_a_callback_sees_rouge_and_stops_the_run_after_a_whole_update(tune, pairs, tmp_path):
    watcher = Watcher(stop_after=3)
    tune(steps=4, accumulation_steps=2, validate_every=1, best_by="rouge", callbacks=[watcher])
    rows = log(tmp_path)
    assert [row["step"] for row in rows] == ["0", "1", "2"]
    assert ["val_rougeL" in logs for logs in watcher.batches] == [False, True, False, True]
    assert watcher.epochs[-1]["val_rouge"] == pytest.approx(float(rows[-1]["val_rouge"]))

    sources, references = zip(*pairs[:8], strict=True)
    outputs = kt.Translator.load(tmp_path / "run/best").translate(sources, beam_size=1, text_handling=False)
    rouge = kt.evaluate_outputs(outputs, references, rouge=True).rouge
    assert np.mean(list(rouge.values())) == pytest.approx(max(float(row["val_rouge"]) for row in rows))


def test_a_function_chooses_the_best_weights_and_is_needed_to_go_on(tune, pairs, tmp_path, capsys):
    scores, seen = iter([1, 5, 2, 3]), []

    def score(outputs, references):
        seen.append((len(outputs), references))
        return next(scores)

    tune(steps=8, validate_every=1, patience=2, best_by=score)
    assert [row["val_custom"] for row in log(tmp_path)] == ["1", "5", "2", "3"]
    assert seen[0] == (8, [target for _, target in pairs[:8]])
    assert "validated best, at step 1." in capsys.readouterr().err
    with pytest.raises(kt.InputError, match="best_by is a function in this run"):
        tune(steps=8)


@pytest.mark.parametrize(
    ("callback", "message"), [(print, "list of keras.callbacks"), (keras.callbacks.ReduceLROnPlateau(), "schedule")]
)
def test_a_callback_that_would_fail_later_is_refused_at_once(tune, callback, message):
    with pytest.raises(kt.InputError, match=message):
        tune(callbacks=[callback])
