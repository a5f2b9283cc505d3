import shutil

import numpy as np
import pytest
from helpers import write_pairs

import keras_transformer as kt
from keras_transformer.data.cleaning import lexicon
from keras_transformer.translation.graph import TextGraph
from keras_transformer.translation.shortlist.learning import learn_shortlist


def with_list(translator, arrays):
    listed = kt.Translator(translator.model, translator.tokenizer)
    listed.aids["shortlist"] = arrays
    return listed


@pytest.fixture(scope="module")
def sources(pairs):
    return [source for source, _ in pairs[:12]]


def test_a_list_that_knows_every_word_in_a_wrong_sense_changes_no_translation(translator, sources):
    size = translator.tokenizer.vocab_size
    suggested = np.random.default_rng(0).integers(1, size, (size, 6))
    listed = with_list(translator, {"common": np.array([0, 300]), "suggested": suggested})
    assert listed.translate(sources) == translator.translate(sources)
    assert listed.translate(sources[:1], prefixes=["zwei"])[0].startswith("zwei")


@pytest.mark.usefixtures("traced")
def test_a_word_that_the_list_never_saw_gets_the_whole_vocabulary_whatever_its_neighbours(translator, pairs, sources):
    others = [pair for pair in pairs if "seven" not in pair[0]]
    listed = with_list(translator, learn_shortlist(translator, *zip(*others, strict=True)).arrays)
    found, expected = (
        [best for (best,) in each.candidates(sources, n_best=1, check=False)] for each in (listed, translator)
    )
    assert [each.text for each in found] == [each.text for each in expected]
    # A score is a probability among the pieces that were searched, so it shows who had the list.
    had_list = [one.score > other.score + 0.3 for one, other in zip(found, expected, strict=True)]
    assert had_list == ["seven" not in text for text in sources]
    assert 0 < sum(had_list) < len(sources)
    for source, together in zip(sources, found, strict=True):
        ((alone,),) = listed.candidates([source], n_best=1, check=False)
        assert (alone.pieces, alone.score) == (together.pieces, pytest.approx(together.score, abs=1e-3))


def test_a_list_serves_only_the_tag_that_it_was_learnt_for(translator, pairs):
    model, tokenizer = translator.model, translator.tokenizer
    german = kt.Translator(model, tokenizer, tag="de")
    aids = {"shortlist": learn_shortlist(german, *zip(*pairs[:40], strict=True)).arrays}
    graphs = [TextGraph([model], tokenizer, tokenizer, kt.DecodingOptions(tag=tag), aids) for tag in ("de", "fr", None)]
    assert [bool(graph.shortlist) for graph in graphs] == [True, False, False]


def test_the_last_pairs_of_a_large_corpus_are_learnt_from(translator, pairs, monkeypatch):
    monkeypatch.setattr(lexicon, "MAX_LINKS", 1000)
    ordered, tokenizer = sorted(pairs, key=lambda pair: "seven" in pair[0]), translator.tokenizer
    suggested = learn_shortlist(translator, *zip(*ordered, strict=True)).arrays["suggested"]
    (seven,) = tokenizer.ids("seven")
    assert any("sieb" in piece for piece in tokenizer.pieces(suggested[seven, 1:4]))


def test_a_list_is_saved_until_any_weight_changes(translator, tmp_path, caplog):
    with_list(translator, {"common": np.arange(9), "suggested": np.zeros((9, 1))}).save(tmp_path)
    loaded = kt.Translator.load(tmp_path)
    loaded.save(tmp_path)
    assert list(kt.Translator.load(tmp_path).aids) == ["shortlist"]
    loaded.model.weights[3].assign_add(np.full(loaded.model.weights[3].shape, 1e-3))
    loaded.save(tmp_path)
    assert (kt.Translator.load(tmp_path).aids, list(tmp_path.glob("shortlist*"))) == ({}, [])
    assert "shortlist must be learnt again" in caplog.text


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
