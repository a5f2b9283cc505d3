import json

import pytest
import tensorflow as tf

import keras_transformer as kt
from keras_transformer.translation.signatures import signature_functions


def test_a_served_row_that_was_cut_says_so_and_equals_pythons(translator, caplog):
    limits = {"max_source_pieces": 3, "max_source_bytes": 40, "beam_size": 1, "text_handling": False}
    options = translator.options.for_export({"truncate": True, **limits}, bakes_in=True)
    texts = ["six", "six hundred six thousand six", "six" + " " * 36 + "üü", ""]
    served = signature_functions(translator._pipeline(options))["serving_default"](
        tf.constant([*map(str.encode, texts), b"six \xff"])
    )
    assert served["status"].numpy().tolist() == [b"ok", b"truncated", b"truncated", b"ok", b"invalid_utf8"]
    expected = translator.translate(texts, truncate=True, **limits)
    assert [text.decode() for text in served["translation"].numpy()] == [*expected, ""]
    assert [b"truncated" in flags for flags in served["flags"].numpy()] == [False, True, True, False, False]
    assert "truncated on lines 2, 3" in caplog.text


def test_the_commands_name_the_lines_that_were_truncated(cli, saved, tmp_path):
    (path := tmp_path / "in.txt").write_text("six\nsix hundred six thousand six\n")
    limits = "--truncate", "--max-source-pieces", 3
    _, output, errors = cli("translate", saved, "--input", path, *limits, "--json", "--no-text-handling")
    assert [json.loads(line)[0]["flags"] for line in output.splitlines()] == [[], ["truncated"]]
    assert "truncated on line 2" in errors
    assert "Line 2 of the sources is truncated" in cli("score", saved, "--source", path, "--target", path, *limits)[2]


def test_ctranslate2_takes_no_text_handling_but_refuses_to_truncate(caplog):
    options = kt.DecodingOptions().with_changes(text_handling=True)
    assert not options.for_export({"text_handling": False}, bakes_in=False).handles_text
    assert not caplog.text
    with pytest.raises(kt.InputError, match="cannot bake in truncate"):
        options.for_export({"truncate": True}, bakes_in=False)
    with pytest.raises(kt.InputError, match="true or false"):
        options.with_changes(text_handling="no")
