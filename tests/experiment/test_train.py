import csv
import shlex
import tomllib
from pathlib import Path

import numpy as np
import pytest
from helpers import SMALL_FLAGS, small_model, write_pairs
from tensorflow.core.util.event_pb2 import Event
from tensorflow.data import TFRecordDataset

import keras_transformer as kt
from keras_transformer.decoding.options import NO_HANDLING
from keras_transformer.experiment import presets
from keras_transformer.experiment.compiling import make_optimizer
from keras_transformer.experiment.settings import Recipe, Settings
from keras_transformer.layers.names import named_weights
from keras_transformer.training.checkpoints import Checkpoints

RECIPES = Path(__file__).parents[2] / "recipes"


@pytest.fixture
def train(cli, pairs, tmp_path):
    source, target = write_pairs(tmp_path, pairs[:200])

    def run(*flags):
        common = ["--source", source, "--target", target, "--vocab-size", 320, "--batch-tokens", 256]
        return cli("train", *common, *SMALL_FLAGS, "--no-text-handling", "--out", tmp_path / "run", *flags)

    return run


@pytest.fixture
def validation(pairs, tmp_path):
    source, target = write_pairs(tmp_path, pairs[200:210], "valid")
    return ["--valid-source", source, "--valid-target", target]


def log(folder):
    return list(csv.DictReader((folder / "log.csv").read_text().splitlines()))


def perplexity(folder, pairs):
    translator = kt.Translator.load(folder)
    tokens = sum(translator.target_tokenizer.count_pieces(target) + 1 for _, target in pairs)
    return np.exp(-sum(translator.score(*zip(*pairs, strict=True))) / tokens)


def weights(folder):
    return kt.Translator.load(folder).model.get_weights()


def test_a_run_leaves_an_averaged_translator_its_logs_and_its_settings(train, validation, pairs, tmp_path):
    (tmp_path / "my.toml").write_text("epochs = 9\nweight_decay = 0.01\n[decoding]\nbeam_size = 2\n")
    flags = ["--steps", 8, "--checkpoint-every", 2, "--average-checkpoints", 2, "--target-vocab-size", 310]
    flags += ["--validate-every", 4, "--optimizer", "adam"]
    status, output, errors = train("--config", tmp_path / "my.toml", *flags, *validation)
    folder = tmp_path / "run"
    assert (status, output) == (0, "")
    assert "tokens/s" in errors
    assert log(folder)[-1]["step"] == "8"
    best = max(
        (row for row in log(folder) if row["val_loss"]),
        key=lambda row: (float(row["val_bleu"]), -float(row["val_loss"])),
    )
    assert float(best["val_perplexity"]) == pytest.approx(perplexity(folder / "best", pairs[200:210]), rel=1e-4)
    events = [
        Event.FromString(record.numpy())
        for record in TFRecordDataset(list(map(str, (folder / "tensorboard").iterdir())))
    ]
    assert {"loss", "val_bleu"} <= {value.tag for event in events for value in event.summary.value}
    settings = tomllib.loads((folder / "settings.toml").read_text())
    assert (settings["steps"], settings["warmup_steps"], settings["model"]["d_model"]) == (8, 2, 16)

    translator, checkpoints = kt.Translator.load(folder), Checkpoints(folder / "checkpoints")
    assert (translator.options.beam_size, translator.target_tokenizer.vocab_size) == (2, 310)
    older, newer = (np.load(path) for path in checkpoints.paths())
    for name, weight in named_weights(translator.model).items():
        np.testing.assert_allclose(weight.numpy(), (older[f"weights/{name}"] + newer[f"weights/{name}"]) / 2, atol=1e-7)
    assert kt.Translator.load(folder / "best").model.config == translator.model.config


def test_more_steps_continue_the_papers_schedule(train, pairs, tmp_path):
    write_pairs(tmp_path, pairs[:40])
    flags = ["--schedule", "inverse_sqrt", "--accumulation-steps", 2, "--batch-tokens", 512, "--optimizer", "adam"]
    assert train(*flags, "--steps", 1)[0] == 0
    assert "Going on from step 1" in train(*flags, "--steps", 3)[2]
    assert train(*flags, "--steps", 3, "--out", tmp_path / "whole")[0] == 0
    assert float(log(tmp_path / "run")[-1]["epoch"]) > 1
    assert all(map(np.array_equal, weights(tmp_path / "run"), weights(tmp_path / "whole")))
    assert "already longer" in train(*flags, "--steps", 2)[2]


def test_a_run_goes_on_with_what_it_is_not_told_again(train, tmp_path):
    (tmp_path / "my.toml").write_text('optimizer = "adam"\nclip_norm = 2.0\n[decoding]\nbeam_size = 2\n')
    assert train("--config", tmp_path / "my.toml", "--schedule", "inverse_sqrt", "--steps", 1)[0] == 0
    assert train("--steps", 2)[0] == 0
    recipe = Recipe.read(tmp_path / "run/settings.toml", {})
    assert (recipe.settings.steps, recipe.settings.clip_norm, recipe.decoding["beam_size"]) == (2, 2, 2)


def test_a_changed_run_is_refused_by_name_and_the_named_command_works(train, validation, cli, pairs, tmp_path):
    assert train("--steps", 4)[0] == 0
    before = (tmp_path / "run/settings.toml").read_text()
    assert "seed changed from 1 to 2" in train("--steps", 4, "--seed", 2)[2]
    assert "optimizer changed from 'muon' to 'adam'" in train("--steps", 4, "--optimizer", "adam")[2]
    assert "validation text changed" in train("--steps", 4, *validation)[2]
    assert "batch_tokens changed" in train("--steps", 4, "--batch-tokens", 4096)[2]
    assert "d_ff changed from 32 to 8" in train("--steps", 4, "--d-ff", 8)[2]
    assert (tmp_path / "run/settings.toml").read_text() == before
    status, _, errors = train("--steps", 8)
    assert status == 1
    assert cli(*shlex.split(errors.split("keras-transformer ")[1]))[0] == 0
    assert float(log(tmp_path / "run-more")[-1]["loss"]) < float(log(tmp_path / "run")[-1]["loss"])
    write_pairs(tmp_path, pairs[1:201])
    assert "corpus changed" in train("--steps", 4)[2]


def test_early_stopping_delivers_the_best_model_and_stays_stopped(train, validation, tmp_path):
    flags = [*"--steps 8 --validate-every 1 --patience 2 --learning-rate 1e-30 --optimizer adam".split(), *validation]
    flags += ["--positions", "learned", "--max-positions", 18]  # fewer than some validation pairs have
    for _ in range(2):
        assert "Stopped early" in train(*flags)[2]
        assert [row["step"] for row in log(tmp_path / "run")] == ["1", "2", "3"]
    assert (tmp_path / "run/translator.json").read_text() == (tmp_path / "run/best/translator.json").read_text()
    kt.Translator.load(tmp_path / "run").save(tmp_path / "run/best")
    assert "best weights are no longer in" in train(*flags)[2]


@pytest.mark.parametrize(
    ("config", "flags", "message"),
    [
        ("warmup_step = 3", [], "Did you mean 'warmup_steps'"),
        ("[model]\nd_modell = 3", [], "Did you mean 'd_model'"),
        ("dropout = 0.1", [], "belongs under [model]"),
        ("[model]\nseed = 3", [], "Move it above"),
        ('epochs = "3"', [], "epochs must be a whole number"),
        ("epochs = ", [], "not valid TOML"),
        ("", ["--epochs", 0], "epochs must be at least 1"),
        ("", ["--epoch", 1], "--epochs"),
        ("", ["--table", "x.tsv"], "in one way"),
        ("", ["--patience", 1], "need validation"),
        ("", ["--weight", 2], "Add another with --mix"),
        ("", ["--tag", "two words"], "must be up to 32 letters"),
        ("", ["--mix", "a.tsv"], "takes KEY=VALUE"),
        ("", ["--mix", "tabel=a.tsv"], "Did you mean 'table'"),
        ("", ["--mix", "table=a.tsv,table=b.tsv"], "a --mix of its own"),
        ("", ["--mix", "table=a.tsv,weight=half"], "weight must be a number"),
        ("", ["--mix", "table=a.tsv,weight=0"], "weight must be at least"),
        ("", ["--mix", "tag=fr"], "in one way"),
        ("mix = [3]", [], "must be a [[mix]] table"),
        ("[[mix]]\nepochs = 3", [], "'epochs' is not known in an entry of mix"),
        ('[[mix]]\ncorpus = "a.tsv"', [], "takes a Corpus"),
        ('[decoding]\ntag = "fr"', [], "which no corpus has"),
        ("", ["--hold-out", 150], "Hold out fewer"),
        ("", ["--strategy", "multi_worker"], "TF_CONFIG"),
        ("", ["--source", "missing", "--target", "missing"], "Cannot read missing"),
    ],
)
def test_a_mistake_is_one_line(train, tmp_path, config, flags, message):
    (tmp_path / "my.toml").write_text(config)
    status, output, errors = train("--config", tmp_path / "my.toml", *flags)
    assert status != 0
    assert (output, len(errors.splitlines())) == ("", 1)
    assert message in errors


def test_a_saved_translator_is_not_trained_over(train, translator, tmp_path):
    translator.save(tmp_path / "run")
    assert "holds a model" in train("--steps", 1)[2]


@pytest.mark.parametrize(("epochs", "batch_tokens", "dropout"), [(3, 1024, 0.05), (12, 2048, 0.15)])
def test_tiny_fits_itself_to_the_runs_length(epochs, batch_tokens, dropout):
    settings, like_multi30k = presets.with_preset(Settings(epochs=epochs)), 72 * 29000
    assert presets.batch_tokens(settings, like_multi30k) == batch_tokens
    assert presets.model_defaults(settings, epochs) == {"dropout": dropout}


@pytest.mark.parametrize("name", ["wmt14-base", "wmt14-big"])
def test_a_wmt_recipe_has_the_papers_batch_and_trains(name, train, pairs, tmp_path):
    write_pairs(tmp_path, pairs[:20])
    settings = Recipe.read(RECIPES / f"{name}.toml", {}).settings
    assert settings.batch_tokens * settings.accumulation_steps == 25000
    status, _, errors = train("--config", RECIPES / f"{name}.toml", "--steps", 2)
    assert (status, "ends after 2 of its 4,000 warm-up steps" in errors) == (0, True)
    assert float(log(tmp_path / "run")[-1]["learning_rate"]) == pytest.approx(float(kt.WarmupSchedule(16)(2)))
    assert not kt.Translator.load(tmp_path / "run").model.config.norm_first


def test_the_multi30k_recipe_trains_and_saves_its_decoding_options(train, validation, tmp_path):
    path = RECIPES / "multi30k-record.toml"
    assert train("--config", path, "--steps", 2, *validation)[0] == 0
    assert vars(kt.Translator.load(tmp_path / "run").options).items() >= Recipe.read(path, {}).decoding.items()
    began = Checkpoints(tmp_path / "run/checkpoints").latest_state()["settings"]
    assert (began["optimizer"], began["token_dropout"]) == ("Muon", Recipe.read(path, {}).settings.token_dropout)


def test_muon_takes_the_linear_maps_and_leaves_every_table_to_adam():
    model = small_model(positions="relative")
    optimizer = make_optimizer(presets.with_rate(presets.with_preset(Settings()), 16, 100), model, 100)
    optimizer.build(model.weights)
    for weight, velocity in zip(model.weights, optimizer.adam_velocities, strict=True):
        assert (velocity is None) == (weight.name == "kernel")


def test_text_handling_stands_for_each_kind_that_is_not_named(tmp_path):
    (tmp_path / "my.toml").write_text("[decoding]\ntext_handling = false\nprotect = true\n")
    decoding = Recipe.read(tmp_path / "my.toml", {}).decoding
    assert decoding == {**NO_HANDLING, "protect": True}
    assert Recipe.read(tmp_path / "my.toml", {"text_handling": False}).decoding == NO_HANDLING
