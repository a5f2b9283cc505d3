"""What holds for every format: paths, encodings, line endings, and the tags that the model sees."""

import pytest
from fake_translation import Files, shout

from keras_transformer.documents.translate_file import translate_file
from keras_transformer.errors import InputError, TextError

SAMPLES = {
    ".txt": "A café\n\n  - the end  \n",
    ".md": "# A café\n\n> the *end*\n",
    ".html": "<p class=a>A café</p>\n<P>the <b>end</b>\n",
    ".srt": "1\n00:00:01,000 --> 00:00:02,000\nA café,\nthe end.\n",
    ".vtt": "WEBVTT\n\n00:01.000 --> 00:02.000\nA café,\nthe end.\n",
    ".po": 'msgid ""\nmsgstr "Language: de\\nContent-Type: text/plain; charset=UTF-8"\n\nmsgid "A café"\nmsgstr ""\n',
    ".xlf": '<xliff trgLang="de">\n<segment><source>A café</source></segment>\n</xliff>\n',
    ".json": '{\n\t"a" : "A café"\n}\n',
}
SAVINGS = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "unended": lambda text: text[:-1].encode(),
    "marked": lambda text: text.encode("utf-8-sig"),
    "little": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "big": lambda text: ("\ufeff" + text).encode("utf-16-be"),
}


@pytest.mark.parametrize("ending", SAMPLES)
def test_a_translation_is_saved_as_its_source_was(tmp_path, ending):
    files = Files(tmp_path, ending.upper())
    clean = files(SAMPLES[ending])
    assert "A CAFÉ" in clean
    for save in SAVINGS.values():
        assert files(save(SAMPLES[ending])) == save(clean)
        if ending not in (".po", ".xlf"):
            assert files(save(SAMPLES[ending]), str) == save(SAMPLES[ending])


def test_mixed_line_endings_stay_mixed(tmp_path):
    assert Files(tmp_path, ".txt")("One.\r\nTwo.\nThree.\r") == "ONE.\r\nTWO.\nTHREE.\r"


def test_an_old_encoding_is_kept_until_it_lacks_a_character(tmp_path, caplog):
    page, files = '<meta charset="iso-8859-1"><p>café'.encode("latin-1"), Files(tmp_path, ".html")
    assert files(page) == '<meta charset="iso-8859-1"><p>CAFÉ'.encode("latin-1")
    assert files(page, {"café": "„Café“"}) == '<meta charset="UTF-8"><p>„Café“'.encode()
    assert "written in UTF-8" in caplog.text
    assert files(b'<?xml version="1.0" encoding="latin1"?>' + page, {"café": "カフェ"}).count(b'"UTF-8"') == 2
    assert Files(tmp_path, ".txt")(b"caf\xe9", encoding="windows-1252") == b"CAF\xc9"


@pytest.mark.parametrize(
    ("source", "content", "destination", "cause"),
    [
        ("in.docx", b"a", "out.docx", "gives no format"),
        ("in.srt", b"a", "out.vtt", "the ending .srt"),
        ("in.txt", None, "out.txt", "no file"),
        ("in.txt", b"a", "in.txt", "would replace"),
        ("in.txt", b"a", "missing/out.txt", "Make that folder"),
        ("in.txt", b"caf\xe9", "out.txt", "--encoding"),
        ("in.txt", "a".encode("utf-16-le"), "out.txt", "--encoding"),
        ("in.srt", b"Hello", "out.srt", "Check that it is SRT"),
        ("in.vtt", b"Hello", "out.vtt", "WEBVTT"),
        ("in.json", b'{"a": "b",\n}', "out.json", "is not JSON"),
        pytest.param("in.json", b"[" * 100_000, "out.json", "nested too deeply", id="deep"),
        ("in.po", b'msgid "a"\nmsgstr "', "out.po", "line 2"),
        ("in.xlf", b'<!DOCTYPE xliff [<!ENTITY a SYSTEM "in.txt">]><xliff/>', "out.xlf", "an entity"),
    ],
)
def test_a_mistake_is_found_before_any_translating(tmp_path, source, content, destination, cause):
    if content:
        (tmp_path / source).write_bytes(content)
    with pytest.raises(InputError, match=cause):
        translate_file(pytest.fail, tmp_path / source, tmp_path / destination, target_language="de")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [content] * bool(content)


def test_a_failure_names_the_text_and_leaves_the_old_translation(tmp_path):
    def refuse(text):
        raise TextError("texts", 1, "is too long.")

    files = Files(tmp_path, ".txt")
    files("Old.")
    with pytest.raises(InputError, match=r"in\.txt, the text 'New\.' is too long"):
        files("New.", refuse)
    assert files.destination.read_text() == "OLD."


def test_each_text_is_translated_once_and_lands_in_its_own_place(tmp_path):
    files, text = Files(tmp_path, ".txt"), "".join(f"Line {number % 300}.\n" for number in range(600, 0, -1))
    assert files(text) == text.upper()
    assert len(files.seen) == 300


def test_markup_follows_its_tags_wherever_the_model_puts_them(tmp_path):
    model = {"A <g1>red <g2>car</g2></g1> and <x3/>": "<x3/> et une<g1> <g2>voiture </g2>rouge</g1>"}
    result = Files(tmp_path, ".html")("<p>A <a href=x>red <b>car</b></a> and <code>y</code></p>", model)
    assert result == "<p><code>y</code> et une <a href=x><b>voiture</b> rouge</a></p>"


def test_text_that_looks_like_a_tag_is_not_taken_for_one(tmp_path):
    files = Files(tmp_path, ".md")
    assert files(r"Type \</g1> or *this* or \<x1/>") == "TYPE &lt;/g1> OR *THIS* OR &lt;x1/>"
    assert files.seen == ["Type <x1/> or <g2>this</g2> or <x3/>"]


@pytest.mark.parametrize("output", ["lost", "</g1>a<g1> <g2>b</g2>", "<g1>a <g2>b</g1></g2>", " "])
def test_a_passage_stays_and_is_counted_when_the_model_breaks_it(tmp_path, output, caplog):
    page = "<p>Go <b>far</b> <i>now</i><p>Stop"
    assert Files(tmp_path, ".html")(page, lambda text: output if "<" in text else shout(text)) == page[:-3] + "TOP"
    assert "has 1 " in caplog.text and "left untranslated" in caplog.text
