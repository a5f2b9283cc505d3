import logging

import pytest

from keras_transformer.decoding.options import ALL_HANDLING
from keras_transformer.translation.handling.defaults import handling_for

ALL_ON = {**ALL_HANDLING, "check": True}
PLAIN = [("A dog runs.", "Ein Hund rennt.")] * 40
PARAGRAPH = "A dog runs. A cat sleeps. It rains. We stay in."
# For each kind of handling, a pair that speaks against it, and a like one that does not.
EVIDENCE = {
    "split_sentences": ((PARAGRAPH, "Pets and rain."), (PARAGRAPH, "Er rennt. Sie schläft. Es regnet. Wir bleiben.")),
    "protect": (("See https://example.org now.", "See the link now."), ("Hello {name}.", "Hallo {name}.")),
    "copy_letterless": (("42", "forty-two"), ("42", "42")),
    "match_capitals": (("A DOG RUNS.", "A dog runs."), ("A DOG RUNS.", "EIN HUND RENNT.")),
    "tidy_characters": (("It’s a dog.", "Es ist ein Hund."), ("It's a dog.", "Es ist ein Hund.")),
}


@pytest.mark.parametrize("name", EVIDENCE)
def test_a_corpus_turns_off_only_the_handling_that_it_speaks_against_and_says_why(caplog, name):
    against, alike = EVIDENCE[name]
    with caplog.at_level(logging.INFO, "keras_transformer"):
        assert handling_for(PLAIN + [against] * 10) == {**ALL_ON, name: False}
    assert f"{name} is off, because" in caplog.text
    assert handling_for(PLAIN + [alike] * 10) == ALL_ON


def test_rare_pairs_are_taken_for_noise():
    assert handling_for(PLAIN + [against for against, _ in EVIDENCE.values()]) == ALL_ON


def test_a_corpus_that_is_all_in_capitals_is_left_in_capitals():
    assert not handling_for([(source.upper(), target.upper()) for source, target in PLAIN])["match_capitals"]


def test_pairs_with_an_empty_side_show_nothing():
    assert handling_for([]) == handling_for([("42", ""), ("", "a dog")]) == ALL_ON
