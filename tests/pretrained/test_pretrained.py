"""Imported models against transformers. `make test-oracle` runs these."""

import copy
import json
import os
import shutil
import subprocess
import sys
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import sentencepiece
import tensorflow as tf
from cpp_loader import Server
from helpers import COMMAND, without, write_pairs

import keras_transformer as kt
from keras_transformer import plots
from keras_transformer.decoding.options import NO_HANDLING
from keras_transformer.pretrained.hub import Repository

pytestmark = pytest.mark.oracle

ENGLISH_TO_GERMAN = {"source_language": "en", "target_language": "de"}
TEXTS = [
    *kt.number_words(6, seed=5),
    ("A dog, 10² {x} ß!", "Weiß ein Hund € läuft?"),
    ("six" + " six" * 29, "sechs" + " sechs" * 24),
]
BUILDERS = {
    "t5": ("t5", {}),
    "flan_t5": ("t5", {"variant": "flan"}),
    "mt5": ("t5", {"variant": "mt5"}),
    "marian": ("marian", {}),
    "marian_tags": ("marian", {"tags": [">>nld<<", ">>deu<<", ">>fra<<"]}),
    "marian_two_vocabularies": ("marian", {"separate": True}),
    "m2m100": ("m2m100", {}),
    "nllb": ("m2m100", {"nllb": True}),
    "bart": ("bart", {}),
    "mbart25": ("mbart", {}),
    "mbart50": ("mbart", {"fifty": True}),
}
every_family = pytest.mark.parametrize("name", BUILDERS)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    import published

    made = {}

    def get(name):
        if name not in made:
            folder, (builder, options) = tmp_path_factory.mktemp(name), BUILDERS[name]
            model, tokenizer, use = getattr(published, builder)(folder, **options)
            ours = kt.Translator.from_pretrained(folder, **ENGLISH_TO_GERMAN)
            made[name] = SimpleNamespace(
                folder=folder, model=model, tokenizer=tokenizer, ours=ours, **{"prefix": "", "forced": 0, **use}
            )
        return made[name]

    return get


@pytest.fixture
def copy_of(original, tmp_path):
    return lambda name: shutil.copytree(original(name).folder, tmp_path / name)


def their_score(each, source, target):
    import torch

    batch = each.tokenizer(each.prefix + source, text_target=target, return_tensors="pt")
    if type(each.tokenizer).__name__ == "MBartTokenizer":  # its labels end with the language, which is given first
        batch["decoder_input_ids"], batch["labels"] = batch["labels"].roll(1)[:, :-1], batch["labels"][:, :-1]
    with torch.no_grad():
        log_probs = each.model(**batch).logits.log_softmax(-1)[0]
    return float(log_probs[range(len(log_probs)), batch["labels"][0]][each.forced :].sum())


def their_greedy(each, source, length):
    """Never the padding token, as OPUS-MT's own settings say. In T5 it is the start token too."""
    batch, labels = (
        each.tokenizer(each.prefix + source, return_tensors="pt"),
        each.tokenizer(text_target="")["input_ids"],
    )
    options = {"forced_bos_token_id": labels[0]} if each.forced else {}
    never = [each.tokenizer.pad_token_id if each.forced else each.model.config.decoder_start_token_id]
    never += [each.tokenizer.pad_token_id] if each.model.config.model_type == "mbart" else []
    options.update(suppress_tokens=never, forced_eos_token_id=None, max_new_tokens=length + each.forced)
    return each.model.generate(**batch, num_beams=1, do_sample=False, **options)[0, 1 + each.forced :].tolist()


def assert_equals_transformers(each, ours, pairs, length=12):
    sources, targets = zip(*pairs, strict=True)
    for source, ids in zip(sources, kt.make_batch(sources, targets, ours.tokenizer)[0][0].numpy(), strict=True):
        expected = each.tokenizer(each.prefix + source)["input_ids"]
        assert ours.tokenizer.original_ids(ids[ids != 0]) == expected
    assert ours.score(sources, targets) == pytest.approx([their_score(each, *pair) for pair in pairs], abs=1e-3)
    pieces = ours.target_tokenizer.pieces(range(ours.target_tokenizer.vocab_size))
    for source, (found,) in zip(
        sources, ours.candidates(sources, beam_size=1, min_length=0, max_length=length, **NO_HANDLING), strict=True
    ):
        assert ours.target_tokenizer.original_ids(map(pieces.index, found.pieces)) == their_greedy(each, source, length)


@every_family
def test_ids_scores_and_greedy_output_equal_those_of_transformers(original, name, tmp_path):
    original(name).ours.save(tmp_path)
    assert_equals_transformers(original(name), kt.Translator.load(tmp_path), TEXTS)


@pytest.mark.parametrize("name", ["t5", "marian_tags", "m2m100", "nllb", "bart", "mbart25", "mbart50"])
def test_a_tokenizer_as_transformers_saves_it_today_gives_the_same_ids(original, name, tmp_path):
    each = original(name)
    saved_as_today(each, tmp_path)
    batches = [
        kt.make_batch(*zip(*TEXTS, strict=True), ours.tokenizer, target_tokenizer=ours.target_tokenizer)[0]
        for ours in (each.ours, kt.Translator.from_pretrained(tmp_path, **ENGLISH_TO_GERMAN))
    ]
    for side in (0, 1):
        np.testing.assert_array_equal(batches[0][side], batches[1][side])


@every_family
def test_ctranslate2_gives_our_scores_from_plain_pieces(original, name, tmp_path):
    import ctranslate2

    ours = original(name).ours
    folder = ours.export(tmp_path / "out", format="ctranslate2")
    prefixes, sides = json.loads((folder / "prefixes.json").read_text()), []
    for side, texts in zip(("source", "target"), zip(*TEXTS, strict=True), strict=True):
        path = folder / f"{side}_tokenizer.model"
        if name == "bart":
            pieces = map(original(name).tokenizer.tokenize, texts)
        else:
            segmenter = sentencepiece.SentencePieceProcessor(str(path if path.exists() else folder / "tokenizer.model"))
            pieces = segmenter.encode(list(texts), out_type=str)
        sides.append([prefixes[f"{side}_prefix"] + each + prefixes.get(f"{side}_suffix", []) for each in pieces])
    results = ctranslate2.Translator(str(folder)).score_batch(*sides)
    scores = [sum(each.log_probs[len(prefixes["target_prefix"]) :]) for each in results]
    assert scores == pytest.approx(ours.score(*zip(*TEXTS, strict=True)), abs=0.01)


@pytest.mark.parametrize("name", ["marian_tags", "nllb"])
def test_the_served_graph_applies_the_prefixes_and_names_what_it_cannot_spell(original, name, tmp_path, caplog):
    ours, texts = original(name).ours, ["two hundred", "six } €", ""]
    server = Server(ours.export(tmp_path, max_length=6, protect=False))
    answer = server.predict(text=[text.encode() for text in texts])
    assert answer["translation"] == ours.translate(texts, max_length=6, protect=False)
    assert (answer["unspelt"], answer["status"]) == (["", "}€", ""], ["ok"] * 3)
    assert "cannot spell '}', '€', in line 2" in caplog.text
    scored = server.predict("score", source=[b"six"], target=["sechs €".encode()])
    assert scored["score"] == pytest.approx([their_score(original(name), "six", "sechs €")], abs=1e-3)
    assert scored["unspelt"] == ["€"]


@pytest.mark.parametrize("name", ["t5", "marian_tags", "nllb"])
def test_training_batches_hold_the_prefixes_and_give_the_originals_loss(original, name, caplog):
    each, corpus = original(name), kt.Corpus.from_pairs(TEXTS)
    ours = each.ours
    dataset = kt.make_dataset(corpus, ours.tokenizer, target_tokenizer=ours.target_tokenizer, batch_tokens=200)
    assert "1 pairs hold characters that the vocabulary cannot spell" in caplog.text
    assert all(max(x[0].size, y.size) <= 200 for x, y in dataset.as_numpy_iterator())
    ours.model.compile(loss=kt.MaskedCrossentropy())
    tokens = sum(ours.target_tokenizer.count_pieces(target) + 1 for _, target in corpus)
    expected = -sum(their_score(each, *pair) for pair in corpus) / tokens
    assert ours.model.evaluate(dataset, verbose=0) == pytest.approx(expected, rel=1e-4)


def test_attention_pictures_show_the_language_tokens(original):
    found = original("nllb").ours.attention("six", "sechs")
    assert (found.source[0], found.target[0]) == ("eng_Latn", "deu_Latn")
    assert found.cross.shape == (2, 2, len(found.target), len(found.source))
    assert len(plots.attention(found).axes) == 5


def test_the_command_imports_and_fine_tuning_keeps_the_origin_and_the_prefix(cli, copy_of, pairs, tmp_path):
    folder = copy_of("nllb")
    (folder / "README.md").write_text("---\nlicense: cc-by-nc-4.0\n---\n")
    status, output, errors = cli(
        "import", folder, tmp_path / "ours", "--source-language", "en", "--target-language", "de"
    )
    assert (status, output) == (0, f"{tmp_path / 'ours'}\n")
    assert "cc-by-nc-4.0, which forbids commercial use" in errors
    assert "not empty" in cli("import", folder, tmp_path / "ours")[2]
    source, target = write_pairs(tmp_path, pairs[:60])
    tuned = kt.train(init_from=tmp_path / "ours", source=source, target=target, steps=30, out=tmp_path / "tuned")
    before, after = kt.Translator.load(tmp_path / "ours"), kt.Translator.load(tmp_path / "tuned")
    assert after.origin == tuned.origin == kt.Origin("nllb", None, "cc-by-nc-4.0", "eng_Latn", "deu_Latn")
    assert after.tokenizer.identity == before.tokenizer.identity
    assert sum(after.score(*zip(*pairs[:9], strict=True))) > sum(before.score(*zip(*pairs[:9], strict=True))) + 9


@pytest.mark.parametrize(
    ("name", "languages", "message"),
    [
        ("t5", ("en", "ja"), "no target language 'ja'.*one of: de, fr"),
        ("t5", ("en", None), "several target languages"),
        ("marian", ("de", "en"), "no source language 'de'.*one of: en"),
        ("marian_tags", ("en", None), "one of: deu, fra, nld"),
        ("nllb", ("en", "xx"), "no target language 'xx'.*deu_Latn"),
    ],
)
def test_an_unknown_language_lists_those_that_the_model_has(original, name, languages, message):
    with pytest.raises(kt.InputError, match=message):
        kt.Translator.from_pretrained(original(name).folder, source_language=languages[0], target_language=languages[1])


def change_weights(change, folder):
    from safetensors.numpy import load_file, save_file

    tensors = load_file(folder / "model.safetensors")
    change(tensors)
    save_file(tensors, folder / "model.safetensors")


def change_config(changes, folder, name="config.json"):
    (folder / name).write_text(json.dumps(json.loads((folder / name).read_text()) | changes))


def test_the_users_codes_are_the_translators_languages(original, copy_of):
    ours = kt.Translator.from_pretrained(original("nllb").folder, source_language="en-GB", target_language="ar")
    assert (ours.languages, ours.origin.target_language) == (("en-GB", "ar"), "arb_Arab")
    settings = {"source_lang": "zho", "target_lang": "deu"}
    ((folder := copy_of("marian")) / "tokenizer_config.json").write_text(json.dumps(settings))
    assert kt.Translator.from_pretrained(folder).languages == ("zh", "de")
    assert kt.Translator.from_pretrained(folder, source_language="zh-TW").languages == ("zh-TW", "de")


@pytest.mark.parametrize(("name", "table"), [("marian", "shared"), ("marian_two_vocabularies", "decoder.embed_tokens")])
def test_a_stale_output_matrix_beside_its_tied_table_is_left_out(original, copy_of, name, table):
    def add_stale(tensors):
        tensors["lm_head.weight"] = np.ones_like(tensors[f"model.{table}.weight"])

    change_weights(add_stale, folder := copy_of(name))
    ours = kt.Translator.from_pretrained(folder)
    assert all(map(np.array_equal, ours.model.get_weights(), original(name).ours.model.get_weights()))


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("tokenization_small100.py", "raise SystemExit"),
        ("tokenizer_config.json", '{"tokenizer_class": "SMALL100Tokenizer"}'),
    ],
)
def test_small100_gets_the_target_language_before_the_source(original, copy_of, file, content):
    ((folder := copy_of("m2m100")) / file).write_text(content)
    ours, theirs = kt.Translator.from_pretrained(folder, target_language="de"), original("m2m100").tokenizer
    assert ours.tokenizer.original_ids(ours.tokenizer.source_prefix) == [theirs.get_lang_id("de")]
    assert (ours.target_tokenizer.target_prefix, ours.languages) == ([], (None, "de"))


def test_a_null_list_of_special_tokens_does_not_hide_the_languages(copy_of):
    ((folder := copy_of("nllb")) / "tokenizer.json").unlink()
    (folder / "tokenizer_config.json").write_text('{"additional_special_tokens": null}')
    ours = kt.Translator.from_pretrained(folder, **ENGLISH_TO_GERMAN).tokenizer
    # As published, the languages follow the pieces, which are shifted by one for the padding token.
    first = sentencepiece.SentencePieceProcessor(str(folder / "sentencepiece.bpe.model")).vocab_size() + 1
    codes = json.loads((folder / "special_tokens_map.json").read_text())["additional_special_tokens"]
    expected = [first + codes.index(code) for code in ("eng_Latn", "deu_Latn")]
    assert ours.original_ids([*ours.source_prefix, *ours.target_prefix]) == expected


def test_the_need_for_torch_is_told_before_the_weights_are_downloaded(copy_of, monkeypatch):
    ((folder := copy_of("marian")) / "model.safetensors").unlink()
    asked = []

    def download(_, name, revision):
        asked.append(name)
        return folder / name

    files = [SimpleNamespace(rfilename=name) for name in [*os.listdir(folder), "pytorch_model.bin"]]
    monkeypatch.setattr("huggingface_hub.model_info", lambda *_, revision: SimpleNamespace(siblings=files))
    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(kt.InputError, match="pip install torch"):
        kt.Translator.from_pretrained("someone/opus-mt-en-de")
    assert asked and "pytorch_model.bin" not in asked


@pytest.mark.parametrize("sharded", [False, True])
def test_weights_in_another_precision_are_not_downloaded(original, tmp_path, monkeypatch, sharded):
    folder, asked = original("t5" if sharded else "marian").folder, []

    def download(_, name, revision):
        asked.append(name)
        return shutil.copy(folder / name, tmp_path)

    names = [*os.listdir(folder), "model.fp32-00001-of-00002.safetensors", "pytorch_model.bin"]
    files = [SimpleNamespace(rfilename=name) for name in names]
    monkeypatch.setattr("huggingface_hub.model_info", lambda *_, revision: SimpleNamespace(siblings=files))
    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    assert Repository("someone/model", None).tensors()
    weights = {name for name in asked if name.endswith((".safetensors", ".bin"))}
    assert weights == {path.name for path in folder.glob("*.safetensors")}


def saved_as_today(each, folder):
    each.model.save_pretrained(folder)
    each.tokenizer.save_pretrained(folder)
    return folder


BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False}
METASPACE = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always"}


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("t5", {"pre_tokenizer": BYTE_LEVEL}, "pre-tokenizer ByteLevel"),
        ("t5", {"pre_tokenizer": {**METASPACE, "prepend_scheme": "never"}}, "does not start every word"),
        ("t5", {"normalizer": {"type": "Sequence", "normalizers": [{"type": "Lowercase"}]}}, "normalizer Lowercase"),
        ("t5", {"model": {"type": "WordPiece", "vocab": {}}}, "kind WordPiece"),
        ("t5", {"post_processor": None}, "gives 'text' in place of 'text </s>'"),
        ("nllb", {"pre_tokenizer": None}, "pre-tokenizer none"),
        ("bart", {"pre_tokenizer": METASPACE}, "pre-tokenizer Metaspace"),
        ("bart", {"pre_tokenizer": {**BYTE_LEVEL, "use_regex": False}}, "does not cut text into words"),
        ("bart", {"normalizer": {"type": "NFKC"}}, "normalizer NFKC"),
    ],
)
def test_a_tokenizer_that_takes_other_steps_is_refused(original, tmp_path, name, changes, message):
    change_config(changes, saved_as_today(original(name), tmp_path), "tokenizer.json")
    with pytest.raises(kt.InputError, match=message):
        kt.Translator.from_pretrained(tmp_path, **ENGLISH_TO_GERMAN)


def test_a_stale_sentencepiece_file_and_a_foreign_class_are_refused(original, tmp_path):
    shutil.copy(original("marian").folder / "source.spm", saved_as_today(original("t5"), tmp_path) / "spiece.model")
    with pytest.raises(kt.InputError, match=r"gives .* the id"):
        kt.Translator.from_pretrained(tmp_path)
    change_config({"tokenizer_class": "ByT5Tokenizer"}, tmp_path, "tokenizer_config.json")
    with pytest.raises(kt.InputError, match="is a ByT5Tokenizer"):
        kt.Translator.from_pretrained(tmp_path)


def assert_reads_as(theirs, ours, texts):
    expected = theirs(texts, add_special_tokens=False)["input_ids"]
    for ids in (ours.tokenize(texts), ours.tokenize_with_offsets(tf.constant(texts))[0]):
        assert list(map(ours.original_ids, ids.to_list())) == expected
    assert list(map(ours.count_pieces, texts)) == list(map(len, expected))


def test_sentinels_are_read_and_written_with_or_without_a_tokenizer_json(original, tmp_path):
    each, texts = original("t5"), ["six <extra_id_0> two <extra_id_3>.", "<extra_id_1><extra_id_2>one", "", "ten"]
    for folder in (each.folder, saved_as_today(each, tmp_path)):
        ours = kt.Translator.from_pretrained(folder).tokenizer
        assert_reads_as(each.tokenizer, ours, texts)
        assert ours.detokenize(ours.tokenize(texts[:1])) == b"six<extra_id_0> two<extra_id_3> ."
    _, starts, ends = ours.tokenize_with_offsets(tf.constant(texts))
    assert (starts[1, :3].numpy().tolist(), ends[1, :2].numpy().tolist()) == ([0, 12, 24], [12, 24])


@pytest.mark.parametrize("name", ["t5", "bart"])
def test_added_tokens_are_read_whole_and_go_back_to_transformers(original, tmp_path, name):
    import transformers

    theirs = transformers.AutoTokenizer.from_pretrained(original(name).folder)
    theirs.add_tokens(["{", "sixt"])
    theirs.add_tokens(["<sep>"], special_tokens=True)
    model = copy.deepcopy(original(name).model)
    model.resize_token_embeddings(len(theirs), mean_resizing=False)
    folder = saved_as_today(SimpleNamespace(model=model, tokenizer=theirs), tmp_path / "published")
    kt.Translator.from_pretrained(folder).save(tmp_path / "ours")
    ours, texts = kt.Translator.load(tmp_path / "ours"), ["six {sixty <sep> two", "{{"]
    assert_reads_as(theirs, ours.tokenizer, texts)
    exported = ours.export(tmp_path / "back", format="transformers")
    assert_reads_as(transformers.AutoTokenizer.from_pretrained(exported), ours.tokenizer, texts)


def test_a_t5_that_lists_no_tasks_must_be_given_its_instruction(cli, copy_of, tmp_path):
    change_config({"task_specific_params": None}, folder := copy_of("flan_t5"))
    command = "import", folder, tmp_path / "out", "--source-language", "en", "--target-language", "de"
    status, _, errors = cli(*command)
    assert (status, "Give its instruction, such as --prefix" in errors) == (1, True)
    assert cli(*command, "--prefix", "")[0] == 0
    assert kt.Translator.load(tmp_path / "out").languages == ("en", "de")


FC1 = "model.decoder.layers.1.fc1.weight"
FAULTS = {
    "architecture 'bert'": partial(change_config, {"model_type": "bert"}),
    "activation 'mish'": partial(change_config, {"activation_function": "mish"}),
    "fc1.weight has the shape (24, 16), where (500000000, 16)": partial(
        change_config, {"encoder_ffn_dim": 5 * 10**8, "decoder_ffn_dim": 5 * 10**8}
    ),
    f"{FC1} is missing": partial(change_weights, lambda tensors: tensors.pop(FC1)),
    f"{FC1} has the shape (3, 16)": partial(change_weights, lambda tensors: tensors.update({FC1: tensors[FC1][:3]})),
    "extra.weight is left over": partial(change_weights, lambda tensors: tensors.update({"extra.weight": np.ones(1)})),
    "model.safetensors is damaged": lambda folder: (folder / "model.safetensors").write_text("version https://git-lfs"),
    "has neither model.safetensors": lambda folder: (folder / "model.safetensors").unlink(),
    "has no source.spm": lambda folder: (folder / "source.spm").unlink(),
    "target.spm of": lambda folder: (folder / "target.spm").write_text("nonsense"),
    "config.json of": lambda folder: (folder / "config.json").write_text("{"),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_is_one_line_that_names_it_and_leaves_nothing(cli, copy_of, tmp_path, message):
    FAULTS[message](folder := copy_of("marian"))
    status, _, errors = cli("import", folder, tmp_path / "out")
    assert (status, len(errors.splitlines()), list(tmp_path.iterdir())) == (1, 1, [folder])
    assert message in errors


class Trap:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_a_pickled_checkpoint_is_read_as_weights_only(original, copy_of, tmp_path, monkeypatch):
    import torch

    folder, each = copy_of("marian"), original("marian")
    (folder / "model.safetensors").unlink()
    torch.save(each.model.state_dict(), folder / "pytorch_model.bin", _use_new_zipfile_serialization=False)
    ours = kt.Translator.from_pretrained(folder)
    assert all(map(np.array_equal, ours.model.get_weights(), each.ours.model.get_weights()))
    torch.save({"weight": Trap(tmp_path / "ran")}, folder / "pytorch_model.bin")
    with pytest.raises(kt.InputError, match="more than weights"):
        kt.Translator.from_pretrained(folder)
    assert not (tmp_path / "ran").exists()
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(kt.InputError, match="pip install torch"):
        kt.Translator.from_pretrained(folder)


def test_bfloat16_weights_import_with_neither_torch_nor_transformers(original, copy_of, tmp_path):
    import torch
    from safetensors.torch import load_file, save_file

    path = copy_of("marian") / "model.safetensors"
    save_file({name: each.to(torch.bfloat16) for name, each in load_file(path).items()}, path)
    environment = without(tmp_path / "absent", "torch", "transformers")
    subprocess.run([*COMMAND, "import", path.parent, tmp_path / "out"], env=environment, check=True)
    found, exact = (
        each.model.source_embedding.table.numpy()
        for each in (kt.Translator.load(tmp_path / "out"), original("marian").ours)
    )
    np.testing.assert_allclose(found, exact, rtol=2**-8)


def test_a_start_token_of_0_is_kept_where_padding_is_another(original, copy_of):
    spare = original("t5").model.config.vocab_size - 1
    change_config({"pad_token_id": spare, "decoder_start_token_id": 0}, folder := copy_of("t5"))
    assert kt.Translator.from_pretrained(folder, **ENGLISH_TO_GERMAN).tokenizer.original_ids([0, 2]) == [spare, 0]


def test_no_network_is_one_line(tmp_path):
    environment = {**os.environ, "HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "cache")}
    result = subprocess.run(
        [*COMMAND, "import", "google-t5/t5-small", tmp_path / "out"], env=environment, capture_output=True, text=True
    )
    assert (result.returncode, len(result.stderr.splitlines()), (tmp_path / "out").exists()) == (1, 1, False)
    assert "cannot be downloaded" in result.stderr


def test_the_published_t5_small_equals_transformers():
    import transformers

    name = "google-t5/t5-small"
    model, tokenizer = (
        kind.from_pretrained(name) for kind in (transformers.AutoModelForSeq2SeqLM, transformers.AutoTokenizer)
    )
    each = SimpleNamespace(model=model.eval(), tokenizer=tokenizer, prefix="translate English to German: ", forced=0)
    ours = kt.Translator.from_pretrained(name, **ENGLISH_TO_GERMAN)
    long = "The committee met again on Tuesday, and agreed on nothing. " * 14, "Der Ausschuss tagte am Dienstag. " * 20
    assert_equals_transformers(
        each, ours, [("The house is wonderful.", "Das Haus ist wunderbar."), ("Use {x} <b>", "Änderung"), long]
    )
    assert ours.translate(["The house is wonderful."]) == ["Das Haus ist wunderbar."]
    unprompted = kt.Translator.from_pretrained(name, prefix="")
    (filled,) = unprompted.translate(["Every morning she drinks a cup of <extra_id_0> before going to <extra_id_1>."])
    assert filled.startswith("<extra_id_0> coffee<extra_id_1> the gym")
    assert (ours.origin.licence, len(ours.origin.revision)) == ("apache-2.0", 40)


@pytest.mark.parametrize(
    ("asked", "languages"),
    [
        ({}, (None, None)),
        ({"prefix": "German: "}, (None, None)),
        ({"prefix": "German: ", "source_language": "en", "target_language": "en"}, (None, None)),
        ({"prefix": "translate English to German: "}, ("en", "de")),
        ({"target_language": "fr"}, ("en", "fr")),
    ],
)
def test_only_an_import_with_two_languages_gets_text_handling(original, asked, languages):
    ours = kt.Translator.from_pretrained(original("flan_t5").folder, **asked)
    assert (ours.languages, ours.options.handles_text, ours.options.check) == (languages, *[all(languages)] * 2)
    assert (ours.options.beam_size, ours.options.extra_length) == ((4, 50) if all(languages) else (1, 256))


@pytest.mark.parametrize(
    "generation",
    [
        {"min_length": 9, "max_length": 12, "no_repeat_ngram_size": 2},
        {"min_new_tokens": 4, "max_new_tokens": 7, "forced_eos_token_id": None},
    ],
)
def test_the_published_generation_config_gives_the_same_output(original, copy_of, generation):
    import transformers

    folder, tokenizer, texts = copy_of("bart"), original("bart").tokenizer, [source for source, _ in TEXTS[:4]]
    change_weights(lambda tensors: tensors["final_logits_bias"].__setitem__((0, [0, 1, 3]), -99), folder)
    outputs = []
    for end_bias in (0, 99):  # the outputs run to the upper limit, and then stop at the lower
        change_weights(lambda tensors, bias=end_bias: tensors["final_logits_bias"].__setitem__((0, 2), bias), folder)
        change_config(generation, folder, "generation_config.json")
        theirs, ours = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder), kt.Translator.from_pretrained(folder)
        written = theirs.generate(**tokenizer(texts, padding=True, return_tensors="pt"))
        outputs.append([[piece for piece in best.pieces if piece != "</s>"] for best, *_ in ours.candidates(texts)])
        assert outputs[-1] == [tokenizer.convert_ids_to_tokens(each, skip_special_tokens=True) for each in written]
    assert len(outputs[0][0]) > len(outputs[1][0]) > 0


def test_the_task_that_a_prefix_names_gives_the_limit(copy_of):
    task = {"prefix": "German: ", "max_length": 200, "min_length": 30}
    change_config({"task_specific_params": {"summarization": task}}, folder := copy_of("t5"))
    options = kt.Translator.from_pretrained(folder, prefix="German:").options
    assert (options.max_length, options.min_length) == (199, 0)


def test_with_real_weights_a_tag_lands_on_the_translation_of_its_word():
    translator = kt.Translator.from_pretrained("google-t5/t5-small", **ENGLISH_TO_GERMAN)
    texts = ["Do <b>not</b> share your password.", "I have bought a <b>house</b>.", "The <b>dog</b> sees the cat."]
    tagged = [output.partition("<b>")[2].partition("</b>")[0] for output in translator.translate(texts)]
    assert tagged == ["nicht", "Haus", "Hund"]
