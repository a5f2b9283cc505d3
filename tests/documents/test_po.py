import gettext
import shutil
import subprocess

import pytest
from fake_translation import HOSTILE, Files, before_and_after, hostile

from keras_transformer.documents.job import Translated
from keras_transformer.support.errors import InputError

TEMPLATE = r"""#, fuzzy
msgid ""
msgstr ""
"Project-Id-Version: PACKAGE VERSION\n"
"Language: \n"
"Content-Type: text/plain; charset=CHARSET\n"
"Plural-Forms: nplurals=INTEGER; plural=EXPRESSION;\n"

#: a.c:1
#, c-format
msgid "one file"
msgid_plural "%d files"
msgstr[0] ""
msgstr[1] ""

msgctxt "menu"
msgid "\nOpen \"it\"\n"
msgstr ""
"""
HEADER = 'msgid ""\nmsgstr "Language: de\\nContent-Type: text/plain; charset=UTF-8\\n"\n\n'


@pytest.fixture
def files(tmp_path):
    return Files(tmp_path, ".po")


def compiled(files):
    """The result as a program sees it, once msgfmt has checked it, with the fuzzy entries too."""
    if not shutil.which("msgfmt"):
        pytest.skip("needs gettext's msgfmt")
    binary = files.destination.with_suffix(".mo")
    subprocess.run(["msgfmt", "--check", "--use-fuzzy", "-o", binary, files.destination], check=True)
    with binary.open("rb") as file:
        return gettext.GNUTranslations(file)


@pytest.mark.parametrize(
    ("language", "for_one"),
    [
        ("de", "ONE FILE"),
        ("fr-CA", "ONE FILE"),
        ("ar", "ONE FILE"),
        ("ru", "%d FILES"),
        ("ja", "%d FILES"),
        (None, "ONE FILE"),
    ],
)
def test_a_template_gets_the_plural_forms_of_its_language(files, language, for_one):
    assert files(TEMPLATE, language=language).count("#, fuzzy") == 3
    catalogue = compiled(files)
    assert [catalogue.ngettext("one file", "%d files", n) for n in (1, 2, 21)] == [for_one, "%d FILES", "%d FILES"]
    assert catalogue.pgettext("menu", '\nOpen "it"\n') == '\nOPEN "IT"\n'
    assert catalogue.info()["language"] == (language or "").replace("-", "_")


def test_existing_entries_stay_as_they_are_and_new_ones_are_fuzzy(files):
    done = (
        HEADER
        + '# mine\nmsgid  "a"\nmsgstr "b"\n  "c"\n\n#, fuzzy\nmsgid "d"\nmsgstr "e"\n\n#~ msgid "f"\n#~ msgstr ""\n\n'
    )
    assert files(done) == done
    result = files(done + '#. note\n#| msgid "old"\nmsgid "new"\nmsgstr ""\n')
    assert result == done + '#. note\n#, fuzzy\n#| msgid "old"\nmsgid "new"\nmsgstr "NEW"\n'


def test_only_the_missing_plural_forms_are_filled(files):
    files('msgid "a dog"\nmsgid_plural "dogs"\nmsgstr[0] "ein Hund"\nmsgstr[1] ""\n')
    assert [compiled(files).ngettext("a dog", "dogs", n) for n in (1, 2)] == ["ein Hund", "DOGS"]


def test_the_models_output_stays_one_string(files):
    files(HEADER + f'msgid "{"long " * 30}text"\nmsgstr ""\n', hostile)
    assert compiled(files).gettext("long " * 30 + "text") == "long " * 30 + "text " + HOSTILE.strip("\x01")


@pytest.mark.parametrize(
    ("flag", "source", "output", "expected"),
    [
        ("c", "%s has %d", "%d hat %s", "%2$d hat %1$s"),
        ("c", "%d percent, 5%%", "%d % der 5%%", "%d %% der 5%%"),
        ("python", "%(a)s has %(b)d", "%(b)d hat %(a)s", "%(b)d hat %(a)s"),
        ("python", "%s has %d", "%d hat %s", None),
        ("c", "%s has", "hat", None),
        ("python-brace", "{a} has", "{a} hat {", None),
    ],
)
def test_a_format_string_fits_its_arguments_or_stays_untranslated(files, flag, source, output, expected, caplog):
    files(HEADER + f'#, {flag}-format\nmsgid "{source}"\nmsgstr ""\n', {source: output})
    assert ("broke their placeholders" in caplog.text) == (expected is None)
    assert compiled(files).gettext(source) == (expected or source)


def test_an_obsolete_twin_that_msgfmt_would_refuse_becomes_a_comment(files, caplog):
    result = files(HEADER + 'msgid "a"\nmsgstr "b"\n\n#, fuzzy\n#~ msgid "a"\n#~ msgstr "c"\n\nmsgid "d"\nmsgstr "e"\n')
    assert '# #, fuzzy\n# #~ msgid "a"\n# #~ msgstr "c"\n' in result
    assert "1 obsolete entries" in caplog.text
    assert compiled(files).gettext("a") == "b"


def test_two_languages_are_not_mixed_in_one_catalogue(files):
    with pytest.raises(InputError, match="translations into de, but the target language is fr"):
        files(HEADER + 'msgid "a"\nmsgstr "b"\n', language="fr")
    with pytest.raises(InputError, match=r"out\.po is for translations into de, but the target language is fr"):
        files('msgid "c"\nmsgstr ""\n', language="fr", existing=HEADER + 'msgid "a"\nmsgstr ""\n')


def test_a_template_may_name_the_language_of_its_sources(files):
    assert "Language: fr" in files(HEADER.replace(": de", ": en_US") + 'msgid "a"\nmsgstr ""\n', language="fr")


def test_an_existing_catalogue_keeps_every_line_and_gains_what_it_lacks(files):
    old = (
        HEADER
        + '# checked\nmsgid "a"\nmsgstr "mine"\n\n#, fuzzy\nmsgid "b"\nmsgstr "draft"\n\n'
        + 'msgid "gone"\nmsgstr "weg"\n\nmsgid "gone too"\nmsgstr ""\n\n«#, fuzzy\n»msgid "c"\nmsgstr "«C»"\n'
        + '«\n#: d.c:1\n#, fuzzy, c-format\nmsgid "d %s"\nmsgstr "D %s"\n»'
    )
    source = (
        "".join(f'msgid "{text}"\nmsgstr ""\n\n' for text in "abc") + '#: d.c:1\n#, c-format\nmsgid "d %s"\nmsgstr ""'
    )
    before, after = before_and_after(old)
    assert files(source, existing=before) == after
    assert files.seen == ["c", "d %s"]
    assert compiled(files).gettext("gone") == "weg"
    assert files.again(pytest.fail).decode() == after


@pytest.mark.parametrize(
    ("twin", "expected"),
    [
        ('msgctxt "x"\nmsgid "a"\nmsgstr "mine"\n', "mine"),
        ('#~ msgid "a"\n#~ msgstr "mine"\n', "mine"),
        ('#, fuzzy\nmsgctxt "x"\nmsgid "a"\nmsgstr "draft"\n', "A"),
        ('#, fuzzy\n#~ msgid "a"\n#~ msgstr "draft"\n', "A"),
    ],
)
def test_only_a_reviewed_twin_is_reused_and_that_for_review(files, twin, expected):
    result = files('msgid "a"\nmsgstr ""\n', existing=HEADER + twin)
    assert result.endswith(f'\n\n#, fuzzy\nmsgid "a"\nmsgstr "{expected}"\n')
    assert compiled(files).gettext("a") == expected


def test_flags_are_a_comment_on_their_entry_and_replace_an_earlier_one(files):
    model = {"a": Translated("x", ("numbers", "unsure")), "b": "y", "c": Translated("z", ("cut",))}
    text = (
        '«# keras-transformer: numbers, unsure\n»#: a.c:1\n«#, fuzzy\n»msgid "a"\nmsgstr "«x»"\n\n'
        '«#, fuzzy\n»msgid "b"\nmsgstr "«y»"\n\n«# keras-transformer: cut\n#, fuzzy\n»msgid "c"\nmsgstr "«z»"\n'
    )
    before, after = before_and_after(HEADER + text)
    assert files(before, model) == after
    assert "numbers" not in files(after.replace('msgstr "x"', 'msgstr ""'))


@pytest.mark.parametrize(
    ("source", "seen", "output", "expected"),
    [
        ("The user {0}", "The user <x1/>", "L'utilisateur <x1/>", "L''utilisateur {0}"),
        ("It''s {0}", "It's <x1/>", "C'est l'<x1/>", "C''est l''{0}"),
        ("No user", "No user", "Pas d'utilisateur", "Pas d''utilisateur"),
        ("{0,choice,0#none|1<{0}}", "none", "pas d'un", "{0,choice,0#pas d’un|1<{0}}"),
    ],
)
def test_apostrophes_are_valid_for_javas_message_format(files, source, seen, output, expected):
    assert f'msgstr "{expected}"' in files(f'#, java-format\nmsgid "{source}"\nmsgstr ""\n', {seen: output})


def test_an_entry_whose_source_gained_a_plural_is_kept_and_pointed_out(files, caplog):
    old = HEADER + 'msgid "a dog"\nmsgstr "ein Hund"\n'
    assert files('msgid "a dog"\nmsgid_plural "dogs"\nmsgstr[0] ""\nmsgstr[1] ""\n', existing=old) == old
    assert "plural has changed" in caplog.text
