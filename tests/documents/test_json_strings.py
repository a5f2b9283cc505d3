import json
import random

import pytest
from fake_translation import HOSTILE, Files, before_and_after, hostile, plain_and_shouted

from keras_transformer.support.errors import InputError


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
    expected = "HI {name}, {n, plural, offset:1 =0 {IT''S NONE} other {# BY {g, select, male {HIM} other {THEM}}}}."
    assert files(f'"{message}"') == f'"{expected}"'
    assert sorted(files.seen) == ["<x1/> by <x2/>", "Hi <x1/>, <x2/>.", "him", "it's none", "them"]


def test_the_models_output_is_quoted_within_an_icu_message(files):
    result = files('"{n, plural, other {the {thing}}}"', {"the <x1/>": "} #1 l'<x1/>"})
    assert result == "\"{n, plural, other {'}' '#'1 l''{thing}}}\""


@pytest.mark.parametrize("text", ['"{n, plural, one {a file"', r'"half \ud83d"'])
def test_a_string_that_cannot_be_translated_stays_and_is_counted(files, text, caplog):
    assert files(text) == text
    assert "left untranslated" in caplog.text


@pytest.mark.parametrize(
    ("source", "output", "expected"),
    [
        ("the {item}", "l'{item} d'ici", "l’{item} d'ici"),
        ("the {n, number}", "l'{n, number}", "l’{n, number}"),
        ("open {name}", "ouvrir '{name}'", "ouvrir ‘{name}’"),
        ("user {0}", "l'utilisateur {0}", "l’utilisateur {0}"),
        ("open '{name}'", "ouvrir '{name}'", "ouvrir '{name}'"),
        ("the user", "l'utilisateur", "l'utilisateur"),
    ],
)
def test_a_new_apostrophe_quotes_no_placeholder_whatever_reads_the_string(files, source, output, expected):
    assert json.loads(files(json.dumps(source), {source: output})) == expected


@pytest.mark.parametrize(
    "text",
    [
        '["HH:mm", "h:mm a", "yyyyMMdd", "yMd", "MMMM Do YYYY", "Y-m-d H:i", "EEE, d MMM \'at\' HH:mm", "%Y-%m-%d"]',
        '["«Add»", "«Days»", "«My day»", "«Yes»", "«and/or»", "«_Open»", "«Step 1»", "«home»", "«[Deleted]»"]',
        '["chevron-down", "darkBlue", "en-US", "#fff", "12px", "/about/team", "v1.2.3", "2024-01-05 10:00 UTC"]',
        '{"icon": "home", "tabIcons": ["star"], "className": "btn btn-large", "color": "«Red»", "type": "«type»"}',
        '{"readOnly": "«read-only»", "size": "«too large»", "error": {"message": "«Oh»", "description": "«No luck»"}}',
        '{"a": {"message": "«Hello»", "description": "A note"}, "b": {"message": "«Bye»"}}',
        '[{"id": "a", "defaultMessage": "«Hello»", "description": "A note"}]',
        '{"placeholders": {"name": "«Your name»"}, "message": "«Hello»", "$schema": "Some schema"}',
        '["{0} «none»|{1} «one»|[2,*] «many»", "]1,Inf[ «many»|{0} «none»"]',
    ],
)
def test_all_prose_changes_and_nothing_else(files, text):
    source, expected = plain_and_shouted(text)
    assert files(source) == expected


def test_a_bar_parts_plural_forms_unless_it_is_within_brackets(files):
    files('["a dog | {{ n | round }} dogs", "{0} no dog|[1,*] dogs"]')
    assert set(files.seen) == {"a dog", "{{ n | round }} dogs", "no dog", "dogs"}


def test_an_arb_file_keeps_its_metadata_and_names_its_new_language(tmp_path):
    files, text = Files(tmp_path, ".arb"), '{"@@locale": "en", "a": "Hello", "@a": {"description": "A note"}}'
    assert files(text, language="pt-BR") == text.replace('"en"', '"pt_BR"').replace("Hello", "HELLO")
    with pytest.raises(InputError, match="translations into pt_BR, but the target language is de"):
        files.again()


@pytest.mark.parametrize(
    ("source", "old"),
    [
        (
            '{"a": "one", "b": "two", "c": {"d": "three", "e": ["four", 5]}, "f": "six", "g": "seven"}',
            '{«\n "a": "ONE",»\n "b": "zwei",\n "gone": 1.0,\n "c": {\n  "d": "«THREE»"«,\n  "e": ["FOUR", 5]»\n }«,'
            '\n "f": "SIX",\n "g": "SEVEN"»\n}\n',
        ),
        ('{"a": ["one", "two"], "b": {"c": "three"}}', '{"a": ["eins"«, "TWO"»], "b": {«"c": "THREE"»}}'),
        ('[{"id": 1, "t": "one"}, {"id": 2, "t": "two"}]', '[«{"id": 1, "t": "ONE"},»{"id": 2, "t": "zwei"}]'),
        ('{"a": "one", "b": "one"}', '{"a": "eins"«, "b": "eins"»}'),
        ('{"a": {"b": "one"}, "c": "two"}', '{"a": "mine", "c": {"d": "mine"}}'),
    ],
)
def test_an_existing_file_keeps_all_it_holds_and_gains_what_it_lacks(files, source, old):
    before, after = before_and_after(old)
    assert files(source, existing=before) == after
    assert files.again(pytest.fail).decode() == after


def test_filling_in_any_part_of_a_translation_gives_the_whole(files):
    generator = random.Random(0)

    def tree(depth):
        if not depth or generator.random() < 0.3:
            return generator.choice([f"Text {generator.random()}", 1, None, ["One item", True]])
        return {key: tree(depth - 1) for key in generator.sample('abc"é', generator.randint(0, 4))}

    def part(value):
        if not isinstance(value, dict):
            return generator.choice([value, None])
        return {key: part(inner) for key, inner in value.items() if generator.random() < 0.6}

    for _ in range(100):
        source = json.dumps(tree(3), indent=generator.choice([None, 2]))
        whole = json.loads(files(source))
        result = files(source, existing=json.dumps(part(whole), indent=generator.choice([None, 4])))
        assert json.dumps(json.loads(result)) == json.dumps(whole)
