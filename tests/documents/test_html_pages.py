import lxml.html
import pytest
from fake_translation import HOSTILE, Files, hostile, plain_and_shouted

# What is between « and » is to be translated.
PAGE = """<!doctype html>
<HTML lang='en'><head><meta charset=utf-8><title>«A title»</title>
<meta name=description content="«All about it»"><meta name=viewport content="width=device-width">
<style>p > b { color: red }</style><script>if (a<b) write("<p>no</p>")</script></head>
<body><!-- a <b>comment</b> -->
<nav><a href=/>«Home»</a> | <a href="/?a=1&b=2" title='«Our team»'>«About»</a></nav>
<p  class="x">«A long» <em>«sentence that»
   «runs»</em> «on, with» <code>code <b>in it</b></code> &copy; «R&amp;D»&nbsp;«work.»<br/>«A new line»
<p translate=no>Acme <b title="kept">Cloud</b> <i translate="yes">«but this»</i>
<p>«By» <span class="a notranslate">Acme</span> «for» {{ user.name }}{% if a > b %}«and you»{% endif %}
<ul><li translate="no">kept<li>«item» <img src=a.png alt="«A dog»"></ul>
<pre>kept
  too</pre><textarea placeholder="«Type here»">kept</textarea>
<input type=submit value="«Send»"><input name=q value="kept"></span>
<table><tr><td translate=no>kept<td>«cell»</table>
"""


@pytest.fixture
def files(tmp_path):
    return Files(tmp_path, ".html")


def test_only_the_text_of_a_page_changes(files):
    parts = PAGE.replace("»", "«").split("«")
    expected = "".join(
        part.upper().replace("&AMP;", "&amp;").replace("&NBSP;", "&nbsp;") if index % 2 else part
        for index, part in enumerate(parts)
    )
    assert files("".join(parts)) == expected.replace("lang='en'", "lang='de'")
    assert "A long <g1>sentence that runs</g1> on, with <x2/> <x3/> R&D\xa0work." in files.seen
    assert {"Home", "About", "item"} < set(files.seen)
    assert files("".join(parts), str, language="en") == "".join(parts)


@pytest.mark.parametrize(
    "fragment", ["one <b>two", "</i>one", "one <b>two <i>three</b> four</i>", "one</>", "one<!-- two", "</>one", ""]
)
def test_a_fragment_is_not_completed_or_tidied(files, fragment):
    assert files(fragment).lower() == fragment
    assert "one" not in files(fragment)


def test_the_models_output_is_text_in_elements_and_attributes(files):
    paragraph = lxml.html.fromstring(files("<p title=a>b<img alt='c'></p>", hostile))
    said = HOSTILE.strip("\x01")
    assert [(each.tag, dict(each.attrib)) for each in paragraph.iter()] == [
        ("p", {"title": f"a {said}"}),
        ("img", {"alt": f"c {said}"}),
    ]
    assert paragraph.text.split() == ["b", *said.split()]


def test_a_page_that_comes_to_need_a_charset_is_pointed_out(files, caplog):
    files("<head></head>Door", {"Door": "Tür"})
    assert "<meta charset" in caplog.text


@pytest.mark.parametrize(
    ("fragment", "seen"),
    [
        ("«Drink» H<sub>2</sub>O «daily»", ["Drink <x1/> daily"]),
        ("«A» («low»-CO<sub>2</sub>) «car»", ["A (low-<x1/>) car"]),
        ("«Use» 3<sup>1</sup>/<sub>2</sub> «cups»", ["Use <x1/> cups"]),
        ("«Only» $49<small>.99</small> «now»", ["Only <x1/> now"]),
        ("«Nine» m<span class=up>2</span> «wide»", ["Nine <x1/> wide"]),
        ("広さは9m<sup>2</sup>です", ["広さは<x1/>です"]),
        ("«Take» <b>10</b><sup>6</sup> «steps»", ["Take <g1>10</g1> steps"]),
        ("«Plain water»<sup><a href=#n>[a]</a></sup> «is wet»", ["Plain <g1>water</g1> is wet"]),
        ("«Since» 2020.<sup>1</sup> «It grew.»", ["Since 2020.", "It grew."]),
        ("<sup>1</sup>«A note on» <sup>14</sup>C", ["A note on <x1/>"]),
        ("<img src=a><sub>«Small print»</sub>", ["Small print"]),
    ],
)
def test_raised_and_lowered_text_never_runs_into_its_neighbours(files, fragment, seen):
    source, expected = plain_and_shouted(fragment)
    assert files(source) == expected
    assert sorted(files.seen) == sorted(seen)


def test_a_footnotes_mark_follows_its_word(files):
    assert files("red wine<sup>1</sup>", {"red <g1>wine</g1>": "<g1>vin</g1> rouge"}) == "vin<sup>1</sup> rouge"


@pytest.mark.parametrize(
    "fragment",
    [
        '<a href="<?= $a["b"] ?>" <?php if ($c > 1): ?>hidden<?php endif ?> title="«By» <?= $d->e ?>">«Go»</a>',
        "«Hello»<?php\n// it's <b>code</b>\necho 'the end';",
        "<% if a < b && c %>«Yes»<% else %>«No»<% end %><%# a <b>comment</b> %>",
        '{% if a<b %}«Yes»{% endif %}{# a comment #}«Hi» {{ {"a": "some <b>text</b>"} }}',
        '<p title="{% if a %}«Open»{% else %}«Shut»{% endif %}">«It costs» ${a > b ? "one" : "two"}',
        "{{ if gt .Count 1 }}«Many»{{ else }}«One»{{ end }}<#if a>«Yes»</#if>",
        "@if (a > b) {\n«Yes»\n} @else {\n«No»\n}\n",
    ],
)
def test_a_templates_code_stays_byte_for_byte(files, fragment):
    source, expected = plain_and_shouted(fragment)
    assert files(source) == expected
    assert not any(sign in "".join(files.seen) for sign in "{}%?@")


def test_code_that_opens_a_block_cannot_move(files):
    files("<%= link_to root do %>Home<% end %> {{ else }} or <%= name %>")
    assert sorted(files.seen) == ["Home", "or <x1/>"]


@pytest.mark.parametrize(
    ("page", "language", "expected"),
    [
        ("<html><body>", "he", '<html dir="rtl"><body>'),
        ("<html DIR=ltr><body dir='ltr'>", "fa-IR", "<html DIR=\"rtl\"><body dir='rtl'>"),
        ('<html lang="ar" dir="rtl">', "de", '<html lang="de" dir="ltr">'),
        ('<html dir="auto">', "ur", '<html dir="auto">'),
        ('<html lang="{{ lang }}">', "de", '<html lang="{{ lang }}">'),
        ('<html lang="en"><p lang="en"><i lang="la">', "de", '<html lang="de"><p lang="de"><i lang="la">'),
    ],
)
def test_a_page_gets_the_language_and_the_direction_of_its_translation(files, page, language, expected):
    assert files(page, language=language) == expected
