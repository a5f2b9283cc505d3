from collections import namedtuple

import numpy as np
import pyarrow
import pytest

import keras_transformer as kt

PAIRS = [("A dog.", "Ein Hund."), ("A cat.", "Eine Katze.")]
RECORDS = [{"en": source, "de": target} for source, target in PAIRS]
SORTED = [{"id": 1, "translation": {"de": target, "en": source}} for source, target in PAIRS]
Indexed, Turned = namedtuple("Indexed", "Index en de"), namedtuple("Turned", "target source")


class Frame:
    """What is used of a pandas frame, whose own iteration gives its column names."""

    iterrows = None

    def __iter__(self):
        return iter(RECORDS[0])

    def to_dict(self, orient):
        return {"records": RECORDS}[orient]


class Stream:
    """What is used of a Hugging Face data set."""

    features, taken = None, 0

    def __iter__(self):
        for record in SORTED:
            self.taken += 1
            yield record


@pytest.mark.parametrize(
    "rows",
    [
        iter(PAIRS),
        iter(RECORDS),
        np.array(PAIRS),
        Frame(),
        pyarrow.Table.from_pylist(RECORDS),
        [Indexed(7, *pair) for pair in PAIRS],
        [Turned(*pair[::-1]) for pair in PAIRS],
    ],
    ids=["pairs", "dicts", "array", "frame", "arrow", "indexed", "named tuples"],
)
def test_rows_of_any_kind_give_the_same_pairs_on_every_pass(rows, caplog):
    corpus = kt.Corpus.from_pairs(rows)
    assert list(corpus) == list(corpus) == PAIRS
    assert not caplog.records


def test_a_data_set_is_not_copied_and_its_sorted_keys_are_a_stated_guess(caplog):
    corpus = kt.Corpus.from_pairs(stream := Stream(), source_column="en", target_column="de")
    assert (stream.taken, corpus.languages, caplog.text) == (1, ("en", "de"), "")
    assert list(corpus) == PAIRS
    assert kt.Corpus.from_pairs(stream).languages == ("de", "en")
    assert "from key 'translation.de' to key 'translation.en'" in caplog.text
    assert "source_column=" in caplog.text


def test_a_gap_in_a_frame_is_an_empty_text_and_the_word_nan_is_not():
    assert list(kt.Corpus.from_pairs([{"en": "nan", "de": np.nan}])) == [("nan", "")]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ({"train": RECORDS}, "one split"),
        (["ab"], "Pair 1 is 'ab'"),
        ([PAIRS[0], RECORDS[0]], "Pair 2 is"),
        ([RECORDS[0], {"en": "a"}], "row 2, has no text under 'de'"),
    ],
)
def test_what_is_no_pair_is_refused(rows, message):
    with pytest.raises(kt.InputError, match=message):
        kt.Corpus.from_pairs(rows)
