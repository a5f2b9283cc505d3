import datetime
import json
import random

import numpy as np
import pytest

import keras_transformer as kt
from keras_transformer.decoding.options import NO_HANDLING
from keras_transformer.experiment.task import is_translation, not_contradicted
from keras_transformer.experiment.task_options import output_limit
from keras_transformer.training.checkpoints import Checkpoints

SENTENCES = [
    ("The dog sleeps in the garden.", "Der Hund schläft im Garten.", "狗在花园里睡觉。"),
    ("We will go to the market tomorrow.", "Wir gehen morgen auf den Markt.", "我们明天去市场。"),
    ("She has not read the book yet.", "Sie hat das Buch noch nicht gelesen.", "她还没有读这本书。"),
    ("It rained for the whole night.", "Es hat die ganze Nacht geregnet.", "雨下了一整夜。"),
    ("The children are playing outside.", "Die Kinder spielen draußen.", "孩子们在外面玩。"),
]
chance = random.Random(0)
ENGLISH, GERMAN, CHINESE = zip(
    *(map(" ".join, zip(*chance.sample(SENTENCES, chance.randint(1, 4)), strict=True)) for _ in range(120)), strict=True
)
DAYS = [datetime.date(2000, 1, 1) + datetime.timedelta(37 * n) for n in range(120)]
NAMES = ["Johann Wolfgang Goethe", "Miguel de Cervantes", "Dante Alighieri", "Selma Lagerlöf"]
OTHER_TASKS = {
    "dates": ([f"{day:%A, %d %B %Y}" for day in DAYS], list(map(str, DAYS))),
    "grammar": ([text.replace("the ", "").lower() for text in ENGLISH], ENGLISH),
    "correcting Chinese": ([text.replace("在", "").replace("。", "") for text in CHINESE], CHINESE),
    "replies": (ENGLISH, ENGLISH[::-1]),
    "summaries in another language": ([text * 5 for text in ENGLISH], GERMAN),
    "answers": ([f"Who wrote book number {n}?" for n in range(120)], NAMES * 30),
    "records": (ENGLISH, [json.dumps({"words": len(text.split())}) for text in ENGLISH]),
    "copies": (ENGLISH, ENGLISH),
}


def test_two_languages_show_translation_whether_or_not_the_corpus_names_them(pairs):
    assert is_translation(pairs) is True
    for sides in ((ENGLISH, GERMAN), (CHINESE, ENGLISH), (ENGLISH + GERMAN, GERMAN + ENGLISH)):
        assert is_translation(list(zip(*sides, strict=True))) is True


@pytest.mark.parametrize("task", OTHER_TASKS)
def test_another_task_is_no_translation(task):
    assert is_translation(list(zip(*OTHER_TASKS[task], strict=True))) is False


def test_single_words_need_their_languages_stated():
    terms = [("dog", "Hund"), ("garden", "Garten")]
    assert [is_translation(terms, stated) for stated in ((None, None), ("en", "de"), ("en", "en-GB"))] == [
        None,
        True,
        False,
    ]


def test_only_a_language_that_can_be_told_is_contradicted():
    pairs = list(zip(ENGLISH, GERMAN, strict=True))
    assert not_contradicted(("eng_Latn", "fr"), pairs) == ("eng_Latn", None)
    assert not_contradicted(("en", "gsw"), pairs) == ("en", "gsw")


@pytest.mark.parametrize(
    ("slope", "base", "translates"), [(0, 8, False), (0.1, 20, False), (0, 300, False), (2, 0, True)]
)
def test_the_output_limit_fits_unseen_longer_pairs_without_much_waste(slope, base, translates):
    generator = np.random.default_rng(0)
    sources = np.concatenate([generator.integers(5, 200, 2000), generator.integers(200, 400, 100)])
    targets = (slope * sources + base) * generator.uniform(0.7, 1.3, 2100)
    chosen = output_limit(sources[:2000], targets[:2000], translates)
    limits = chosen["length_ratio"] * sources + chosen["extra_length"]
    assert (targets < limits).all() and limits.max() < 2 * targets.max() + 20


def test_translation_keeps_the_papers_limit_where_that_is_enough():
    lengths = np.arange(1, 100)
    assert output_limit(lengths, 1.2 * lengths, True) == {"max_length": None, "length_ratio": 1, "extra_length": 50}


def test_fine_tuning_decides_again_and_a_resumed_run_keeps_to_that(translator, tmp_path, capsys, monkeypatch):
    rules = {"max_length": 40, "min_length": 30, "no_repeat_ngram": 1, "glossary": {"six": "sechs"}, "beam_size": 2}
    parent = kt.Translator(translator.model, translator.tokenizer, text_handling=True, **rules)
    parent.languages = "en", "de"
    parent.save(tmp_path / "parent")
    settings = {"init_from": tmp_path / "parent", "corpus": list(zip(*OTHER_TASKS["dates"], strict=True)), "steps": 2}
    settings |= {"max_length": 20, "truncate": True, "freeze": ["encoder", "decoder"], "out": tmp_path / "run"}
    settings |= {"optimizer": "adam"}
    save = Checkpoints.save
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Checkpoints, "save", lambda *arguments: save(*arguments) or 1 / 0)
        kt.train(**settings)
    assert "set up for en to de, and this corpus is not" in capsys.readouterr().err
    begun, tuned = kt.Translator.load(tmp_path / "run"), kt.train(**settings)

    assert (tuned.options, tuned.languages) == (begun.options, (None, None))
    expected = {"max_length": None, "min_length": 1, "no_repeat_ngram": None, "truncate": True, "max_source_pieces": 20}
    assert vars(tuned.options).items() >= {**NO_HANDLING, **expected, "beam_size": 2}.items()
    assert tuned.options.extra_length < 50
