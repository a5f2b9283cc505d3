"""Tables that can be read in two ways. Programs rely on the way that is chosen, and a warning tells of the other."""

import json

import pytest

import keras_transformer as kt

SENTENCES = [["a dog", "ein Hund", "un chien"], ["a cat", "eine Katze", "un chat"], ["a cow", "eine Kuh", "une vache"]]
SENTENCES *= 3
WORDS = [[text.split()[1] for text in row] for row in SENTENCES]


@pytest.fixture
def read(tmp_path, caplog):
    """The pairs, and the warnings of two passes."""

    def read(name, content, **options):
        if not isinstance(content, str):
            content = "".join((json.dumps(row) if "json" in name else "\t".join(row)) + "\n" for row in content)
        (tmp_path / name).write_bytes(content.encode())
        caplog.clear()
        return list(kt.Corpus.from_table(tmp_path / name, **options)), caplog.messages

    return read


def pairs(rows, source=0, target=1):
    return [(row[source], row[target]) for row in rows]


@pytest.mark.parametrize("name", ["a.tsv", "a.jsonl"])
@pytest.mark.parametrize(
    ("labels", "columns"),
    [
        ("term,notes,translation", (0, 1)),
        ("source,reference,translation", (0, 1)),
        ("Source (en),Pivot (de),Target (fr)", (0, 1)),
        ("English (US),Comment,French (FR)", (0, 1)),
        ("String ID,Source (de),Target (fr)", (1, 2)),
        ("Context,German (DE),French (FR)", (1, 2)),
    ],
)
def test_loose_labels_pass_over_the_first_two_columns_only_after_a_key(read, name, labels, columns):
    found, warnings = read(name, [labels.split(","), *SENTENCES], header=True)
    assert found == pairs(SENTENCES, *columns)
    assert any("If that is not what you mean, give --source-column" in warning for warning in warnings)


@pytest.mark.parametrize(
    ("name", "opening", "rows", "kept"),
    [
        ("a.tsv", [["Source (en)", "Target (de)"]], SENTENCES, 0),
        ("a.tsv", [["Export", "2024"], ["term", "translation"]], SENTENCES, 0),
        ("a.tsv", [["en", "de", "fr"]], WORDS, 0),
        ("a.tsv", [["English", "EN"]], SENTENCES, 0),
        ("a.tsv", [["English", "Englisch"]], WORDS, 0),
        ("a.tsv", [["My corpus", "second edition"], ["Input", "Output"]], SENTENCES, 0),
        ("a.tsv", [["Good morning", "Guten Morgen"], ["From", "To"]], SENTENCES, 2),
        ("a.tsv", [["from", "to"]], WORDS, 1),
        ("a.jsonl", [["en", "de"]], SENTENCES, 0),
        ("a.jsonl", [["it", "es"]], WORDS, 1),
    ],
)
def test_a_row_that_may_be_labels_or_a_pair_is_one_warning(read, name, opening, rows, kept):
    table = [*opening, *(row[: len(opening[0])] for row in rows)]
    found, warnings = read(name, table)
    assert found == pairs(opening[:kept] + rows)
    (warning,) = (warning for warning in warnings if "--no-header" in warning)
    assert f"line {len(opening)}, is read as a {'pair' if kept else 'header'}" in warning
    found, warnings = read(name, table, header=False)
    assert found == pairs(table)
    assert "--no-header" not in str(warnings)


@pytest.mark.parametrize(
    ("table", "options"),
    [
        ([["term", "translation"], *pairs(SENTENCES)], {}),
        ([["from", "to"], *pairs(SENTENCES)], {"header": True}),
        ([["Source (en)", "Target (de)"], ["en", "de"], *pairs(SENTENCES)], {"header": True}),
        ([["English", "German"], ["en", "de"], *pairs(SENTENCES)], {"source_column": "en", "target_column": "de"}),
        ([["No.", "Source (en)", "Notes", "Target (de)"], *(["1", a, "", b] for a, b, _ in SENTENCES)], {}),
    ],
)
def test_a_header_that_is_in_no_doubt_is_no_warning(read, table, options):
    assert read("a.tsv", table, **options) == (pairs(SENTENCES), [])


def test_lists_with_unknown_labels_need_them_named(read):
    table = [["alpha", "beta"], *pairs(SENTENCES)]
    found, (warning,) = read("a.jsonl", table, header=True)
    assert found == pairs(table)
    assert "line 1, is read as a pair" in warning
    assert read("a.jsonl", table, source_column="beta", target_column="alpha") == (pairs(SENTENCES, 1, 0), [])


def test_an_empty_column_is_passed_over_with_a_warning(read):
    found, (warning,) = read("a.tsv", [[a, "", b] for a, b, _ in SENTENCES])
    assert found == pairs(SENTENCES)
    assert "to column 3, passing over empty columns" in warning


def test_a_list_of_objects_on_each_line_is_one_record(read):
    chats = [[{"role": "user", "content": a}, {"role": "assistant", "content": b}] for a, b, _ in SENTENCES]
    assert read("a.jsonl", chats, source_column="1.content", target_column="2.content") == (pairs(SENTENCES), [])


def test_columns_that_were_pasted_from_files_with_crlf_stay_rows(read):
    pasted = "".join("\r\t".join(row) + "\r\n" for row in SENTENCES)
    assert read("a.tsv", pasted, source_column=1, target_column=3) == (pairs(SENTENCES, 0, 2), [])


def test_excels_marks_around_commas_are_removed_with_a_warning(read):
    found, (warning,) = read("a.txt", '"Yes, now"\tJa jetzt\nNo way\t"Nein, nie"\n')
    assert found == [("Yes, now", "Ja jetzt"), ("No way", "Nein, nie")]
    assert "quotation marks around each cell with a comma" in warning


def test_marks_around_the_only_commas_stay_with_a_warning(read):
    rows = [*pairs(SENTENCES), ('"Yes, now"', "Ja jetzt")]
    found, (warning,) = read("a.tsv", rows)
    assert found == rows
    assert "as in line 10, and they are read as text" in warning
    assert read("a.tsv", [*rows, ("No, never", "Nie")]) == ([*rows, ("No, never", "Nie")], [])


@pytest.mark.parametrize(("cell", "cause"), [('"eins\nzwei"', "line 3, seems to break"), ("eins\\\nzwei", "in line 3")])
def test_a_line_break_in_a_cell_that_leaves_two_whole_rows_is_a_warning(read, cell, cause):
    _, (warning,) = read("a.tsv", [["en", "de", "note"], SENTENCES[0], ["one two", cell, "a note"]])
    assert cause in warning


@pytest.mark.parametrize(
    ("name", "texts", "example"),
    [
        ("a.tsv", [r"one\ntwo", r"C:\\Users"], r"\n in line 61"),
        ("a.tsv", [r"\N"], r"\N in line 61"),
        ("a.tsv", [r"say \"no\""], r"\" in line 61"),
        ("a.csv", [r"one\ntwo", r"\N"], r"\N in line 62"),
        ("a.csv", [r"a 5\" nail"], r"\" in line 61"),
        ("a.csv", [r"one\ntwo"], None),
        ("a.tsv", [r"C:\temp", r"C:\Users"], None),
    ],
)
def test_backslashes_stay_and_are_a_warning_if_all_may_be_escapes(read, name, texts, example):
    rows = [("a b", "c d")] * 60 + [("e f", text) for text in texts]
    found, warnings = read(name, "".join(("," if "csv" in name else "\t").join(row) + "\n" for row in rows))
    assert found == rows
    assert [f"such as {example}" in each and "COPY ... CSV" in each for each in warnings] == [True] * bool(example)
