import json

import pytest
from fake_translation import HOSTILE, Files, hostile


@pytest.fixture
def files(tmp_path):
    return Files(tmp_path, ".json")


def test_only_strings_that_are_values_change(files):
    text = r'{"a":"one", "a" : ["two\n", 1.50, 1e400, null, {"b\"": " say \"c\": "}],  "d": "\/1"}'
    assert files(text) == r'{"a":"ONE", "a" : ["TWO\n", 1.50, 1e400, null, {"b\"": " SAY \"C\": "}],  "d": "\/1"}'


def test_a_file_that_escapes_its_accents_goes_on_doing_so(files):
    assert files(r'["caf\u00e9"]') == r'["CAF\u00c9"]'
    assert files('["cafe"]', {"cafe": "café"}) == '["café"]'


def test_the_models_output_stays_one_string(files):
    assert json.loads(files('{"a": "b"}', hostile)) == {"a": "b " + HOSTILE.strip("\x01")}


def test_each_branch_of_an_icu_message_is_translated_and_its_keywords_are_not(files):
    message = "Hi {name}, {n, plural, offset:1 =0 {it''s none} other {# by {g, select, male {him} other {them}}}}."
    expected = "HI {name}, {n, plural, offset:1 =0 {IT'S NONE} other {# BY {g, select, male {HIM} other {THEM}}}}."
    assert files(f'"{message}"') == f'"{expected}"'
    assert sorted(files.seen) == ["<x1/> by <x2/>", "Hi <x1/>, <x2/>.", "him", "it's none", "them"]


def test_the_models_output_is_quoted_within_an_icu_message(files):
    result = files('"{n, plural, other {the {thing}}}"', {"the <x1/>": "} #1 l'<x1/>"})
    assert result == "\"{n, plural, other {'}' '#'1 l''{thing}}}\""


@pytest.mark.parametrize("text", ['"{n, plural, one {a file"', r'"half \ud83d"'])
def test_a_string_that_cannot_be_translated_stays_and_is_counted(files, text, caplog):
    assert files(text) == text
    assert "left untranslated" in caplog.text
