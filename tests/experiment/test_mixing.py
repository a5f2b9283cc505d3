"""Several corpora in one run: from flags, TOML or Python, with tags, validation and a resume that reads nothing."""

import csv
import hashlib
import re
import shutil
import tomllib

import numpy as np
import pytest
from cut_runs import copying_at_first_checkpoint
from helpers import LEAN, SMALL, write_pairs

import keras_transformer as kt
from keras_transformer.decoding.options import DecodingOptions
from keras_transformer.experiment import texts
from keras_transformer.experiment.corpus_summary import describe_texts
from keras_transformer.experiment.folder import RunFolder
from keras_transformer.experiment.preparation import Inputs, read_inputs
from keras_transformer.experiment.settings import Recipe, Settings
from keras_transformer.experiment.text_folder import TextFolder
from keras_transformer.experiment.training_pairs import TrainingPairs
from keras_transformer.experiment.validation import rank
from keras_transformer.storage import translator_folder

HELD_OUT = "run-training-text/held-out"


def in_kana(pairs):
    return [(source, "".join(chr(0x3041 + ord(letter) % 80) for letter in target)) for source, target in pairs]


def opened(corpus=None, **flags):
    return read_inputs(Recipe.read(None, flags), corpus, None).texts


def parent(languages, tags=()):
    return translator_folder.Stored(None, None, None, DecodingOptions(), None, languages, tags)


@pytest.fixture(scope="module")
def mixed(pairs, notebook_stderr, tmp_path_factory):
    """A whole run, and a copy of its folder from when it had saved its first checkpoint."""
    folder = tmp_path_factory.mktemp("mixed")
    source, target = write_pairs(folder, pairs[:150])
    valid_source, valid_target = write_pairs(folder, [*pairs[900:908], *pairs[:2]], "valid")
    table = folder / "kana.tsv"
    table.write_text("".join(f"{en}\t{ja}\n" for en, ja in [("en", "ja"), *in_kana(pairs[100:400])]))
    settings = {"source": source, "target": target, "valid_source": valid_source, "valid_target": valid_target}
    settings |= {"tag": "de", "mix": [f"table={table},tag=ja,weight=0.5"], "hold_out": 8, "best_by": "chrf"}
    settings |= {"vocab_size": 360, "batch_tokens": 256, "steps": 4, "checkpoint_every": 3}

    with copying_at_first_checkpoint(folder / "cut"), notebook_stderr() as shown:
        kt.train(out=folder / "run", decoding={"protect": False}, **settings, **SMALL, **LEAN)
    return folder, shown.getvalue()


def test_a_mixed_run_says_what_it_read_and_saves_its_tags_languages_and_handling(mixed, pairs):
    folder, shown = mixed
    assert f"Corpus 1 has the tag 'de' and is read from {folder}/train.en to {folder}/train.de" in shown
    assert f"({folder}/kana.tsv; en to ja). It starts:" in shown
    assert f"{pairs[0][0]!r} -> {pairs[0][1]!r}" in shown
    assert "2 of the 10 validation sources" in shown
    translator = kt.Translator.load(folder / "run")
    assert (translator.tags, translator.languages) == (("de", "ja"), ("en", None))
    assert (translator.options.split_sentences, translator.options.protect) == (True, False)


def test_each_corpus_is_validated_with_its_own_tag_and_tokenizer(mixed):
    folder, shown = mixed
    translator = kt.Translator.load(folder / "run")
    *_, last = csv.DictReader((folder / "run/log.csv").read_text().splitlines())
    sets = {"de": ("valid.en", "valid.de"), "ja": [f"{HELD_OUT}/ja.{side}.txt" for side in ("source", "target")]}
    found = {}
    for tag, paths in sets.items():
        sources, references = ((folder / path).read_text().splitlines() for path in paths)
        tokens = sum(translator.target_tokenizer.count_pieces(text) + 1 for text in references)
        found[tag] = np.exp(-sum(translator.score(sources, references, tag=tag)) / tokens)
    assert float(last["val_perplexity"]) == pytest.approx(np.mean(list(found.values())), rel=1e-4)
    assert float(last["val_chrf"]) == pytest.approx((float(last["val_chrf_de"]) + float(last["val_chrf_ja"])) / 2)
    assert shown.count("sacreBLEU's tokenizer char") == 1


def test_a_mixed_run_resumes_exactly_without_reading_and_notices_a_changed_file(mixed, tmp_path, monkeypatch):
    folder, _ = mixed
    cut, text = (shutil.copytree(folder / name, tmp_path / name) for name in ("cut", "cut-training-text"))
    with monkeypatch.context() as patch:
        patch.setattr(texts, "Spool", lambda *_: pytest.fail("the corpus was read again"))
        resumed = kt.train(config=cut / "settings.toml", out=cut)
    whole = kt.Translator.load(folder / "run")
    assert all(map(np.array_equal, resumed.model.get_weights(), whole.model.get_weights()))
    assert resumed.options == whole.options
    with pytest.raises(kt.InputError, match="pairs that an epoch takes of each corpus changed"):
        kt.train(config=cut / "settings.toml", out=cut, weight=3)
    tokenized = shutil.copy(folder / "cut-training-text/tokenized.pairs", text / "tokenized.pairs")
    original, before = (folder / "train.de").read_bytes(), tokenized.read_bytes()
    try:
        (folder / "train.de").write_bytes(original.replace(b"zwei", b"drei"))
        with pytest.raises(kt.InputError, match="corpus changed"):
            kt.train(config=cut / "settings.toml", out=cut)
    finally:
        (folder / "train.de").write_bytes(original)
    assert tokenized.read_bytes() == before


def test_a_runs_folder_never_holds_its_text(mixed, pairs):
    folder, _ = mixed
    texts = [text.encode() for pair in pairs[:400] for text in pair if len(text) > 25]
    for path in (path for run in ("run", "cut") for path in (folder / run).rglob("*") if path.is_file()):
        assert re.match(r"(translator|settings|log|\.lock|events|tokenizer-|weights-|step-)", path.name)
        assert not any(text in path.read_bytes() for text in texts)
    assert [path.name for path in (folder / "run-training-text").iterdir()] == ["held-out"]


@pytest.mark.parametrize(("hold_out", "left"), [(5, set()), (None, {"held-out"})])
def test_an_earlier_releases_text_leaves_the_run_and_a_users_own_stays(mixed, tmp_path, hold_out, left):
    run, text = shutil.copytree(mixed[0] / "cut", tmp_path / "run"), tmp_path / "run-training-text"
    for name in ("checkpoints/tokenized.pairs", "held-out/source.txt", "translated/digests.json"):
        (run / name).parent.mkdir(exist_ok=True)
        (run / name).touch()
    with RunFolder(Settings(out=str(run), hold_out=hold_out), writes=True).claimed():
        assert {path.name for path in run.rglob("*")} & {"held-out", "translated", "tokenized.pairs"} == left
        assert {path.name for path in text.iterdir()} == {"held-out", "translated"} - left


def test_a_run_goes_on_where_nothing_can_be_written_beside_it(tmp_path, pairs, caplog):
    text = TextFolder(tmp_path / "missing/run")
    text.keep_tokenized(None, "key", None)
    text.write_held_out([texts.ValidationSet("1", "", kt.Corpus.from_pairs(pairs[:2]), True)])
    text.remove_tokenized()
    assert ("held-out pairs are not saved" in caplog.text, list(tmp_path.iterdir())) == (True, [])


def test_a_flag_a_toml_table_and_a_dict_name_the_same_corpus(tmp_path):
    keys = {"source": ["a, b.en", "c.en"], "target": ["a b.fr", "c.fr"], "tag": "fr", "weight": 2.0, "header": False}
    flag = "source=a, b.en,target=a b.fr source=c.en, target=c.fr,tag=fr,weight=2,header=false"
    recipe = Recipe.read(None, {"mix": [keys], "encoding": "utf-16", "source_column": "en", "tag": "de"})
    (tmp_path / "saved.toml").write_bytes(recipe.to_toml())
    assert tomllib.loads(recipe.to_toml().decode())["mix"] == [keys]
    assert Recipe.read(tmp_path / "saved.toml", {}) == recipe
    assert Recipe.read(None, {"mix": (flag,)}).settings.mix == recipe.settings.mix
    part, table = map(recipe.settings.beside, [recipe.settings.mix[0], {"table": "a.tsv"}])
    assert (part.encoding, part.source_column, table.source_column, table.tag) == ("utf-16", None, "en", None)


def test_no_corpus_trains_on_a_held_out_source(pairs):
    repeated = kt.Corpus.from_pairs([*pairs[:200], *pairs[:200], *((source, "anders") for source, _ in pairs[:200])])
    other = {"corpus": kt.Corpus.from_pairs(in_kana(pairs[:300])), "valid_corpus": kt.Corpus.from_pairs(pairs[-5:])}
    reading = TrainingPairs(opened(repeated, hold_out=20, mix=[other]), seed=1)
    findings = reading.findings()
    held = {source for source, _ in findings.held_out[0]}
    assert (len(held), findings.held_out[1], findings.removed, findings.seen) == (20, [], 80, [0, 0])
    assert [len([1 for source, _ in corpus if source not in held]) for corpus in reading.corpora()] == [540, 280]
    assert [corpus.size for corpus in reading.corpora()] == [540, 280]


def test_a_corpus_is_read_once(pairs, tmp_path):
    passes = []
    reading = TrainingPairs(opened(kt.Corpus(lambda: passes.append(1) or pairs, "counted"), hold_out=5), seed=1)
    reading.texts[0].fingerprint(), reading.findings(), reading.sample(9), list(reading.for_vocabulary())
    assert (len(list(reading.corpora()[0])), passes) == (len(pairs) - 5, [1])


def test_the_vocabulary_is_learnt_from_the_weights_shares(pairs):
    mix = [
        {"corpus": kt.Corpus.from_pairs(part), "tag": tag, "weight": 1}
        for tag, part in [("a", pairs[:50]), ("b", pairs[50:])]
    ]
    sample = TrainingPairs(opened(mix=mix), seed=1).for_vocabulary()
    assert [sum(source.startswith(f"[{tag}] ") for source, _ in sample) for tag in "ab"] == [750, 750]


@pytest.mark.parametrize(
    ("tag", "before", "languages", "tags"),
    [
        (None, None, ("en", "de"), ()),
        (None, parent(("en", "fr")), ("en", "de"), ()),
        ("de", parent(("en", "fr")), ("en", None), ("", "de")),
        ("de", parent(("en", None), ("fr", "de")), ("en", None), ("fr", "de")),
    ],
)
def test_fine_tuning_keeps_its_parents_tags(pairs, tmp_path, tag, before, languages, tags):
    source, target = write_pairs(tmp_path, pairs[:3])
    inputs = Inputs(opened(source=source, target=target, tag=tag), before)
    assert (inputs.languages, inputs.tags) == (languages, tags)
    assert Inputs(opened(kt.Corpus.from_pairs(pairs[:3])), parent(("en", "fr"))).languages == ("en", "fr")


@pytest.mark.parametrize(
    ("before", "warning"),
    [
        (parent(("deu", "en-US")), "Swap --source and --target"),
        (parent(("en", "de"), ("law", "news")), "has none"),
        (parent(("en", "fr")), ""),
        (parent((None, None)), ""),
    ],
)
def test_a_corpus_that_does_not_fit_its_parent_is_warned_of(pairs, tmp_path, caplog, before, warning):
    source, target = write_pairs(tmp_path, pairs[:3])
    given = opened(source=source, target=target)
    describe_texts(given, TrainingPairs(given, 1).findings(), before)
    assert [warning in each.message for each in caplog.records if each.levelname == "WARNING"] == [True] * bool(warning)


def test_validation_text_that_goes_the_other_way_is_warned_of(pairs, tmp_path, caplog):
    (source, target), (english, german) = write_pairs(tmp_path, pairs[:3]), write_pairs(tmp_path, pairs[3:6], "valid")
    given = opened(source=source, target=target, valid_source=german, valid_target=english)
    describe_texts(given, TrainingPairs(given, 1).findings(), None)
    assert "(de to en), but its corpus goes from en to de" in caplog.text


@pytest.mark.parametrize("best_by", ["bleu", "chrf", "exact_match", "loss"])
def test_the_chosen_score_ranks_the_weights(best_by):
    usual, settings = {"val_bleu": 5, "val_chrf": 5, "val_exact_match": 5, "val_loss": 5}, Settings(best_by=best_by)
    better = {"val_bleu": 4, "val_chrf": 4, "val_exact_match": 4, "val_loss": 6}
    better[f"val_{best_by}"] = 4 if best_by == "loss" else 6
    assert rank(better, settings) > rank(usual, settings)


def test_validation_text_with_no_break_spaces_has_the_digest_that_released_checkpoints_hold():
    corpus = kt.Corpus.from_pairs([("Two?", "Deux\u00a0 \u202f?")])
    assert texts.digest_of(corpus) == hashlib.sha256(b"Two?\tDeux ?").hexdigest()


def test_a_run_of_an_earlier_release_keeps_its_score_and_gets_no_text_handling(tmp_path):
    (tmp_path / "checkpoints").mkdir()
    (tmp_path / "checkpoints/step-00000001.npz").touch()
    (tmp_path / "settings.toml").write_text("steps = 2\n")
    recipe = Recipe.read(None, {"out": tmp_path})
    continued = RunFolder(recipe.settings, writes=True).continued(recipe)
    assert (continued.settings.best_by, continued.settings.valid_tokenize, continued.decoding) == ("bleu", "13a", {})
