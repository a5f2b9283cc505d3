import dataclasses
from functools import partial

import numpy as np
import pytest
from cut_runs import copying_at_first_checkpoint

import keras_transformer as kt
from keras_transformer.data.tokenizer.vocabulary import Vocabulary
from keras_transformer.experiment.growing import grown_tokenizers
from keras_transformer.experiment.settings import Settings
from keras_transformer.layers.names import named_weights
from keras_transformer.storage import translator_folder


@pytest.fixture(scope="module")
def parent(translator, tmp_path_factory):
    """Like T5, it has no bytes to fall back on."""
    old, folder = translator.tokenizer, tmp_path_factory.mktemp("parent")
    pieces = tuple(old.pieces(range(old.vocab_size)))
    vocabulary = Vocabulary(pieces, tuple(range(len(pieces))), controls=pieces[4:260])
    kt.Translator(translator.model, kt.Tokenizer(old.model, vocabulary=vocabulary)).save(folder)
    return folder


def table(translator):
    return named_weights(translator.model)["embedding/table"].numpy()


def test_lora_learns_a_new_letter_and_a_line_break_in_new_rows_alone_and_resumes_exactly(parent, pairs, tmp_path):
    corpus = kt.Corpus.from_pairs([(source, f"Ö\n{target}") for source, target in pairs[100:500]])
    settings = {"lora_rank": 4, "steps": 80, "learning_rate": 0.03, "weight_decay": 0.01, "checkpoint_every": 40}
    settings |= {"batch_tokens": 256, "decoding": {"text_handling": False, "beam_size": 1}}
    tune = partial(kt.train, init_from=parent, corpus=corpus, **settings)
    with copying_at_first_checkpoint(tmp_path / "cut"):
        whole = table(tune(out=tmp_path / "whole"))
    assert np.array_equal(whole[:-2], table(kt.Translator.load(parent)))

    assert (table(kt.Translator.load(tmp_path / "cut"))[-2:] != whole[-2:]).all()
    assert np.array_equal(table(tune(out=tmp_path / "cut")), whole)
    outputs = kt.Translator.load(tmp_path / "cut").translate([source for source, _ in pairs[:10]])
    assert [output.split("\n")[:-1] for output in outputs] == [["Ö"]] * 10


@pytest.mark.parametrize(("more", "gained"), [(None, ["Ö", "{"]), (1, ["Ö"]), (0, []), (-1, [])])
def test_vocab_size_bounds_the_growth(parent, more, gained, caplog):
    stored = translator_folder.load(parent)
    size = stored.tokenizer.vocab_size
    settings = Settings(vocab_size=None if more is None else size + more)
    source, target = grown_tokenizers(stored, [("one {", "Ö Ö")], settings)
    assert source is target
    assert source.pieces(range(size, source.vocab_size)) == gained
    assert ("cannot shrink" in caplog.text) == (more == -1)


def test_each_of_two_vocabularies_grows_by_its_own_side(parent):
    stored = translator_folder.load(parent)
    size = stored.tokenizer.vocab_size
    model = kt.Transformer(dataclasses.replace(stored.model.config, target_vocab_size=size))
    tokenizers = grown_tokenizers(stored._replace(model=model), [("one {", "Ö\neins")], Settings())
    assert [each.pieces(range(size, each.vocab_size)) for each in tokenizers] == [["{"], ["\n", "Ö"]]
