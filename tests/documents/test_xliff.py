from xml.etree import ElementTree

import pytest
from fake_translation import HOSTILE, Files, hostile

from keras_transformer.errors import InputError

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
    parts = text.replace("»", "«").split("«")
    assert files("".join(parts[::2])) == "".join(parts)
    assert seen in files.seen
    assert files("".join(parts)) == "".join(parts)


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
    assert 'target-language="de"' in files(unit("<source>a</source>", "fr"))
