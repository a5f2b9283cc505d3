import re

import numpy as np
import pytest
import tensorflow as tf
from cut_runs import copying_at_first_checkpoint
from sounds import RATE, encoded, vowel
from tiny_whisper import FIXTURE

import keras_transformer as kt
from keras_transformer.layers.names import named_weights
from keras_transformer.speech.batches import ClipBatches, Example, decoded
from keras_transformer.speech.clips import Clip
from keras_transformer.storage import translator_folder
from keras_transformer.support.special_ids import END, START

PARENT = FIXTURE / "model"


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("clips"), ["audio,text", "missing.wav,low"]
    for index in range(30):
        text, pitch = ("low", 100 + index) if index % 2 else ("high", 300 + index)
        (folder / f"{index}.wav").write_bytes(encoded(vowel(0.4 + index / 100, pitch)))
        rows.append(f"{index}.wav,{text}")
    (folder / "clips.csv").write_text("\n".join(rows))
    return folder / "clips.csv"


def test_a_clip_is_filled_up_only_to_its_own_window_and_batches_hold_each_once(tokenizer, tmp_path, caplog):
    lengths = [0.5] * 25 + [1.5, 3, 31]
    clips = [Clip(tmp_path / f"{index}.wav", str(index)) for index in range(len(lengths))]
    for clip, seconds in zip(clips, lengths, strict=True):
        clip.path.write_bytes(encoded(np.resize(vowel(), int(seconds * RATE))))
    batches = ClipBatches(decoded(clips, "the table"), tokenizer, [7, 8], 80, 500, seed=1)
    assert "1 clips of the table that are over 30 s" in caplog.text
    seen = {}
    for samples, target_in, labels in map(batches._read, range(len(batches), 2 * len(batches))):
        assert (target_in[:, :3] == [START, 7, 8]).all()
        assert (labels[:, :2] == 0).all()
        assert (labels == END).sum() == len(labels)
        seen |= {text.decode(): samples.shape[1] // RATE for text in tokenizer.detokenize(labels).numpy()}
    assert seen == {"": 1, **{str(index): 1 for index in range(25)}, "25": 2, "26": 4}  # one row is noise


def test_static_shapes_are_one_for_each_window_and_hold_the_same_labels(tokenizer):
    lengths = [0.5] * 23 + [1.5] * 3
    examples = [Example(Clip(None, "one " * (1 + at % 7)), vowel(seconds)) for at, seconds in enumerate(lengths)]
    free, static = (ClipBatches(examples, tokenizer, [7], 80, 500, seed=1, row_multiple=each) for each in (None, 4))
    batches = [static._read(position) for position in range(3 * len(static))]
    shapes = {(samples.shape, labels.shape[0]) for samples, _, labels in batches}
    assert shapes == {((8, RATE), 8), ((4, 2 * RATE), 4)}
    assert len({labels.shape for _, _, labels in batches}) == 2
    assert sum(np.count_nonzero(labels) for _, _, labels in batches) == 3 * free.target_tokens

    dataset = ClipBatches(examples[:23], tokenizer, [7], 80, 500, seed=1, row_multiple=4).pipeline()
    assert all(spec.shape.is_fully_defined() for spec in tf.nest.flatten(dataset.element_spec))
    assert [features.shape for (features, _), _ in dataset] == [(8, 100, 80)] * 3


def test_fine_tuning_resumes_exactly_and_keeps_its_own_windows_and_the_parents_longer_ones(table, tmp_path):
    settings = {"table": table, "init_from": PARENT, "lora_rank": 2, "freeze": "encoder", "language": "de", "epochs": 2}
    with copying_at_first_checkpoint(tmp_path / "stopped"):
        whole = kt.train(**settings, out=tmp_path / "whole")
    resumed = kt.train(**settings, out=tmp_path / "stopped")
    before, after, again = map(named_weights, (translator_folder.load(PARENT).model, whole.model, resumed.model))
    assert all(np.array_equal(after[name], again[name]) for name in after)
    changed = {name for name in after if not np.array_equal(before[name], after[name])}
    assert changed == {name for name in after if name.startswith("decoder") and name.endswith("kernel")}
    stored = translator_folder.load(tmp_path / "stopped")
    assert (stored.speech["windows"], stored.languages) == ([1, 2], ("de", "de"))


def test_clips_are_validated_by_their_error_rates_and_messages_speak_of_no_translator(table, tmp_path, capsys):
    settings = {
        "table": table,
        "init_from": PARENT,
        "language": "de",
        "hold_out": 2,
        "freeze": "encoder",
        "steps": 1,
        "out": tmp_path / "run",
    }
    kt.train(**settings, best_by=lambda outputs, references: len(outputs), decoding={"max_length": 2})
    errors = capsys.readouterr().err
    assert (
        len(re.findall(r"validation loss [\d.]+, WER [\d.]+%, CER [\d.]+%, exact match [\d.]+%, custom 2", errors)) == 2
    )
    assert "translator" not in errors
    with pytest.raises(kt.InputError, match="best_by is a function in this run"):
        kt.train(**settings)


@pytest.mark.manual
def test_a_new_model_learns_from_clips_and_is_validated_by_its_error_rates(table, tmp_path, cli):
    sizes = {"encoder-layers": 1, "decoder-layers": 1, "d-model": 16, "d-ff": 16, "hold-out": 6, "optimizer": "adam"}
    sizes |= {"steps": 48, "validate-every": 48, "learning-rate": 0.02, "batch-tokens": 400}
    status, _, errors = cli(
        "train", "--table", table, "--out", tmp_path / "run", *(f"--{k}={v}" for k, v in sizes.items())
    )
    assert status == 0
    assert "missing.wav cannot be read" in errors
    assert "WER 0.00%, CER 0.00%, exact match 100.0%" in errors


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"tag": "x"}, "tag does not apply"),
        ({"best_by": "bleu"}, "scores of speech"),
        ({"language": "fr"}, "no lang"),
        ({"init_from": FIXTURE.parent / "format-5/translator"}, "reads text"),
    ],
)
def test_settings_that_do_not_suit_speech_are_refused(table, tmp_path, settings, message):
    with pytest.raises(kt.InputError, match=message):
        kt.train(**{"table": table, "init_from": PARENT, **settings}, out=tmp_path / "run")
