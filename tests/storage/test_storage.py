import errno
import fcntl
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from helpers import array, batch, randomize, small_model

import keras_transformer as kt
from keras_transformer.storage import translator_folder
from keras_transformer.training.checkpoints import Checkpoints

FIXTURES = Path(__file__).parents[1] / "fixtures"
FORMAT_1 = FIXTURES / "format-1/run"


def edited(folder, copy, change):
    path = shutil.copytree(folder, copy) / "translator.json"
    manifest = json.loads(path.read_text())
    change(manifest)
    path.write_text(json.dumps(manifest))
    return copy


def test_saves_and_loads_at_once_always_find_one_whole_translator(tokenizer, tmp_path):
    translators = [kt.Translator(small_model(tokenizer.vocab_size), tokenizer) for _ in range(2)]
    tables = [each.model.source_embedding.table.numpy() for each in translators]
    with ThreadPoolExecutor(2) as pool:
        translators[0].save(tmp_path)
        for _ in range(8):
            saves = [pool.submit(each.save, tmp_path) for each in translators]
            loaded = kt.Translator.load(tmp_path).model.source_embedding.table.numpy()
            assert [save.result() for save in saves] == [None, None]
            assert any(np.array_equal(loaded, table) for table in tables)
    assert len(list(tmp_path.iterdir())) == 3


@pytest.mark.parametrize(
    ("old", "field", "value"),
    [
        *((False, *edit) for edit in [("num_heads", 4), ("activation", "gelu"), ("positions", "rotary")]),
        *((old, *edit) for old in (False, True) for edit in [("d_ff", 5 * 10**9), ("decoder_layers", 10**9)]),
        (True, "d_model", 2**30),
        (True, "target_vocab_size", 2**30),
    ],
)
def test_an_edited_model_is_refused_by_name_before_it_is_built(saved, tmp_path, monkeypatch, old, field, value):
    folder = edited(FORMAT_1 if old else saved, tmp_path / "copy", lambda it: it["model"].update({field: value}))
    monkeypatch.setattr(translator_folder, "find_subclass", lambda *_: pytest.fail("the model was built"))
    with pytest.raises(kt.InputError, match=f"{field} is {value!r}, but was saved as"):
        kt.Translator.load(folder)


def test_dropout_and_the_decoding_options_may_be_edited(saved, tmp_path):
    def change(manifest):
        manifest["model"]["dropout"], manifest["decoding"]["beam_size"] = 0.3, 2

    loaded = kt.Translator.load(edited(saved, tmp_path / "copy", change))
    assert (loaded.model.config.dropout, loaded.options.beam_size) == (0.3, 2)


@pytest.mark.parametrize("version", [float("nan"), "1", None, 1.5])
def test_a_version_that_is_no_whole_number_is_damage(saved, tmp_path, version):
    with pytest.raises(kt.InputError, match=r"translator\.json is damaged"):
        kt.Translator.load(edited(saved, tmp_path / "copy", lambda it: it.update(format_version=version)))


def test_a_save_clears_what_a_killed_one_left(translator, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "unlink", lambda *_, **__: None)
        patch.setattr(np.lib.format, "write_array", Mock(side_effect=KeyboardInterrupt))
        translator.save(tmp_path)
    assert list(tmp_path.glob(".*"))
    translator.save(tmp_path)
    assert not list(tmp_path.glob(".*"))


def test_a_file_system_without_locks_is_used_with_a_warning(translator, tmp_path, monkeypatch, caplog):
    def no_locks(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", no_locks)
    translator.save(tmp_path)
    assert kt.Translator.load(tmp_path).model.config == translator.model.config
    with Checkpoints(tmp_path / "run").locked():
        assert "let nothing else save" in caplog.text
        assert "let nothing else train" in caplog.text


def test_another_programs_file_of_our_name_is_not_replaced(translator, tmp_path):
    (tmp_path / "translator.json").write_text('{"api_key": "x"}')
    with pytest.raises(kt.InputError, match="belongs to something else"):
        translator.save(tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ['{"api_key": "x"}']


def test_adapters_are_merged_and_a_quantized_model_is_refused(tokenizer, tmp_path):
    model, ids = small_model(tokenizer.vocab_size), batch([4, 2])[0]
    model.encoder.layers[0].feed_forward.expand.enable_lora(2, lora_alpha=6)
    kt.Translator(randomize(model), tokenizer).save(tmp_path)
    loaded = kt.Translator.load(tmp_path)
    np.testing.assert_allclose(array(loaded.model(ids)), array(model(ids)), atol=1e-5)
    loaded.model.quantize("int8")
    with pytest.raises(kt.InputError, match="is quantized"):
        loaded.save(tmp_path)


def test_a_new_translator_of_a_loaded_model_keeps_its_licence_languages_and_handling(tmp_path):
    loaded = kt.Translator.load(FIXTURES / "format-2/imported")
    kt.Translator(loaded.model, loaded.tokenizer, glossary={"six": "sechs"}, tidy_characters=False).save(tmp_path)
    again = kt.Translator.load(tmp_path)
    assert (again.origin.name, again.languages) == ("random-marian", ("en", "deu"))
    assert again.options == loaded.options.with_changes(glossary={"six": "sechs"}, tidy_characters=False)
    assert again.target_tokenizer.identity == loaded.target_tokenizer.identity != loaded.tokenizer.identity


def test_a_stored_bart_gives_the_ids_and_the_probabilities_that_transformers_gave():
    expected = json.loads((FIXTURES / "bart/expected.json").read_text())
    loaded = kt.Translator.load(FIXTURES / "bart/translator")
    inputs, labels = kt.make_batch([expected["source"]], [expected["target"]], loaded.tokenizer)
    assert (loaded.tokenizer.original_ids(inputs[0].numpy()[0]), loaded.origin.family) == (expected["ids"], "bart")
    logits = array(loaded.model(inputs))[0]
    log_probs = (logits - np.logaddexp.reduce(logits, axis=1, keepdims=True))[range(len(logits)), labels.numpy()[0]]
    np.testing.assert_allclose(log_probs[1:], expected["log_probs"], atol=1e-4)
