"""A run replaces only what it wrote, and can be opened while it goes."""

import shutil

import keras
import numpy as np
import pytest
from helpers import LEAN, SMALL, small_model

import keras_transformer as kt
from keras_transformer import plots
from keras_transformer.training.checkpoints import Checkpoints


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and "tensorboard" not in path.parts}


@pytest.fixture(scope="module")
def train(pairs):
    def run(out, **changes):
        settings = {"vocab_size": 320, "batch_tokens": 128, "steps": 3, "optimizer": "adam", "schedule": "inverse_sqrt"}
        settings |= {"warmup_steps": 2, "checkpoint_every": 2, "text_handling": False}
        return kt.train(corpus=kt.Corpus.from_pairs(pairs[:150]), out=out, **SMALL, **LEAN, **{**settings, **changes})

    return run


@pytest.fixture(scope="module")
def finished(train, notebook_stderr, tmp_path_factory):
    with notebook_stderr() as shown:
        return train(tmp_path_factory.mktemp("finished")), shown.getvalue()


def test_python_gets_the_saved_translator_a_bar_and_its_curves(finished):
    translator, shown = finished
    assert all(
        map(np.array_equal, translator.model.get_weights(), kt.Translator.load(translator.folder).model.get_weights())
    )
    assert all(part in shown for part in ("%|", "3 steps on the CPU", "takes the fast step"))
    assert plots.training_curves(translator).axes[1].lines[0].get_xydata()[-1, 0] == 3
    with pytest.raises(kt.InputError, match="Did you mean 'epochs'"):
        kt.train(epoch=3)


@pytest.mark.parametrize("name", ["settings.toml", "log.csv", "best/translator.json"])
def test_a_users_own_file_is_not_replaced(train, tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("# mine")
    with pytest.raises(kt.InputError, match=f"{name}, but that file is not a run's"):
        train(tmp_path)
    assert contents(tmp_path) == {tmp_path / name: b"# mine"}


def test_a_translator_saved_into_a_finished_run_outlives_a_rerun(train, finished, translator, tmp_path, capsys):
    folder = shutil.copytree(finished[0].folder, tmp_path / "run")
    translator.save(folder)
    (folder / "settings.toml").write_text((folder / "settings.toml").read_text() + "# my note\n")
    before = contents(folder)
    assert train(folder).model.config == finished[0].model.config
    assert "so it stays" in capsys.readouterr().err
    with pytest.raises(kt.InputError, match="not this run's"):
        train(folder, steps=4)
    assert contents(folder) == before


def test_a_run_that_is_cut_short_opens_and_goes_on_without_learning_pieces(train, finished, cli, tmp_path, monkeypatch):
    save = Checkpoints.save

    def save_and_crash(self, step, *rest):
        with pytest.raises(kt.InputError, match="no checkpoint yet"):
            kt.Translator.load(tmp_path)
        save(self, step, *rest)
        raise ZeroDivisionError

    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Checkpoints, "save", save_and_crash)
        train(tmp_path)
    table = np.load(tmp_path / "checkpoints/step-00000002.npz")["weights/embedding/table"]
    np.testing.assert_array_equal(kt.Translator.load(tmp_path).model.source_embedding.table.numpy(), table)
    status, _, errors = cli("export", tmp_path, tmp_path / "engine", "--format", "ctranslate2")
    assert (status, "step-00000002.npz, the last checkpoint so far" in errors) == (0, True)

    monkeypatch.setattr(kt.Tokenizer, "train", lambda *_, **__: pytest.fail("another SentencePiece might differ"))
    assert all(map(np.array_equal, train(tmp_path).model.get_weights(), finished[0].model.get_weights()))


def test_a_borrowed_tokenizer_and_a_precision_reach_the_run(cli, saved, tokenizer, tmp_path):
    (tmp_path / "a.tsv").write_text("one two\teins zwei\n" * 4)
    flags = ["--tokenizer-from", saved, "--precision", "mixed_bfloat16", "--optimizer", "adam", "--steps", 1]
    flags += ["--no-text-handling"]
    sizes = "--encoder-layers 1 --decoder-layers 1 --d-model 8 --d-ff 8".split()
    status, _, errors = cli("train", "--table", tmp_path / "a.tsv", *flags, *sizes, "--out", tmp_path / "run")
    assert (status, "plain step, as it computes in bfloat16" in errors) == (0, True)
    loaded = kt.Translator.load(tmp_path / "run")
    assert (loaded.tokenizer.model, loaded.model.compute_dtype) == (tokenizer.model, "float32")


@pytest.mark.parametrize("steps", [1, 6], ids=["in_the_last_update", "on_the_way"])
def test_a_run_that_diverges_delivers_nothing_and_its_remedy_holds(train, tmp_path, steps):
    with pytest.raises(FloatingPointError, match=r"loss has diverged.*new folder"):
        train(tmp_path, steps=steps, learning_rate=1000, warmup_steps=1)
    assert not (tmp_path / "translator.json").exists()


def test_a_released_run_that_was_killed_before_its_first_checkpoint_starts_again(tmp_path):
    for name in ("checkpoints/.lock", "tensorboard/events", "settings.toml", "log.csv"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    with pytest.raises(kt.InputError, match="no sentences"):  # which comes after the folder is claimed
        kt.train(corpus=kt.Corpus.from_pairs([]), out=tmp_path)


def test_checkpoints_of_model_fit_are_not_taken_over(train, tmp_path):
    (tmp_path / "checkpoints").mkdir()
    Checkpoints(tmp_path / "checkpoints").save(1, {}, {"callbacks": {}}, True)
    with pytest.raises(kt.InputError, match=r"from model\.fit"):
        train(tmp_path)


def test_a_url_is_refused_wherever_a_path_is_taken(cli, saved, translator, tokenizer, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    url, model = "gs://bucket/run", small_model(tokenizer.vocab_size)
    model.compile(keras.optimizers.SGD(), kt.MaskedCrossentropy())
    for use in (
        translator.save,
        translator.export,
        kt.Translator.load,
        kt.Translator.from_pretrained,
        lambda path: kt.Corpus.from_files(path, path),
        lambda path: kt.Corpus.from_table(f"{path}.tsv"),
        lambda path: kt.named_corpus("multi30k:en-de", "test", path),
        lambda path: kt.train(out=path),
        lambda path: model.fit(None, checkpoint_dir=path),
    ):
        with pytest.raises(kt.InputError, match=f"{url}.* is a URL"):
            use(url)
    for command in (["attention", saved, "six", "--out"], ["demo", "--out"], ["import", "x"], ["train", "--config"]):
        assert f"{url} is a URL" in cli(*command, url)[2]
    assert not list(tmp_path.iterdir())
