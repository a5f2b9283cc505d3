import gzip
import tempfile

import pytest
import requests
from local_server import Shouter, serving

ENGLISH, FRENCH = "The weather is very nice today, and we go out.", "Il fait très beau aujourd'hui, et nous sortons."
GERMAN, SPANISH = "Das Wetter ist heute sehr schön, und wir gehen aus.", "Hoy hace muy buen tiempo, y salimos a pasear."


@pytest.fixture(scope="module")
def client():
    summarizer = Shouter("summaries", (None, None), " (short)")
    summarizer.for_documents = summarizer.split = None
    others = Shouter("fr-de", ("fr", "de"), " (fr)"), Shouter("en-zh", ("en", "zh-Hans"), " (zh)"), summarizer
    with serving(Shouter(), *others) as client:
        yield client


def test_libretranslatepy_works_unchanged():
    library = pytest.importorskip("libretranslatepy")
    with serving(Shouter(), key="sesame") as client:
        api = library.LibreTranslateAPI(client.url, "sesame")
        assert api.url == f"{client.url}/"  # by default it calls a public host
        assert api.translate("Größe & more", "en", "de") == "GRÖSSE & MORE"
        assert api.detect(GERMAN) == [{"confidence": 100.0, "language": "de"}]
        assert api.languages() == [
            {"code": "en", "name": "English", "targets": ["de"]},
            {"code": "de", "name": "German", "targets": []},
        ]


def test_deep_translator_works_unchanged(client):
    library = pytest.importorskip("deep_translator")
    api = library.LibreTranslator("auto", "de", api_key="it insists on one", custom_url=f"{client.url}/")
    assert api._base_url == f"{client.url}/"  # by default it calls a public host
    assert api.translate_batch([ENGLISH, FRENCH]) == [ENGLISH.upper(), f"{FRENCH.upper()} (fr)"]


def test_a_long_text_is_flagged_if_a_limit_cut_one_of_its_sentences(client):
    whole = "It is so. " * 500
    assert client.translate([whole, f"{whole}And it is,"]).json()["flags"] == [[], ["unsure"]]


def test_a_text_and_a_list_get_their_flags_and_alternatives(client):
    assert client.translate("a 1").json() == {"translatedText": "A 1", "flags": ["numbers"]}
    assert client.translate(["Ab", "", "Ab"], alternatives="5").json() == {
        "translatedText": ["AB", "", "AB"],
        "flags": [[], [], []],
        "alternatives": [["aB?"], [], ["aB?"]],
    }


def test_every_way_of_sending_fields_gives_the_same(client):
    fields = {"q": "Größe+\nx", "source": "en", "target": "de"}
    ways = [{"data": fields}, {"params": fields}, {"files": {name: (None, value) for name, value in fields.items()}}]
    ways.append({"data": "q=Größe%2B\nx&source=en&target=de".encode()})  # as curl -d sends it
    assert {client.post("/translate", **way).json()["translatedText"] for way in ways} == {"GRÖSSE+\nX"}


def test_the_pair_chooses_the_model_and_a_name_reaches_one_with_no_languages(client):
    asked = [{"source": "fr-CA", "target": "DE"}, {"target": "zh"}, {"model": "summaries"}]
    assert [client.translate("a", **each).json()["translatedText"] for each in asked] == [
        "A (fr)",
        "A (zh)",
        "A (short)",
    ]
    for target in ("es", "zh-Hant", "en", "?"):
        answer = client.translate("a", target=target)
        assert answer.status_code == 400
        assert "en to de, fr to de, en to zh-Hans. The field model can also name summaries." in answer.json()["error"]


def test_auto_gives_each_text_its_language_and_flags_one_that_no_model_reads(client):
    answer = client.translate([FRENCH, ENGLISH, GERMAN, SPANISH], source="auto").json()
    assert answer["translatedText"] == [f"{FRENCH.upper()} (fr)", ENGLISH.upper(), GERMAN, SPANISH]
    assert answer["flags"] == [[], [], [], ["untranslated"]]
    assert [each["language"] for each in answer["detectedLanguage"]] == ["fr", "en", "de", "es"]
    assert client.translate("Taxi", source="auto", target="zh").json()["detectedLanguage"]["language"] == "en"
    assert "No model translates into es" in client.translate(SPANISH, source="auto", target="es").json()["error"]
    assert "No model translates es to de" in client.upload("a.txt", SPANISH.encode(), source="auto").json()["error"]


@pytest.mark.parametrize("text", ["OK", "Hi!", "42", "😀", "Best regards,", " "])
def test_auto_takes_a_short_text_for_a_served_language_and_for_that_of_its_list(client, text):
    assert client.translate(text, source="auto").json()["detectedLanguage"]["language"] in ("en", "fr")
    assert client.post("/detect", {"q": text}).json()[0]["language"] in ("en", "fr", "de")
    for other, language in ((ENGLISH, "en"), (FRENCH, "fr")):
        assert client.translate([text, other], source="auto").json()["detectedLanguage"][0]["language"] == language


def test_auto_returns_a_foreign_name_as_it_is(client):
    answer = client.translate(["Thank you for your order.", "Nguyễn Văn An"], source="auto").json()
    assert answer["translatedText"] == ["THANK YOU FOR YOUR ORDER.", "Nguyễn Văn An"]
    assert answer["flags"] == [[], ["untranslated"]]


@pytest.mark.parametrize("way", ["data", "params", "files"])
def test_a_repeated_q_is_a_list_and_no_other_repeated_field_is_dropped(client, way):
    def post(*pairs):
        fields = [*pairs, ("source", "en"), ("target", "de")]
        fields = [(name, (None, value)) for name, value in fields] if way == "files" else fields
        return client.post("/translate", **{way: fields})

    assert post(("q", "a"), ("q", ""), ("q", "a"), ("target", "de")).json()["translatedText"] == ["A", "", "A"]
    assert [post(*[("q", "a")] * rows).status_code for rows in (1024, 1025)] == [200, 413]
    assert "target must be a text" in post(("q", "a"), ("target", "zh")).json()["error"]


def test_html_keeps_its_markup(client):
    page = '<meta charset="latin1"><p title="é">a <a href="x?b&amp;c">b &lt; 1</a><code>d</code></p>'
    answer = client.translate([page, "é"], format="html").json()
    shouted = '<meta charset="latin1"><p title="É">A <a href="x?b&amp;c">B &lt; 1</a><code>d</code></p>'
    assert answer == {"translatedText": [shouted, "É"], "flags": [["numbers"], []]}


def test_a_long_text_comes_back_whole(client):
    text = " ".join(f"Line {number} ends.{chr(10) * (number % 3)}" for number in range(300))
    answer = client.translate([text, "a"], alternatives=1).json()
    assert (answer["translatedText"], answer["flags"]) == ([text.upper(), "A"], [["numbers"], []])
    assert answer["alternatives"][0] == [text.swapcase().replace(".", ".?")]


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"q": ""}, "missing q"),
        ({"q": ["a", 1]}, "list of texts"),
        ({"q": "\ud800"}, "not valid Unicode"),
        ({"q": ["a", "endless"]}, "'endless' is too long"),
        ({"source": None}, "missing source"),
        ({"target": ["de"]}, "target must be a text"),
        ({"format": "pdf"}, "format is not supported"),
        ({"alternatives": "some"}, "not a number"),
        ({"model": ["x"]}, "en-de, fr-de"),
        ({"model": "summaries", "format": "html"}, "--protect"),
    ],
)
def test_a_mistake_is_a_400_that_names_it(client, fields, words):
    answer = client.translate(**{"q": "a", **fields})
    assert (answer.status_code, words in answer.json()["error"]) == (400, True)


def test_an_upload_is_translated_and_removed_and_its_name_is_no_path(client, tmp_path, monkeypatch):
    (scratch := tmp_path / "a" / "b").mkdir(parents=True)
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    answer = client.upload("../../ü;1.md", f"# Seite 1\r\n\r\n{FRENCH}\r\n".encode(), source="auto").json()
    assert answer["warnings"] == ["Check the translation of ü;1.md. It is flagged: numbers on line 1."]
    assert answer["translatedFileUrl"].startswith(client.url)
    result = requests.get(answer["translatedFileUrl"])
    assert result.content.decode() == f"# SEITE 1 (fr)\r\n\r\n{FRENCH.upper()} (fr)\r\n"
    assert result.headers["Content-Disposition"].endswith("filename*=UTF-8''%C3%BC%3B1.de.md")
    assert [path.name for path in tmp_path.rglob("*")] == ["a", "b"]
    assert client.get("/download_file/other").status_code == 404


def test_an_upload_keeps_the_encoding_that_it_is_said_to_have(client):
    url = client.upload("a.txt", "café".encode("cp1252"), encoding="cp1252").json()["translatedFileUrl"]
    assert requests.get(url).content == "CAFÉ".encode("cp1252")


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.exe", b"a", "format not supported"),
        ("a.json", b"{", "a.json"),
        ("a.txt", "é".encode("latin-1"), "save it as UTF-8"),
        ("a.txt", gzip.compress(b"a" * 1000, mtime=0), "a.txt is compressed"),
    ],
)
def test_a_bad_upload_is_a_400_under_its_own_name(client, name, content, words):
    error = (answer := client.upload(name, content)).json()["error"]
    assert (answer.status_code, words in error, tempfile.gettempdir() in error) == (400, True, False)
