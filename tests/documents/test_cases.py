"""The files in `cases`, each of a kind that translators are known to damage.

The model here is a stand-in. What happens to placeholders and accelerators within a string is tested with `handling`.
"""

import json
import re
from pathlib import Path

import pytest
from fake_translation import Files

from keras_transformer.support.errors import InputError

CASES = Path(__file__).with_name("cases")


@pytest.fixture
def run(tmp_path):
    def run(name, *arguments, **options):
        """The file, its translation, and the texts that the model saw."""
        files, source = Files(tmp_path, Path(name).suffix), (CASES / name).read_text()
        return source, files(source, *arguments, **options), set(files.seen)

    return run


@pytest.mark.parametrize(
    ("name", "prose"),
    [
        ("colon-timing.srt", ["Good morning.", "The train is late.", "We can walk."]),
        ("dialects.md", ["The area is", "in total.", "Text in a tab.", "Keep a backup of your data."]),
        ("include.md", ["The full program is below."]),
        ("templates.html", ["Hello", "welcome back."]),
        ("numbered.json", ["Deleted $1 of $2 files."]),
    ],
)
def test_only_the_prose_changes(run, name, prose):
    source, result, _ = run(name)
    assert result == re.sub("|".join(map(re.escape, prose)), lambda found: found[0].upper(), source)


@pytest.mark.parametrize(
    ("name", "texts"),
    [
        ("accelerators.po", {"Pre_ferences", "Show _Hidden Files", "Re_name Folder"}),
        (
            "lost-sentence.md",
            {
                "Back up your files first. <x1/> deletes the old folder.",
                "Do not unplug the device. macOS will restart twice.",
                "Back up your files first. <g1>uv</g1> deletes the old folder.",
            },
        ),
        ("word-times.vtt", {"I have never seen such a big dog"}),
    ],
)
def test_the_model_gets_whole_texts(run, name, texts):
    assert run(name)[2] == texts


def test_the_times_of_words_come_back(run):
    source, result, _ = run("word-times.vtt")
    assert result.lower() == source.lower()


def test_a_reviewed_translation_stays_even_in_a_read_only_file(tmp_path):
    files, reviewed = Files(tmp_path, ".po"), (CASES / "reviewed.de.po").read_text()
    assert files((CASES / "messages.pot").read_text(), pytest.fail, existing=reviewed) == reviewed
    files.destination.chmod(0o444)
    assert files.again(pytest.fail).decode() == reviewed


def test_a_catalogue_for_another_language_is_refused(run):
    with pytest.raises(InputError, match="into fr, but the target language is de"):
        run("other-language.po", language=None, own_language="de")


def test_a_repeated_source_gets_the_reviewed_words_for_review(run):
    _, result, seen = run("repeated.po")
    assert '#, fuzzy\nmsgctxt "menu"\nmsgid "Sign out"\nmsgstr "Abmelden"\n' in result
    assert seen == {"&Open file", "E&xit the program"}


@pytest.mark.parametrize(
    ("name", "kept"),
    [("app-strings.json", {"@meta", "date", "icon"}), ("values.json", {"id", "color", "icon", "date", "uuid"})],
)
def test_values_that_are_no_prose_stay(run, name, kept):
    source, result = map(json.loads, run(name)[:2])
    assert {key for key in source if source[key] == result[key]} == kept


def test_the_syntax_of_a_message_stays(run):
    app, values = (json.loads(run(name)[1]) for name in ("app-strings.json", "values.json"))
    assert app["chrome"]["placeholders"] == {"user": {"content": "$1", "example": "Bob"}}
    assert app["vueplural"] == "NO APPLES | ONE APPLE | {count} APPLES"
    assert values["ch"] == "{0,choice,0#NO FILES|1#ONE FILE|1<{0} FILES}"


@pytest.mark.parametrize(
    ("name", "sentences"),
    [
        ("trados.sdlxliff", ["THE PUMP IS RUNNING.", "THE TANK IS FULL."]),
        ("half-done.xlf", ["Die Pumpe läuft.", "THE TANK IS FULL."]),
        ("inside-a-group.xlf", ["KEEP THE LID CLOSED."]),
    ],
)
def test_each_empty_segment_is_filled_and_full_ones_stay(run, name, sentences):
    source, result, _ = run(name)
    assert re.findall(r'mid="\d">([^<]*)</mrk>', result.partition("<target")[2]) == sentences
    assert re.sub("<target.*</target>", "", result) == re.sub("<target.*</target>", "", source)


def test_raised_and_lowered_digits_keep_their_values(run):
    _, result, seen = run("superscripts.html")
    assert re.findall(r"\S+<su[pb]>.</su[pb]>", result.replace("<p>", "")) == (
        "m<sup>2</sup> 10<sup>6</sup> CO<sub>2</sub> $49<sup>1</sup> ACME<sup>®</sup>".split()
    )
    assert {"The plan costs <x1/> per month.", "The area is 20 <x1/> and the limit is <x2/> requests."} < seen


@pytest.mark.parametrize("language", ["ar", "he", "arb_Arab"])
def test_a_page_in_a_script_that_runs_from_the_right_says_so(run, language):
    assert ' dir="rtl"><body>' in run("right-to-left.html", language=None, own_language=language)[1]
