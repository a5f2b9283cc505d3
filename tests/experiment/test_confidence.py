import pytest

import keras_transformer as kt


@pytest.mark.usefixtures("traced")
@pytest.mark.parametrize("held_out", [100, 0], ids=["validation", "training_text"])
def test_a_trained_model_is_unsure_of_other_text_and_seldom_of_its_own(translator, pairs, tmp_path, held_out):
    kt.Translator(translator.model, translator.tokenizer, beam_size=1).save(tmp_path / "parent")
    texts = {"corpus": kt.Corpus.from_pairs(pairs[100:])}
    texts |= {"valid_corpus": kt.Corpus.from_pairs(pairs[:held_out])} if held_out else {}
    settings = {"init_from": tmp_path / "parent", "steps": 1 if held_out else 8, "learning_rate": 1e-6}
    settings |= {"batch_tokens": 256, "optimizer": "adam", "decoding": {"text_handling": False, "check": True}}
    trained = kt.train(**texts, out=tmp_path / "run", **settings)
    assert -1 < kt.Translator.load(tmp_path / "run").options.unsure_below == trained.options.unsure_below

    known = [source for source, _ in pairs[:100]]
    sets = known, [target for _, target in pairs[:100]]  # German, which it has never read
    own, foreign = (sum("unsure" in best.flags for best, *_ in trained.candidates(each)) for each in sets)
    assert own <= 10 and foreign >= 50, (own, foreign)
