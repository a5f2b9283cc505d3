from xml.etree import ElementTree

import pytest
from fake_translation import HOSTILE, Files, before_and_after, hostile

from keras_transformer.documents.job import Translated
from keras_transformer.support.errors import InputError

REVIEW = 'state="needs-review-translation" state-qualifier="mt-suggestion"'
# What is between « and » is to be added.
VERSION_1 = f"""<?xml version='1.0'?>
<!-- é -->
<xliff version='1.2' xmlns="urn:oasis:names:tc:xliff:document:1.2">
 <file original="a>b"  source-language="en"« target-language="de"»><body>
  <trans-unit id="1">
   <source>A <g id="1">café</g> &amp; <x id="2"/> <ph id="3">&lt;br></ph>b</source>«
   <target {REVIEW}>A <g id="1">CAFÉ</g> &amp; <x id="2"/> <ph id="3">&lt;br></ph>B</target>»
   <note></note><alt-trans><target>kept</target></alt-trans>
  </trans-unit>
  <trans-unit id="2"><source>Done</source><target state='final'>Fertig</target></trans-unit>
  <group translate="no"><trans-unit id="3"><source>Acme</source></trans-unit></group>
  <trans-unit id="4"><source><![CDATA[a < b]]></source><target« {REVIEW}»>«A &lt; B»</target></trans-unit>
  <trans-unit id="5"><source>Go. Stop.</source>
   <seg-source><mrk mtype="seg">Go.</mrk> <mrk mtype="seg">Stop.</mrk></seg-source>«
   <target {REVIEW}><mrk mtype="seg">GO.</mrk> <mrk mtype="seg">STOP.</mrk></target>»
  </trans-unit>
 </body></file>
</xliff>"""
VERSION_2 = """<x:xliff xmlns:x="urn:oasis:names:tc:xliff:document:2.0" version="2.0" srcLang="en"« trgLang="de"»>
<x:file id="f"><x:unit id="1"><x:segment id="s"« state="translated" subState="mt:needs-review"»>
<x:source>a <x:sc id="1"/>b<x:ec startRef="1"/> <x:mrk id="m" translate="no">Acme</x:mrk> c</x:source>«
<x:target>A <x:sc id="1"/>B<x:ec startRef="1"/> <x:mrk id="m" translate="no">Acme</x:mrk> C</x:target>»
</x:segment><x:ignorable><x:source>kept</x:source></x:ignorable></x:unit>
<x:unit id="2" translate="no"><x:segment><x:source>Acme</x:source></x:segment></x:unit>
</x:file></x:xliff>"""


def unit(content, language="de"):
    return f'<xliff><file target-language="{language}"><trans-unit>{content}</trans-unit></file></xliff>'


@pytest.fixture
def files(tmp_path):
    return Files(tmp_path, ".xliff")


@pytest.mark.parametrize(
    ("text", "seen"),
    [(VERSION_1, "A <g1>café</g1> & <x2/> <x3/>b"), (VERSION_2, "a <g1>b</g1> <x2/> c")],
    ids=["1.2", "2.0"],
)
def test_targets_are_added_for_review_and_nothing_else_changes(files, text, seen):
    before, after = before_and_after(text)
    assert files(before) == after
    assert seen in files.seen
    assert files(after) == after
    assert files(before, existing=after) == after


@pytest.mark.parametrize("target", ["<target/>", '<target state="new">Go</target>', "<target> </target>"])
def test_an_empty_or_copied_target_is_replaced(files, target):
    assert files(unit(f"<source>Go</source>{target}")) == unit(f"<source>Go</source><target {REVIEW}>GO</target>")


def test_a_plural_message_keeps_its_keywords_and_its_placeholders(files):
    result = files(unit('<source>{N, plural, =1 {a day} other {<x id="N"/> days}}</source>'))
    assert '>{N, plural, =1 {A DAY} other {<x id="N"/> DAYS}}</target>' in result


def test_the_models_output_is_text(files):
    target = ElementTree.fromstring(files(unit("<source>a</source>"), hostile)).find(".//target")
    assert (target.text, len(target)) == ("a " + HOSTILE.strip("\x01"), 0)


def test_two_languages_are_not_mixed_in_one_file(files):
    with pytest.raises(InputError, match="translations into fr"):
        files(unit("<source>a</source><target>b</target>", "fr"))
    with pytest.raises(InputError, match=r"out\.xliff is for translations into fr"):
        files(unit("<source>a</source>"), existing=unit("<source>a</source>", "fr"))


def test_a_template_may_name_the_language_of_its_sources(files):
    template = unit("<source>a</source>", "en").replace("<file", '<file source-language="en-US"')
    assert 'target-language="de"' in files(template)


def test_an_existing_file_keeps_all_it_holds_and_gains_the_new_units(files, caplog):
    source = """<xliff version="1.2" xmlns:x="urn:x"><file original="a" target-language="de"><body>
     <trans-unit id="1"><source>changed</source></trans-unit>
     <group id="new">
      <trans-unit id="2"><source>moved</source></trans-unit>
      <trans-unit id="4" x:a="b"><source>four</source></trans-unit>
     </group>
     <group id="old"><trans-unit id="5"><source>five</source></trans-unit></group>
    </body></file><file original="b" target-language="de"><body><trans-unit id="1"><source>one</source></trans-unit>
    </body></file><file original="c"><body><trans-unit id="1"><source>six</source></trans-unit></body></file></xliff>"""
    old = f"""<xliff version="1.2"« xmlns:x="urn:x"»><file original="a" target-language="de"><body>
     <trans-unit id="1"><source>one</source><target state="final">eins</target><note>mine</note></trans-unit>
     <trans-unit id="2"><source>moved</source><target« {REVIEW}»>«MOVED»</target></trans-unit>
     <trans-unit id="3"><source>gone</source></trans-unit>
     <group id="old">«<trans-unit id="5"><source>five</source><target {REVIEW}>FIVE</target></trans-unit>»</group>«
     <group id="new">
      \n      <trans-unit id="4" x:a="b"><source>four</source><target {REVIEW}>FOUR</target></trans-unit>
     </group>»
    </body></file><file original="b" target-language="de"><body«><trans-unit id="1"><source>one</source>\
<target state="needs-review-translation" state-qualifier="exact-match">eins</target></trans-unit></body»></file>«\
<file original="c" target-language="de"><body><trans-unit id="1"><source>six</source><target {REVIEW}>SIX</target>\
</trans-unit></body></file>»</xliff>"""
    before, after = before_and_after(old)
    assert files(source, existing=before.replace("<body></file>", "<body/></file>")) == after
    assert "1 units kept as they were, although their source has changed (line 2)" in caplog.text
    assert files.again(pytest.fail).decode() == after


def test_an_existing_file_of_another_version_is_refused(files):
    with pytest.raises(InputError, match=r"is XLIFF 2, but .* is XLIFF 1"):
        files(before_and_after(VERSION_1)[0], existing=before_and_after(VERSION_2)[1])


def test_a_twin_that_awaits_review_is_not_reused(files):
    twin = f"<source>a</source><target {REVIEW}>draft</target></trans-unit><trans-unit>"
    assert ">A</target>" in files(unit(twin + "<source>a</source>"))


@pytest.mark.parametrize(
    "text",
    [
        unit(f'<source>a</source>«<target {REVIEW}>A</target><note from="keras-transformer">cut</note>»<note>b</note>'),
        unit(f'<source>a</source><target« {REVIEW}»>«A»</target>«<note from="keras-transformer">cut</note>»'),
        '<xliff trgLang="de"><unit>«<notes><note category="keras-transformer">cut</note></notes>»<originalData/>'
        '<segment« state="translated" subState="mt:needs-review"»><source>a</source>«<target>A</target>»</segment>'
        "</unit></xliff>",
        '<xliff trgLang="de"><unit><notes><note>b</note>«<note category="keras-transformer">cut</note>»</notes>'
        '<segment« state="translated" subState="mt:needs-review"»><source>a</source>«<target>A</target>»</segment>'
        "</unit></xliff>",
    ],
)
def test_flags_are_a_note_where_the_schema_wants_one(files, text):
    before, after = before_and_after(text)
    assert files(before, {"a": Translated("A", ("cut",))}) == after


def test_a_sentence_that_the_target_has_no_mark_for_is_added(files):
    one, two = '<mrk mtype="seg" mid="1">{}</mrk>'.format, ' <mrk mtype="seg" mid="2">{}</mrk>'.format
    source = f"<source>Go. Stop.</source><seg-source>{one('Go.')}{two('Stop.')}</seg-source>"
    before, after = before_and_after(unit(f"{source}<target« {REVIEW}»>{one('Geh.')}«{two('STOP.')}»</target>"))
    assert files(before) == after
