import shutil

import numpy as np
import pytest
from helpers import write_pairs

import keras_transformer as kt
from keras_transformer.translation.shortlist.learning import learn_shortlist


def with_list(translator, arrays):
    listed = kt.Translator(translator.model, translator.tokenizer)
    listed.aids["shortlist"] = arrays
    return listed


@pytest.fixture(scope="module")
def sources(pairs):
    return [source for source, _ in pairs[:12]]


def test_a_sentence_is_searched_among_its_own_pieces_whatever_its_neighbours(translator, sources):
    tokenizer, random = translator.tokenizer, np.random.default_rng(0)
    suggested = random.integers(0, tokenizer.vocab_size, (tokenizer.vocab_size, 6))
    listed = with_list(translator, {"common": np.array([0, 300]), "suggested": suggested})
    together = listed.candidates(sources)
    for source, found in zip(sources, together, strict=True):
        own = {3, 300, *suggested[[*tokenizer.ids(source), 3]].ravel()} - set(tokenizer.unwritable_ids)
        assert {piece for each in found for piece in each.pieces} <= set(tokenizer.pieces(own))
        (alone,) = listed.candidates([source])
        assert [each.pieces for each in alone] == [each.pieces for each in found]
        assert [each.score for each in alone] == pytest.approx([each.score for each in found], abs=1e-3)
    assert listed.translate(sources, shortlist=False) == translator.translate(sources) != listed.translate(sources)
    assert listed.translate(sources[:1], prefixes=["zwei"])[0].startswith("zwei")


def test_the_command_saves_a_list_that_keeps_the_translations(cli, saved, translator, pairs, sources, tmp_path):
    folder, (source, target) = shutil.copytree(saved, tmp_path / "listed"), write_pairs(tmp_path, pairs)
    for texts in (["--source", source], ["--source", source, "--target", target]):
        status, output, _ = cli("shortlist", folder, *texts, "--max-lines", 600)
        assert (status, "common pieces of" in output, len(list(folder.glob("shortlist-*")))) == (0, True, 1)
    listed = kt.Translator.load(folder)
    assert len(listed.aids["shortlist"]["common"]) < translator.tokenizer.vocab_size / 3
    assert listed.translate(sources) == translator.translate(sources)


def test_a_piece_suggests_itself_and_its_translation(translator, pairs):
    tokenizer = translator.tokenizer
    suggested = learn_shortlist(translator, *zip(*pairs, strict=True)).arrays["suggested"]
    assert (suggested[:, 0] == np.arange(tokenizer.vocab_size)).all()
    (source,), target = tokenizer.ids("thousand"), tokenizer.pieces(range(tokenizer.vocab_size)).index("tausend")
    assert target in suggested[source, 1:6]


def test_too_little_text_is_refused(cli, saved, tmp_path):
    (tmp_path / "empty.en").touch()
    status, _, errors = cli("shortlist", saved, "--source", tmp_path / "empty.en")
    assert (status, "needs 20 sentences" in errors) == (1, True)
