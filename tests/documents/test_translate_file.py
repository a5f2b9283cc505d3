"""What holds for every format: paths, encodings, line endings, and the tags that the model sees."""

import pytest
from fake_translation import Files, shout

from keras_transformer.documents.translate_file import Translated, translate_file
from keras_transformer.support.errors import InputError, TextError

SAMPLES = {
    ".txt": "A café\n\n  - the end  \n",
    ".md": "# A café\n\n> the *end*\n",
    ".html": "<p class=a>A café</p>\n<P>the <b>end</b>\n",
    ".srt": "1\n00:00:01,000 --> 00:00:02,000\nA café,\nthe end.\n",
    ".vtt": "WEBVTT\n\n00:01.000 --> 00:02.000\nA café,\nthe end.\n",
    ".po": 'msgid ""\nmsgstr "Language: de\\nContent-Type: text/plain; charset=UTF-8"\n\nmsgid "A café"\nmsgstr ""\n',
    ".xlf": '<xliff trgLang="de">\n<unit><segment><source>A café</source></segment></unit>\n</xliff>\n',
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
    with pytest.raises(InputError, match=r"in\.txt, the text 'New\.' is too long"):
        files("New.", refuse, existing="OLD.", overwrite=True)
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


@pytest.mark.parametrize("ending", [".txt", ".md", ".html", ".srt", ".vtt"])
def test_a_document_that_exists_is_replaced_only_on_request(tmp_path, ending):
    files = Files(tmp_path, ending)
    with pytest.raises(InputError, match="--overwrite"):
        files(SAMPLES[ending], pytest.fail, existing="Mine")
    assert files.destination.read_text() == "Mine"
    assert files.again(overwrite=True).decode() == files(SAMPLES[ending], existing="")


@pytest.mark.parametrize("ending", [".po", ".xlf", ".json"])
def test_a_catalogue_that_cannot_be_read_is_replaced_only_on_request(tmp_path, ending):
    files = Files(tmp_path, ending)
    with pytest.raises(InputError, match=rf"out\{ending}, line 1"):
        files(SAMPLES[ending], pytest.fail, existing="Mine")
    assert files.destination.read_text() == "Mine"
    assert "A CAFÉ" in files.again(overwrite=True).decode()


@pytest.mark.parametrize("save", SAVINGS.values(), ids=SAVINGS)
def test_a_catalogue_that_is_filled_in_stays_saved_as_it_was(tmp_path, save):
    result = Files(tmp_path, ".json")(b'["one", "two"]', existing=save('[\n "é"\n]\n'))
    assert result == save('[\n "é",\n "TWO"\n]\n')


@pytest.mark.parametrize("codec", ["utf-8", "windows-1252"])
def test_a_source_in_an_old_encoding_does_not_garble_its_existing_translation(tmp_path, codec):
    files = Files(tmp_path, ".json")
    result = files(b'["One", "caf\xe9"]', existing='["é"]'.encode(codec), encoding="windows-1252")
    assert result == '["é", "CAFÉ"]'.encode(codec)


def test_a_catalogue_that_is_filled_in_keeps_its_permissions_and_its_links(tmp_path):
    files, real = Files(tmp_path, ".json"), tmp_path / "real.json"
    files.source.write_text('["one", "two"]')
    real.write_text('["eins"]')
    files.destination.symlink_to(real)
    real.chmod(0o400)
    with pytest.raises(InputError, match="read-only"):
        files.again(pytest.fail)
    real.chmod(0o600)
    files.again()
    assert (real.read_text(), real.stat().st_mode & 0o777) == ('["eins", "TWO"]', 0o600)


def test_what_someone_saves_while_the_model_runs_is_not_lost(tmp_path):
    files = Files(tmp_path, ".json")
    with pytest.raises(InputError, match="meanwhile"):
        files('["one"]', lambda _: str(files.destination.write_text('["mine"]')), existing="[]")
    assert files.destination.read_text() == '["mine"]'


@pytest.mark.parametrize(
    ("wanted", "own", "tag", "expected"),
    [
        (None, "deu", None, "de"),
        ("de-CH", "deu_Latn", None, "de-CH"),
        (None, None, "fr", "fr"),
        (None, "de", "it", "de"),
        ("fr", None, "law", "fr"),
        ("zh-CN", "zho_Hans", None, "zh-CN"),
        ("ko-KR", "kor_Hang", None, "ko-KR"),
    ],
)
def test_a_file_is_labelled_with_the_language_that_the_translator_writes(tmp_path, wanted, own, tag, expected):
    page = Files(tmp_path, ".html")('<html lang="en">', language=wanted, own_language=own, tag=tag)
    assert page == f'<html lang="{expected}">'


@pytest.mark.parametrize(
    ("wanted", "own", "tag", "written"),
    [
        ("fr", "deu", None, "de"),
        ("de", None, "fr", "fr"),
        ("zh-TW", "zho_Hans", None, "zh-Hans"),
        ("?", "de", "", "de"),
    ],
)
def test_a_language_that_the_translator_does_not_write_is_refused(tmp_path, wanted, own, tag, written):
    files = Files(tmp_path, ".txt")
    with pytest.raises(InputError) as refusal:
        files("One", pytest.fail, language=wanted, own_language=own, tag=tag)
    assert f"is {wanted}, but the translator writes {written}." in str(refusal.value)
    assert not files.destination.exists()


@pytest.mark.parametrize(
    ("ending", "text"),
    [
        (".txt", "One that\nruns on.\n\n\n- Odd\n- Two\n\nOdd"),
        (".md", "---\na: b\n---\nOne ![a\nb](c)  \nOdd\n\n|Two|\n|-|\n|Odd|\n\n<div>\nOdd\n</div>\n\n![Odd](a)"),
        (".html", "<?php\n\n?><p\n>One\ntwo<br>\nOdd<!--\n--><p>\n<img alt=Odd>\n<p>Odd"),
        (".srt", "1\n00:00:01,000 --> 00:00:02,000\n- One.\n- Odd\n\n2\n00:00:08,000 --> 00:00:09,000\nOdd\n"),
        (".vtt", "WEBVTT\n\n00:01.000 --> 00:02.000\nOne,\ntwo.\n\n00:08.000 --> 00:09.000\nOdd\n"),
        (".po", '#: a\nmsgid "Odd"\nmsgstr ""\n\nmsgid "One"\nmsgstr ""\n\nmsgctxt "a"\nmsgid "Odd"\nmsgstr ""\n'),
        (
            ".xlf",
            "<xliff>\n<unit>\n<segment><source>A</source></segment>\n<segment>\n<source>Odd</source></segment></unit></xliff>",
        ),
        (".json", '{"a": "One\\n\\ntwo",\n\n"b": [\n"Odd",\n"{n, plural, one {a\\nb} other {Odd}}"]}'),
    ],
)
def test_the_summary_gives_the_sources_line_of_every_flagged_text(tmp_path, ending, text, caplog):
    Files(tmp_path, ending)(text.replace("\n", "\r\n"), {"Odd": Translated("Seltsam", ("numbers", "unsure"))})
    lines = [str(number) for number, line in enumerate(text.split("\n"), start=1) if "Odd" in line]
    where = ("lines " if len(lines) > 1 else "line ") + ", ".join(lines)
    assert f"flagged: numbers on {where}; unsure on {where}." in caplog.text


def test_the_command_refuses_to_replace_a_document_before_it_loads_a_model(cli, tmp_path):
    for name in ("in.md", "out.md"):
        (tmp_path / name).write_text(name)
    arguments = "translate-file", tmp_path / "no-model", tmp_path / "in.md", tmp_path / "out.md"
    assert "--overwrite" in cli(*arguments)[2]
    assert "no-model" in cli(*arguments, "--overwrite")[2]


@pytest.mark.parametrize("ending", SAMPLES)
@pytest.mark.parametrize("space", [" ", "\r"])
def test_a_long_run_of_spaces_or_carriage_returns_is_read(tmp_path, ending, space):
    """At this length, a pattern that went back over the run would take minutes."""
    place = "\n" if space == "\r" else "A "
    text = SAMPLES[ending].replace(place, place + space * 100_000 + " ", 1)
    assert "CAFÉ" in Files(tmp_path, ending)(text)
