import dataclasses
import gzip

import numpy as np
import pytest
from helpers import array, batch, randomize, small_model, write_pairs

import keras_transformer as kt
from keras_transformer.experiment.distillation import evaluation, text
from keras_transformer.experiment.distillation.evaluation import smallest_beam
from keras_transformer.experiment.distillation.student import make_student, student_config, with_rate
from keras_transformer.experiment.settings import Recipe, Settings
from keras_transformer.layers.names import named_weights
from keras_transformer.training.checkpoints import Checkpoints


def lines(path):
    return path.read_text().splitlines()


def student_of(teacher, **sizes):
    return make_student(teacher, student_config(teacher.config, sizes), seed=1)


def splits(translator, **settings):
    return text.read_splits(Recipe.read(None, settings).settings, translator)


def test_a_killed_run_goes_on_and_its_student_keeps_the_teachers_ways(translator, pairs, tmp_path, cli, monkeypatch):
    monkeypatch.setattr(evaluation, "TIMED_ALONE", 1)
    ways = {"beam_size": 1, "split_sentences": False, "min_length": 2, "check": False}
    teacher = kt.Translator(translator.model, translator.tokenizer, **ways)
    teacher.languages, teacher.tags = ("en", "de"), ("de", "fr")
    teacher.save(tmp_path / "teacher")
    source, _ = write_pairs(tmp_path, pairs[:60])
    out, save = tmp_path / "student", Checkpoints.save
    command = ["distill", tmp_path / "teacher", "--source", source, "--out", out, "--steps", 4, "--optimizer", "adam"]
    assert "Choose one with tag" in cli(*command)[2]
    assert not out.exists()

    command += ["--tag", "fr", "--checkpoint-every", 2, "--batch-tokens", 64, "--valid-tokenize", "char"]
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Checkpoints, "save", lambda *arguments: save(*arguments) or 1 / 0)
        cli(*command)
    assert "d_ff changed from 64 to 8" in cli(*command, "--d-ff", 8)[2]
    status, table, errors = cli(*command)
    assert status == 0
    assert "teacher translates" not in errors
    assert "before fine-tuning" not in errors
    assert Checkpoints(out / "checkpoints").paths()[-1].name == "step-00000004.npz"

    student = kt.Translator.load(out)
    assert (student.languages, student.tags) == (("en", "de"), ("fr",))
    assert student.options == teacher.options.with_changes(tag="fr", beam_size=student.options.beam_size)
    assert [path.name for path in out.rglob("*.txt")] == ["teacher-and-student.txt"]
    translated = tmp_path / "student-training-text/translated"
    held, taught = (lines(translated / f"valid.{side}.txt") for side in ("source", "teacher"))
    _, teachers, students, remark, _ = table.splitlines()
    assert "100.00 ± 0.00" in teachers
    assert f" {student.evaluate(held, taught, tokenize='char').bleu:.2f} ± " in students
    assert f" {student.model.count_params():,} " in students
    assert "7 sentences of the held-out text, against the teacher's translations" in remark
    assert "The teacher, or how it decodes, changed" in cli(*command, "--teacher-beam-size", 2)[2]


def test_translating_goes_on_after_the_last_whole_line(translator, pairs, tmp_path, monkeypatch, caplog):
    sources = [source for source, _ in pairs[:20]]
    sources[3], sources[17] = "", "one " * 2000
    training = text.Split("train", list(zip(sources, sources, strict=True)), 20, False, "")
    validation, folder = text.Split("valid", pairs[20:22], 2, True, ""), tmp_path / "translated"
    monkeypatch.setattr(text, "SAVED_LINES", 8)
    text.write_translations(translator, training, validation, folder)
    expected = translator.translate([source[:200] for source in sources])
    expected[3] = expected[17] = ""
    assert lines(folder / "train.teacher.txt") == expected
    assert "line 18 of" in caplog.text

    (folder / "train.teacher.txt").write_bytes(b"kept\n" * 5 + "fü".encode()[:2])
    text.write_translations(translator, training, validation, folder)
    assert lines(folder / "train.teacher.txt") == ["kept"] * 5 + expected[5:]
    with pytest.raises(kt.InputError, match="training text changed"):
        text.write_translations(translator, training._replace(pairs=pairs[:20]), validation, folder)
    (folder / "valid.teacher.txt").write_text("\n\n")
    with pytest.raises(kt.InputError, match="finished no translation"):
        text.write_translations(translator, training, validation, folder)
    with pytest.raises(kt.InputError, match="did not write it"):
        text.write_translations(translator, training, validation, tmp_path)


def test_references_train_beside_the_translations_and_held_out_sources_never_do(translator, pairs, tmp_path):
    source, target = write_pairs(tmp_path, pairs[:30] * 2)
    training, validation = splits(translator, source=source, target=target, hold_out=5)
    assert len(set(validation.pairs)) == 5
    assert set(training.pairs) == set(pairs[:30]) - set(validation.pairs)
    named = text.naming_files(Settings(hold_out=5), training, validation, tmp_path)
    assert [path.split(".")[-2] for path in (*named.target, *named.valid_target)] == ["teacher", *["reference"] * 2]


def test_line_breaks_reach_the_teacher_and_the_student(translator, tmp_path, monkeypatch):
    def candidates(sources, **_):
        return [[kt.Hypothesis(f"{source.upper()}\n- end", 0.0, True, (), ())] for source in sources]

    monkeypatch.setattr(translator, "candidates", candidates)
    monkeypatch.setattr(translator.target_tokenizer, "line_breaks", True)
    (table := tmp_path / "pairs.csv").write_text('source,target\n"one\ntwo","eins\nzwei"\n')
    training, validation = splits(translator, table=table, valid_table=table)
    text.write_translations(translator, training, validation, tmp_path / "translated")
    (written,) = text.open_written(text.naming_files(Settings(), training, validation, tmp_path / "translated"))
    assert list(written.spool) == [("one\ntwo", "ONE\nTWO\n- end"), ("one\ntwo", "eins\nzwei")]
    assert list(written.validation.with_line_breaks()) == [("one\ntwo", "eins\nzwei")]


def test_sources_alone_are_read_as_any_corpus_is(translator, tmp_path):
    (source := tmp_path / "a.txt.gz").write_bytes(gzip.compress("one  two\r\nfünf".encode("utf-16")))
    training, validation = splits(translator, source=source, valid_source=source)
    assert [pair[0] for pair in training.pairs] == ["one two", "fünf"]
    assert (training.has_references, validation.has_references) == (False, False)
    (empty := tmp_path / "empty.txt").write_text("\n\n")
    with pytest.raises(kt.InputError, match=r"no sentences in .*empty\.txt"):
        splits(translator, source=empty)


def test_the_teachers_folder_and_settings_that_a_student_cannot_have_are_refused(saved, pairs, tmp_path):
    source, _ = write_pairs(tmp_path, pairs[:30])
    before = sorted(saved.iterdir())
    with pytest.raises(kt.InputError, match="holds a model"):
        kt.distill(saved, source=source, out=saved)
    assert sorted(saved.iterdir()) == before
    with pytest.raises(kt.InputError, match="'vocab_size' is not known"):
        kt.distill(saved, source=source, out=tmp_path / "out", vocab_size=300)


@pytest.mark.parametrize(("sizes", "origins"), [({}, [0]), ({"decoder_layers": 2}, [0, 2])])
def test_a_student_starts_with_the_teachers_encoder_and_outer_decoder_layers(sizes, origins):
    teacher = randomize(small_model(encoder_layers=2, decoder_layers=3, positions="bucketed"))
    theirs, student = named_weights(teacher), student_of(teacher, **sizes)
    assert len(student.decoder.layers) == len(origins)
    for name, weight in named_weights(student).items():
        origin = name.replace("decoder/layer_1", f"decoder/layer_{origins[-1]}")
        np.testing.assert_array_equal(weight.numpy(), theirs[origin].numpy())


def test_encoder_layers_beyond_the_teachers_start_by_changing_nothing():
    teacher, inputs = randomize(small_model()), batch([3, 2])[0]
    np.testing.assert_allclose(array(student_of(teacher, encoder_layers=3)(inputs)), array(teacher(inputs)), atol=1e-5)


def test_a_narrower_student_has_narrower_heads_and_trains_as_a_new_model():
    teacher, settings = small_model(key_dim=8), Settings(init_from="teacher", optimizer="adam")
    narrow = student_of(teacher, d_model=8)
    assert narrow.config == dataclasses.replace(teacher.config, d_model=8, key_dim=None)
    new, inheriting = (with_rate(settings, teacher, student) for student in (narrow, teacher))
    assert (new.epochs, new.learning_rate, inheriting.learning_rate) == (12, 0.004, 0.002)


@pytest.mark.parametrize(("teacher", "beam"), [(30.0, 1), (31.0, 2), (40.0, 2)])
def test_the_saved_beam_is_the_smallest_that_is_near_the_teacher_or_the_students_best(teacher, beam):
    assert smallest_beam({1: 30.0, 2: 30.8, 4: 31.0}, teacher) == beam
