import json

import pytest

from keras_transformer import InputError
from keras_transformer.data.corpus.glossaries import read_terms

TERMS = {"cart": "Warenkorb", "check out": "bezahlen"}
ROWS, TURNED = "cart,Warenkorb\ncheck out,bezahlen\n", "Warenkorb,cart\nbezahlen,check out\n"
UNITS = "".join(
    f'<tu><tuv lang="fr"><seg>x</seg></tuv><tuv lang="DE-DE"><seg>{de}</seg></tuv>'
    f'<tuv lang="en"><seg>{en}</seg></tuv></tu>'
    for en, de in TERMS.items()
)
GLOSSARIES = {
    "bare.csv": ROWS,
    "roles.csv": "Source,Target\n" + ROWS,
    "terms.csv": "term,translation\n" + ROWS,
    "turned_terms.csv": "Translation,Term\n" + TURNED,
    "source_terms.csv": "Source term,Target term\n" + ROWS,
    "languages.csv": "en,de\n" + ROWS,
    "turned.csv": "German,English (US)\n" + TURNED,
    "turned_roles.csv": "source (de),target (en)\n" + TURNED,
    "three.tsv": "fr\tde-DE\ten\npanier\tWarenkorb\tcart\npayer\tbezahlen\tcheck out\n",
    "twice.csv": ROWS + ROWS,
    "bars.txt": ROWS.replace(",", " ||| "),
    "mapping.json": json.dumps(TERMS, indent=2),
    "sorted.jsonl": "\n".join(json.dumps({"translation": {"de": de, "en": en}}) for en, de in TERMS.items()),
    "three.tmx": f'<tmx><header srclang="fr"/><body>{UNITS}</body></tmx>',
    "turned.po": 'msgid ""\nmsgstr "Language: en\\n"\n'
    + "".join(f'msgid "{de}"\nmsgstr "{en}"\n' for en, de in TERMS.items()),
}


def terms_of(folder, name, content, languages=("en", "de")):
    (folder / name).write_text(content, encoding="utf-8")
    return read_terms(folder / name, languages)


@pytest.mark.parametrize("name", GLOSSARIES)
def test_a_glossary_is_read_in_the_translators_direction(tmp_path, caplog, name):
    assert terms_of(tmp_path, name, GLOSSARIES[name]) == TERMS
    assert not caplog.records


@pytest.mark.parametrize("first", ["dog,Hund", "it,es", "English,Englisch", "source,Quelle", "no,no"])
@pytest.mark.parametrize("rest", ["cart,Warenkorb\n", "red cart,roter Wagen\n" * 3])
def test_a_list_without_a_header_loses_no_row(tmp_path, first, rest):
    expected = dict(line.split(",") for line in f"{first}\n{rest}".splitlines())
    assert terms_of(tmp_path, "a.csv", f"{first}\n{rest}") == expected


def test_conflicts_and_half_empty_rows_are_named(tmp_path, caplog):
    assert terms_of(tmp_path, "a.csv", "dog,\n" + ROWS + ",Katze\ncart,Wagen\n") == TERMS
    assert "2 half-empty row(s)" in caplog.text
    assert "'dog', 'Katze'" in caplog.text
    assert "'cart' is 'Warenkorb' and not 'Wagen'" in caplog.text


@pytest.mark.parametrize(
    ("content", "terms"),
    [
        ('{"input": "Eingabe", "output": "Ausgabe", "a": "b"}', {"input": "Eingabe", "output": "Ausgabe", "a": "b"}),
        ('[{"en": "cart", "fr": "panier", "de": "Warenkorb"}]', {"cart": "Warenkorb"}),
    ],
)
def test_terms_in_json_are_not_taken_for_labels_nor_labels_for_terms(tmp_path, content, terms):
    assert terms_of(tmp_path, "a.json", content) == terms


def test_the_name_of_a_rarer_language_is_a_header_too(tmp_path):
    assert terms_of(tmp_path, "a.csv", "Basque,English\ntxakur,dog\n", ("en", "eu")) == {"dog": "txakur"}


def test_one_known_language_is_enough_to_turn_a_glossary(tmp_path):
    assert terms_of(tmp_path, "a.csv", "de,en\n" + TURNED, (None, "de")) == TERMS


def test_without_the_translators_languages_alphabetical_order_is_a_stated_guess(tmp_path, caplog):
    assert terms_of(tmp_path, "a.csv", "de,en\n" + TURNED, (None, None)) == {de: en for en, de in TERMS.items()}
    assert "not what you mean" in caplog.text


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "en,fr\n" + ROWS, "terms in en and fr"),
        ("a.csv", "en,de\n", "no term"),
        ("a.json", '{"cart": "Wagen", "cart": "Korb"}', "'cart' has two values"),
    ],
)
def test_a_glossary_that_cannot_serve_is_refused(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        terms_of(tmp_path, name, content)
