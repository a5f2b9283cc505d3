"""TMX, XLIFF and PO as corpora."""

import gzip
import tracemalloc

import pytest

from keras_transformer.data.corpus.catalogues import open_po, open_xliff
from keras_transformer.data.corpus.columns import Choice
from keras_transformer.data.corpus.tmx import open_tmx
from keras_transformer.support.errors import InputError


class Opened:
    def __init__(self, direction, read):
        self.direction, self.read = direction, read

    def __iter__(self):
        return self.read()


@pytest.fixture
def read(tmp_path):
    def read(reader, content, source=None, target=None, name="corpus"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return Opened(*reader(tmp_path / name, Choice(source, target), "utf-8"))

    return read


def tmx(*units, srclang="en", attribute="xml:lang", prologue=""):
    body = "".join(
        "<tu><note>no</note>"
        + "".join(f'<tuv {attribute}="{code}"><seg>{text}</seg></tuv>' for code, text in unit.items())
        + "</tu>\n"
        for unit in units
    )
    return f'{prologue}<tmx version="1.4"><header srclang="{srclang}"/><body>{body}</body></tmx>'


CAFE = {"ja": "カフェ", "EN-us": "A café"}


def declaring(encoding):
    return f'<?xml version="1.0" encoding="{encoding}"?>\n'


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("old.tmx", tmx(CAFE, attribute="lang", prologue='<!DOCTYPE tmx SYSTEM "tmx11.dtd">')),
        ("wide.tmx", tmx(CAFE, prologue=declaring("UTF-16")).encode("utf-16")),
        ("resaved.tmx", tmx(CAFE, prologue=declaring("UTF-8")).encode("utf-16")),
        ("narrowed.tmx", tmx(CAFE, prologue=declaring("UTF-16"))),
        ("marked.tmx", "\ufeff" + tmx(CAFE)),
        ("legacy.tmx", tmx(CAFE, prologue=declaring("Shift_JIS")).encode("shift_jis", "xmlcharrefreplace")),
        ("zipped.tmx.gz", gzip.compress(tmx(CAFE).encode())),
    ],
    ids=lambda value: str(value)[:8],
)
def test_a_memory_is_read_from_its_declared_source_however_it_was_saved(read, name, content):
    memory = read(open_tmx, content, name=name)
    assert list(memory) == [("A café", "カフェ")]
    assert memory.direction.languages == ("en-US", "ja")


def test_a_memory_of_many_languages_needs_a_choice_and_counts_the_units_that_lack_it(read, caplog):
    content = tmx(
        {"en": "one", "de-DE": "eins", "fr": "un"}, {"en": "two", "fr": "deux"}, {"en": "three", "de-AT": "drei"}
    )
    with pytest.raises(InputError, match=r"en, de-DE, fr, de-AT.*--target-column"):
        read(open_tmx, content)
    with pytest.raises(InputError, match="no language 'es'"):
        read(open_tmx, content, "en", "es")
    assert list(read(open_tmx, content, None, "de_at")) == [("three", "drei")]
    assert list(read(open_tmx, content, "fr-FR", "en")) == [("un", "one"), ("deux", "two")]
    caplog.clear()
    memory = read(open_tmx, content, "en", "de")
    assert list(memory) == list(memory) == [("one", "eins"), ("three", "drei")]
    assert caplog.text.count("1 units skipped that lack en or de") == 1


def test_regions_are_merged_only_where_that_is_harmless(read):
    merged = tmx({"en-US": "color", "de": "Farbe"}, {"en-GB": "lorry", "de": "Laster"}, srclang="en-US")
    assert list(read(open_tmx, merged)) == [("color", "Farbe"), ("lorry", "Laster")]
    assert list(read(open_tmx, tmx({"en-GB": "colour", "en-US": "color"}, srclang="en-US"))) == [("color", "colour")]
    with pytest.raises(InputError, match="several forms of zh"):
        read(open_tmx, tmx({"en": "a", "zh-CN": "汉"}, {"en": "b", "zh-TW": "漢"}), "en", "zh")
    with pytest.raises(InputError, match="both pt-BR and pt-PT"):
        list(read(open_tmx, tmx({"en": "bus", "pt-BR": "ônibus", "pt-PT": "autocarro"}), "en", "pt"))


def test_a_memory_with_no_declared_source_says_that_order_decided(read):
    assert read(open_tmx, tmx(CAFE, srclang="*all*")).direction.guessed
    assert not read(open_tmx, tmx(CAFE)).direction.guessed


def test_a_language_that_comes_late_is_found(read):
    content = tmx(*[{"en": "a", "de": "b"}] * 1500, {"en": "late", "fr": "tard"})
    assert list(read(open_tmx, content, "en", "fr")) == [("late", "tard")]


def test_inline_codes_are_dropped_and_their_words_are_kept(read, caplog):
    marked = "<bpt>&lt;b></bpt>B<ept>&lt;/b></ept>ig <hi>dog</hi><ph>&lt;br/></ph>&#82;&amp;D<it>}</it>"
    assert list(read(open_tmx, tmx({"en": marked, "de": "<![CDATA[a < b]]>"}))) == [("Big dog R&D", "a < b")]
    assert "5 inline tags dropped" in caplog.text


@pytest.mark.parametrize(
    "doctype",
    ['[<!ENTITY a "xx"><!ENTITY e "&a;&a;&a;">]', '[<!ENTITY e SYSTEM "secret.txt">]', 'SYSTEM "secret.txt"'],
)
def test_entities_are_refused_by_name(read, doctype):
    with pytest.raises(InputError, match="an entity of its own"):
        read(open_tmx, tmx({"en": "&e;", "de": "b"}, prologue=f"<!DOCTYPE tmx {doctype}>"))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (tmx(CAFE)[:-20], "line 1, is not well-formed"),
        ("", "not well-formed"),
        ("<html/>", "<html> where <tmx>"),
        ("<tmx>" + "<a>" * 200, "nested"),
        (tmx({"en": "é", "de": "ä"}).encode("latin-1"), "--encoding"),
        (tmx({"en": "a"}), "no two languages"),
        (tmx({"en": "a", "de": " "}), "no pairs"),
    ],
    ids=lambda value: str(value)[:8],
)
def test_a_memory_that_cannot_be_used_is_refused_with_the_cause(read, content, cause):
    with pytest.raises(InputError, match=cause):
        list(read(open_tmx, content))


def test_memory_does_not_grow_with_the_file(read):
    def peak(units):
        memory = read(open_tmx, tmx(*[{"en": "word " * 100, "de": "Wort " * 100}] * units))
        tracemalloc.start()
        assert sum(1 for _ in memory) == units
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(3000) < 1.5 * peak(300)


XLIFF_1 = """<xliff xmlns="urn:oasis:names:tc:xliff:document:1.2" version="1.2">
<file source-language="en" target-language="de"><body>
<trans-unit id="1"><source>A <g id="1">dog</g><x id="2"/></source><target>Ein <g id="1">Hund</g></target></trans-unit>
<trans-unit id="2"><source>Cat</source><alt-trans><target>Kater</target></alt-trans></trans-unit>
<trans-unit id="3"><source>Cow</source><target state="new">Cow</target></trans-unit>
<trans-unit id="4"><source>Hen</source><target state="needs-review-translation">Hahn</target></trans-unit>
<group translate="no"><trans-unit id="5"><source>Acme</source><target>Acme</target></trans-unit></group>
</body></file>
<file source-language="en" target-language="fr"><body>
<trans-unit id="1"><source>Dog</source><target>Chien</target></trans-unit>
</body></file></xliff>"""
XLIFF_2 = """<x:xliff xmlns:x="urn:oasis:names:tc:xliff:document:2.0" version="2.0" srcLang="en" trgLang="de">
<x:file id="f"><x:unit id="1">
<x:segment><x:source>A <x:pc id="1">dog</x:pc></x:source><x:target>Ein <x:pc id="1">Hund</x:pc></x:target></x:segment>
<x:ignorable><x:source> - </x:source><x:target> - </x:target></x:ignorable>
<x:segment><x:source>Cat</x:source></x:segment>
<x:segment state="initial"><x:source>Cow</x:source><x:target>Cow</x:target></x:segment>
</x:unit></x:file></x:xliff>"""


@pytest.mark.parametrize("content", [XLIFF_1, XLIFF_2], ids=["1.2", "2.0"])
def test_xliff_gives_its_finished_segments_in_either_direction(read, content, caplog):
    assert list(read(open_xliff, content)) == [("A dog", "Ein Hund")]
    assert "2 untranslated segments skipped" in caplog.text
    swapped = read(open_xliff, content, "DE", "en")
    assert list(swapped) == [("Ein Hund", "A dog")]
    assert swapped.direction.languages == ("de", "en")
    for choices in [("en", "es"), ("de", "de"), ("note", None)]:
        with pytest.raises(InputError, match=r"source \(en\) and target \(de\)"):
            read(open_xliff, content, *choices)


PO = r"""msgid ""
msgstr ""
"Language: pt_BR\n"
"Content-Type: text/plain; charset=ISO-8859-1\n"
"Plural-Forms: nplurals=3; plural=n==0 ? 0 : n==1 ? 1 : 2;\n"

#, fuzzy
#~ msgid "Old"
#~ msgstr "Velho"

msgctxt "menu"
msgid ""
"Say \"no\"\n"
"twice"
msgstr "Diga \"não\"\tj\303\241"
#, c-format, fuzzy
msgid "Guess"
msgstr "Palpite"

msgid "Empty"
msgstr ""

msgid "file"
msgid_plural "files"
msgstr[0] "nenhum"
msgstr[1] "arquivo"
msgstr[2] "arquivos"
"""


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_a_catalogue_gives_its_finished_entries_and_both_numbers(read, ending, caplog):
    catalogue = read(open_po, PO.replace("\n", ending).encode("latin-1"))
    assert list(catalogue) == [('Say "no" twice', 'Diga "não"\tjá'), ("file", "arquivo"), ("files", "arquivos")]
    assert catalogue.direction.languages == (None, "pt-BR")
    assert "1 fuzzy entries skipped; 1 untranslated entries skipped" in caplog.text


def test_the_user_can_name_the_language_that_a_catalogue_omits(read):
    swapped = read(open_po, PO.encode("latin-1"), "pt", "en")
    assert swapped.direction.languages == ("pt-BR", "en")
    assert list(swapped)[-1] == ("arquivos", "files")


@pytest.mark.parametrize("broken", ['msgid "a\nmsgstr "b"', 'msgid "a"\nmsgid "b"\nmsgstr "c"', 'msgid "a"', "Hello"])
def test_a_broken_catalogue_is_refused_with_its_line(read, broken):
    with pytest.raises(InputError, match=r"line [34], breaks the PO format"):
        list(read(open_po, 'msgid "x"\nmsgstr "y"\n' + broken))
