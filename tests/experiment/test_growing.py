import numpy as np
import pytest

import keras_transformer as kt
from keras_transformer.layers.names import named_weights
from keras_transformer.tokenizer.vocabulary import Vocabulary
from keras_transformer.training.checkpoints import Checkpoints


@pytest.fixture(scope="module")
def tune(translator, pairs, tmp_path_factory):
    """From a parent that, like T5, has no bytes to fall back on."""
    old, folder = translator.tokenizer, tmp_path_factory.mktemp("parent")
    pieces = tuple(old.pieces(range(old.vocab_size)))
    vocabulary = Vocabulary(pieces, tuple(range(len(pieces))), controls=pieces[4:260])
    kt.Translator(translator.model, kt.Tokenizer(old.model, vocabulary=vocabulary)).save(folder)
    corpus = kt.Corpus.from_pairs([(source, f"Ö\n{target}") for source, target in pairs[100:500]])

    def run(out, **settings):
        decoding = {"text_handling": False, "beam_size": 1}
        return kt.train(init_from=folder, corpus=corpus, out=out, batch_tokens=256, decoding=decoding, **settings)

    return run


def table(translator):
    return named_weights(translator.model)["embedding/table"].numpy()


def test_fine_tuning_learns_to_write_a_new_letter_and_a_line_break(tune, pairs, tmp_path):
    tune(tmp_path, steps=80, optimizer="adam", learning_rate=0.01)
    outputs = kt.Translator.load(tmp_path).translate([source for source, _ in pairs[:10]])
    assert [output.split("\n")[:-1] for output in outputs] == [["Ö"]] * 10


def test_under_lora_only_the_new_rows_learn_and_a_run_resumes_exactly(tune, translator, tmp_path, monkeypatch):
    settings, save = {"lora_rank": 2, "steps": 6, "checkpoint_every": 3, "weight_decay": 0.1}, Checkpoints.save
    whole = table(tune(tmp_path / "whole", **settings))
    assert np.array_equal(whole[:-2], table(translator))

    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Checkpoints, "save", lambda *arguments: save(*arguments) or 1 / 0)
        tune(tmp_path / "cut", **settings)
    assert (table(kt.Translator.load(tmp_path / "cut"))[-2:] != whole[-2:]).all()
    assert np.array_equal(table(tune(tmp_path / "cut", **settings)), whole)


def test_a_vocab_size_with_no_room_keeps_the_vocabulary_and_says_so(tune, translator, tmp_path, capsys):
    assert tune(tmp_path, steps=1, vocab_size=100).tokenizer.vocab_size == translator.tokenizer.vocab_size
    assert "cannot shrink" in capsys.readouterr().err
