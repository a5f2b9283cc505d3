import csv
from pathlib import Path

import numpy as np
import pytest
from cut_runs import copying_at_first_checkpoint

import keras_transformer as kt
from keras_transformer.experiment import presets
from keras_transformer.experiment.settings import Settings
from keras_transformer.layers.names import named_weights


@pytest.fixture
def tune(saved, pairs):
    """On a task that the parent has not learnt: each number ends with a word more."""
    changed = [(source, f"{target} eins") for source, target in pairs[100:300]]

    def run(out, **settings):
        return kt.train(init_from=saved, corpus=changed, out=out, batch_tokens=256, text_handling=False, **settings)

    return run


def differences(before, after):
    old, new = named_weights(before.model), named_weights(after.model)
    assert old.keys() == new.keys()
    return {name: new[name].numpy() - old[name].numpy() for name in old}


def test_lora_trains_adapters_only_resumes_exactly_and_delivers_merged_weights(tune, translator, tmp_path):
    settings = {"lora_rank": 2, "steps": 4, "dropout": 0.1, "checkpoint_every": 2}
    with copying_at_first_checkpoint(tmp_path / "cut"):
        whole = tune(tmp_path / "whole", **settings)
    for name, change in differences(translator, whole).items():
        assert np.linalg.matrix_rank(change, tol=1e-5) == 2 if name.endswith("kernel") else not change.any()

    assert kt.Translator.load(tmp_path / "cut").model.decoder.layers[0].feed_forward.expand.lora_kernel_b.numpy().any()
    with pytest.raises(kt.InputError, match="lora_rank changed"):
        tune(tmp_path / "cut", **{**settings, "lora_rank": 3})
    tune(tmp_path / "cut", **settings)
    assert not any(change.any() for change in differences(whole, kt.Translator.load(tmp_path / "cut")).values())


def test_frozen_parts_stay_and_the_rest_moves(tune, translator, tmp_path, capsys):
    tuned = tune(tmp_path, freeze=["encoder", "embeddings"], steps=2, ema=0.5, optimizer="adam")
    moved = {name.partition("/")[0] for name, change in differences(translator, tuned).items() if change.any()}
    assert moved == {"decoder"}
    assert "nothing checks that fine-tuning improves" in capsys.readouterr().err
    with pytest.raises(kt.InputError, match="are for fine-tuning"):
        Settings(freeze=("encoder",))


@pytest.mark.usefixtures("traced")
def test_a_model_that_validates_worse_than_its_start_is_not_delivered(tune, translator, pairs, tmp_path, capsys):
    tuned = tune(tmp_path, valid_corpus=pairs[:8], steps=3, learning_rate=0.05, optimizer="adam")
    first, *_, last = csv.DictReader((tmp_path / "log.csv").read_text().splitlines())
    assert (first["step"], float(first["val_loss"]) < float(last["val_loss"])) == ("0", True)
    errors = capsys.readouterr().err
    assert errors.index("before fine-tuning") < errors.index("validate worse")
    assert not any(change.any() for change in differences(translator, tuned).values())


@pytest.mark.parametrize(("weight", "rank", "rate"), [(0.06, None, 1.5e-4), (0.6, None, 1.5e-3), (0.6, 8, 1.2e-2)])
def test_a_wide_model_gets_a_short_warm_up_and_a_rate_that_suits_its_weights(weight, rank, rate):
    settings = presets.with_preset(Settings(init_from="wide", lora_rank=rank), parent_width=512)
    settings = presets.with_rate(settings, 512, 300, weight)
    assert (settings.epochs, settings.schedule, settings.optimizer, settings.warmup_steps) == (3, "linear", "adam", 30)
    assert settings.learning_rate == pytest.approx(rate)
    assert presets.model_defaults(presets.with_preset(Settings(init_from="tiny")), passes=3) == {}


def test_a_tag_is_refused_where_it_would_be_served_otherwise_than_trained(pairs, tmp_path):
    bart = Path(__file__).parents[1] / "fixtures/bart/translator"
    with pytest.raises(kt.InputError, match="take no tags"):
        kt.train(init_from=bart, corpus=kt.Corpus.from_pairs(pairs[:20]), tag="de", out=tmp_path / "run")
