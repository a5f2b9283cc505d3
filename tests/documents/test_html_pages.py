import lxml.html
import pytest
from fake_translation import HOSTILE, Files, hostile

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
