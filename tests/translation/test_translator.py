import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import sacrebleu
import tensorflow as tf
from helpers import randomize, small_model, two_devices

import keras_transformer as kt
from keras_transformer.support import lanes
from keras_transformer.translation.pipeline import Pipeline


@pytest.fixture(scope="module")
def sources(pairs):
    return [source for source, _ in pairs[:24]]


def tracing_count(translator, options):
    return translator._pipeline(options).searches[1, False, False].graph.experimental_get_tracing_count()


@pytest.mark.usefixtures("traced")
def test_a_trained_model_translates_unseen_text_in_order(translator, pairs):
    outputs = translator.translate([source for source, _ in pairs[:100]])
    assert sum(output == target for output, (_, target) in zip(outputs, pairs, strict=False)) > 70


@pytest.mark.parametrize("beam_size", [1, 4])
@pytest.mark.usefixtures("traced")
def test_a_sentence_gets_the_same_translation_in_any_batch(translator, sources, beam_size):
    texts = [*sources, "", "six " * 40, " \t"]
    together = translator.translate(texts, beam_size=beam_size)
    assert together == [translator.translate([text], beam_size=beam_size)[0] for text in texts]
    assert together[-3] == together[-1] == ""
    assert translator.translate([], beam_size=beam_size) == []
    options = translator.options.with_changes(beam_size=beam_size, n_best=1)
    assert tracing_count(translator, options) == 1


@pytest.mark.usefixtures("traced")
def test_lanes_find_what_one_search_of_all_rows_finds(translator, sources, monkeypatch):
    in_lanes = translator.candidates(sources[:7], check=False)
    monkeypatch.setattr(lanes, "WIDEST_IN_LANES", 0)
    together = kt.Translator(translator.model, translator.tokenizer).candidates(sources[:7], check=False)
    for ours, expected in zip(in_lanes, together, strict=True):
        assert [each.text for each in ours] == [each.text for each in expected]
        assert [each.score for each in ours] == pytest.approx([each.score for each in expected], abs=1e-4)


@pytest.mark.usefixtures("traced")
def test_beam_scores_equal_rescoring(translator, sources):
    ids = {
        piece: index for index, piece in enumerate(translator.tokenizer.pieces(range(translator.tokenizer.vocab_size)))
    }
    found = translator.candidates(sources[:6], check=False)
    for source, hypotheses in zip(sources, found, strict=False):
        assert len(hypotheses) == 4
        for each in hypotheses:
            target, source_ids = (
                [ids[piece] for piece in each.pieces],
                translator.tokenizer.tokenize([source]).to_list()[0],
            )
            logits = translator.model((np.array([[*source_ids, 3]]), np.array([[2, *target[:-1]]])))
            assert each.log_probs == pytest.approx(
                tf.nn.log_softmax(logits).numpy()[0, range(len(target)), target], abs=1e-4
            )
            assert each.score == pytest.approx(sum(each.log_probs), abs=1e-4)
    best = [hypotheses[0] for hypotheses in found]
    assert translator.score(sources[:6], [each.text for each in best]) == pytest.approx(
        [each.score for each in best], abs=1e-4
    )


def test_special_tokens_are_never_written_and_a_cut_is_marked(tokenizer):
    model = small_model(tokenizer.vocab_size)
    table = model.target_embedding.table.numpy()
    table[tokenizer.unwritable_ids], table[3] = 1, -1
    model.target_embedding.table.assign(table)
    model.decoder.final_norm.offset.assign(np.full(16, 5, "float32"))  # so those tokens are the likeliest by far
    for options, extra in (({"beam_size": 2, "extra_length": 5}, 5), ({"sample": True}, 50)):
        (hypotheses,) = kt.Translator(model, tokenizer).candidates(["one"], check=False, **options)
        for each in hypotheses:
            assert not {"<pad>", "<unk>", "<s>", "<0x0A>", "<0x0D>"} & set(each.pieces)
            assert (len(each.pieces), each.finished) == (tokenizer.count_pieces("one") + extra, False)


def test_text_never_gets_an_empty_translation_unless_that_is_allowed(tokenizer):
    model = small_model(tokenizer.vocab_size)
    model.target_embedding.table.assign(model.target_embedding.table.numpy() + np.eye(tokenizer.vocab_size)[3, :, None])
    model.decoder.final_norm.offset.assign(np.full(16, 5, "float32"))  # the end token is the likeliest by far
    eager_to_end = kt.Translator(model, tokenizer, n_best=1)
    assert len(eager_to_end.candidates(["one"])[0][0].pieces) == 2
    assert eager_to_end.translate(["one"], min_length=0) == [""]


def test_a_distributed_half_precision_model_translates_and_saves(translator, tokenizer, sources, tmp_path):
    with two_devices().scope():
        model = kt.Transformer(translator.model.config, dtype="mixed_float16")
    model.set_weights(translator.model.get_weights())
    distributed = kt.Translator(model, tokenizer)
    assert distributed.translate(sources[:4]) == translator.translate(sources[:4])
    distributed.save(tmp_path)
    assert all(map(np.array_equal, kt.Translator.load(tmp_path).model.get_weights(), model.get_weights()))


def test_constraints_reach_the_search(translator):
    options = {"prefixes": ["zwei", ""], "min_length": 9, "max_length": 12, "no_repeat_ngram": 1}
    forced, free = translator.candidates(["five hundred", "six"], **options)
    assert all(each.text.startswith("zwei") for each in forced)
    assert all(10 <= len(set(each.pieces)) == len(each.pieces) <= 12 for each in forced + free)


@pytest.mark.usefixtures("traced")
def test_sampling_depends_on_the_seed_and_the_line_only(translator):
    texts, options = ["two hundred six"] * 8, {"sample": True, "temperature": 2.0, "n_best": 1, "check": False}
    drawn = translator.translate(texts, **options)
    assert len(set(drawn)) > 1
    assert [found[0].text for found in translator.candidates(texts[5:], first_line=5, **options)] == drawn[5:]


def test_mbr_reorders_the_candidates_by_agreement(translator, sources):
    found = (translator.candidates(sources, mbr=count, check=False) for count in (0, 4))
    for beams, chosen in zip(*found, strict=True):
        texts = [each.text for each in beams]
        assert chosen[0].text == texts[np.argmax(kt.decoding.expected_chrf(texts))]


def test_an_ensemble_scores_what_it_searches(translator, tokenizer, sources, pairs, tmp_path):
    both = kt.Translator.ensemble([translator, kt.Translator(small_model(tokenizer.vocab_size), tokenizer)])
    (best,) = both.candidates(sources[:1], n_best=1)[0]
    assert both.score(sources[:1], [best.text]) == pytest.approx([best.score], abs=1e-4)
    assert best.score < translator.score(sources[:1], [best.text])[0] - 1
    other = kt.Tokenizer.train(kt.Corpus.from_pairs(pairs), vocab_size=300)
    with pytest.raises(kt.InputError, match="share a tokenizer"):
        kt.Translator.ensemble([translator, kt.Translator(small_model(300), other)])
    with pytest.raises(kt.InputError, match="cannot be saved"):
        both.save(tmp_path)


@pytest.mark.parametrize(
    ("texts", "options", "error", "message"),
    [
        ("one", {}, TypeError, "not one string"),
        (["one", None], {}, TypeError, "Line 2"),
        (["one", "\ud800"], {}, kt.InputError, "Line 2 of texts is not valid"),
        (["one", "x" * 20_000_000], {}, kt.InputError, "Line 2 of texts is too long.*truncate"),
        (["one " * 1025], {}, kt.InputError, "Line 1 of texts is too long"),
        (["one"], {"beam": 2}, kt.InputError, "Did you mean 'beam_size'"),
        (["one"], {"top_k": 2}, kt.InputError, "sample=True"),
        (["one"], {"prefixes": []}, kt.InputError, "0 prefixes for 1 texts"),
    ],
    ids=range(8),
)
def test_bad_input_names_the_cause(translator, texts, options, error, message):
    with pytest.raises(error, match=message):
        translator.translate(texts, **options)


@pytest.mark.usefixtures("eager")
def test_truncation_is_there_for_the_asking(translator):
    long, short = translator.translate(["six " + "ü" * 99999, "six"], truncate=True, max_source_pieces=1, beam_size=1)
    assert long == short


def test_saving_again_replaces_the_translator_whole(translator, tokenizer, sources, tmp_path):
    kt.Translator(small_model(tokenizer.vocab_size), tokenizer).save(tmp_path)
    kt.Translator(translator.model, tokenizer, length_penalty=1.0).save(tmp_path)
    loaded = kt.Translator.load(tmp_path)
    assert len(list(tmp_path.iterdir())) == 3
    assert loaded.options.length_penalty == 1.0
    assert loaded.score(sources, sources) == translator.score(sources, sources)


@pytest.mark.parametrize("pattern", ["translator.json", "weights-*", "tokenizer-*"])
@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(path.read_bytes()[:100])])
def test_a_damaged_folder_names_the_file_in_one_line(saved, tmp_path, pattern, damage):
    path = next(Path(shutil.copytree(saved, tmp_path / "copy")).glob(pattern))
    damage(path)
    with pytest.raises(kt.InputError, match=rf"\A.*{path.name}.*\Z"):
        kt.Translator.load(tmp_path / "copy")


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    (tmp_path / "translator.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(kt.InputError, match=r"translator\.json has format version 99.*Upgrade"):
        kt.Translator.load(tmp_path)


def test_a_new_model_or_new_adapters_are_used_at_once(translator, tokenizer):
    pair, changing = (["two hundred six"], ["zweihundertsechs"]), kt.Translator(translator.model, tokenizer)
    scores = [changing.score(*pair)[0]]
    changing.model = small_model(tokenizer.vocab_size)
    scores += changing.score(*pair)
    (projection := changing.model.decoder.layers[0].feed_forward.contract).enable_lora(2)
    randomize(projection.weights[-1:])
    scores += changing.score(*pair)
    assert scores[0] > scores[1] + 5
    assert abs(scores[1] - scores[2]) > 0.01
    changing.model = small_model(99)
    with pytest.raises(kt.InputError, match="tokenizers have"):
        changing.score(*pair)


@pytest.mark.usefixtures("traced")
def test_every_seed_shares_one_trace(translator):
    options = {"sample": True, "temperature": 2.0, "n_best": 1}
    drawn = {tuple(translator.translate(["two hundred six"] * 8, seed=seed, **options)) for seed in (1, 2, 2**62, 1)}
    assert len(drawn) == 3
    assert tracing_count(translator, translator.options_with(**options)) == 1


def test_many_long_hypotheses_are_worked_through_a_few_lines_at_a_time(translator, monkeypatch):
    rows, traced = [], Pipeline.search
    monkeypatch.setattr(Pipeline, "search", lambda *args: rows.append(len(args[1])) or traced(*args))
    found = translator.candidates(
        ["six"] * 3, sample=True, n_best=256, max_length=16384, temperature=1e-40, top_p=1e-50, check=False
    )
    assert rows == [2, 1]
    assert {each.text for candidates in found for each in candidates} == set(translator.translate(["six"], beam_size=1))


def test_extreme_options_decode_or_are_refused_by_name(translator):
    assert translator.translate(["six"], batch_size=2**40, length_penalty=1e3, max_source_pieces=2**40, max_length=6)[0]
    for name, value in {"no_repeat_ngram": 2**31, "temperature": 10**400}.items():
        with pytest.raises(kt.InputError, match=f"{name} must be"):
            translator.translate(["six"], **{name: value})


def test_saved_options_give_way_to_those_of_a_call():
    assert kt.DecodingOptions(n_best=3).with_changes(beam_size=1).n_best == 1
    sampling = kt.DecodingOptions(sample=True, temperature=0.5, top_k=3, mbr=16, n_best=9)
    assert sampling.with_changes(sample=False, mbr=0) == kt.DecodingOptions(n_best=4)
    with pytest.raises(kt.InputError, match="n_best=3 is more than beam_size=1"):
        kt.DecodingOptions().with_changes(beam_size=1, n_best=3)


@pytest.mark.usefixtures("traced")
def test_evaluate_gives_sacrebleus_scores_and_shows_a_bar_in_a_notebook(translator, pairs, notebook_stderr):
    sources, references = zip(*pairs[:50], strict=True)
    with notebook_stderr() as shown:
        found = translator.evaluate(sources, references, tokenize="char")
    assert found.bleu == sacrebleu.corpus_bleu(translator.translate(sources), [references], tokenize="char").score
    assert "tok:char" in found.signature
    assert "0/50" in shown.getvalue()
    with pytest.raises(kt.InputError, match="49 references for 50"):
        translator.evaluate(sources, references[1:])


def test_learned_positions_keep_room_for_the_tag(tokenizer):
    model = small_model(tokenizer.vocab_size, positions="learned", max_positions=12)
    tagged, text = kt.Translator(model, tokenizer, tag="de", beam_size=1), " ".join(["one"] * 11)
    assert tokenizer.count_pieces(text) == 11
    with pytest.raises(kt.InputError, match="too long"):
        tagged.score([text], ["eins"])
    assert len(tagged.translate([text], truncate=True)) == 1
