from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import small_model

import keras_transformer as kt
from keras_transformer.translation.engines import ctranslate2
from keras_transformer.translation.engines.weight_watch import WeightWatch
from keras_transformer.translation.graph import TextGraph

pytest.importorskip("ctranslate2")


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "keras_transformer" / "ctranslate2"


@pytest.fixture
def conversions(monkeypatch):
    calls, write = [], ctranslate2.write_ctranslate2
    monkeypatch.setattr(ctranslate2, "write_ctranslate2", lambda *args: calls.append(args) or write(*args))
    return calls


@pytest.fixture(scope="module")
def model(tokenizer):
    return small_model(tokenizer.vocab_size)


@pytest.fixture
def score(model, tokenizer):
    """Opens the model as a new process would, since nothing holds on to the engine."""

    def run(model=model):
        graph = TextGraph([model], tokenizer, tokenizer, kt.DecodingOptions())
        pieces = [tokenizer.pieces(tokenizer.ids("six"))]
        engine = ctranslate2.open_translator(graph, "float32", 64, WeightWatch(model).fingerprint())
        return engine.score_batch(pieces, pieces)[0].log_probs

    return run


def test_two_at_once_and_one_later_share_a_conversion(root, conversions, score):
    with ThreadPoolExecutor() as pool:
        first, second = pool.map(lambda _: score(), range(2))
    assert first == second == score()
    assert len(conversions) == len(list(root.iterdir())) == 1


def test_the_same_weights_under_another_config_are_another_model(root, score, model, tokenizer):
    other = small_model(tokenizer.vocab_size, activation="gelu")
    other.set_weights(model.get_weights())
    assert score() != score(other)


def test_what_a_kill_or_a_cleaner_left_is_replaced(root, conversions, score):
    expected = score()
    (entry,) = root.iterdir()
    (entry / "config.json").unlink()
    (root / ".partial-killed" / "draft").mkdir(parents=True)
    assert score() == expected
    assert (len(conversions), list(root.iterdir())) == (2, [entry])


def test_a_cache_that_cannot_be_written_costs_only_a_warning(root, score, caplog):
    root.parent.write_text("a file is in the way")
    assert len(score()) > 1
    assert "Set XDG_CACHE_HOME" in caplog.text
