import pytest
from fake_translation import Files


@pytest.mark.parametrize(
    ("text", "texts"),
    [
        ("A dog runs\n  on the beach and\n  barks.\n", ["A dog runs on the beach and barks."]),
        (
            "The committee, which had not met since the spring, went to\nLondon at last.",
            ["The committee, which had not met since the spring, went to London at last."],
        ),
        ("A dog runs\nA cat sleeps\nA hen clucks.\n", ["A dog runs", "A cat sleeps", "A hen clucks."]),
        ("apple\npear\n", ["apple", "pear"]),
        ("Title\n=====\n* one\n2. two\tthree.\n\n42\n", ["Title", "one", "two", "three."]),
    ],
)
def test_wrapped_lines_are_one_text_and_other_lines_are_each_their_own(tmp_path, text, texts):
    files = Files(tmp_path, ".txt")
    assert files(text) == text.upper()
    assert sorted(files.seen) == sorted(texts)


def test_a_translation_is_shared_between_the_lines_of_its_source(tmp_path):
    files, text = Files(tmp_path, ".txt"), "- the first\n  is as big\n  as these.\n"
    assert files(text, lambda _: "aa bb cc dd ee ff gg hh ii") == "- aa bb cc\n  dd ee ff\n  gg hh ii\n"
    assert files(text, lambda _: "kurz") == "- kurz\n"
