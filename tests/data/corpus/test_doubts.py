"""Tables that could be read in two ways."""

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


both_kinds = pytest.mark.parametrize("name", ["a.tsv", "a.jsonl"])
SOURCE_AND_TARGET = [
    "Source (en),Target (de)",
    "Source （en）,Target （de）",
    "src_en,tgt_de",
    "SourceText,TargetText",
    "English (source),German (target)",
    "Source [EN],Target [DE]",
    "Source: English,Target: German",
    "Source language,Target language",
    "Source (do not edit),Target (to review)",
    "Source segment,Translation",
    "Original,Translation",
    "Term,Translation",
    "English,Translation",
    "English,German translation",
    "Source,German",
    "From,To",
]


@pytest.mark.parametrize("name", ["a.tsv", "a.jsonl", "objects.jsonl"])
@pytest.mark.parametrize("header", SOURCE_AND_TARGET)
def test_roles_give_the_direction_whichever_column_is_first(read, name, header):
    for order in (1, -1):
        labels, *rows = (row[::order] for row in [header.split(","), *pairs(SENTENCES)])
        table = [dict(zip(labels, row, strict=True)) for row in rows] if "objects" in name else [labels, *rows]
        assert read(name, table) == (pairs(SENTENCES), [])


@both_kinds
@pytest.mark.parametrize(
    ("labels", "columns"),
    [
        ("term,notes,translation", (0, 2)),
        ("text,translation,source", (0, 1)),
        ("source,reference,translation", (0, 1)),
        ("Target (en),Pivot (de),Source (fr)", (2, 0)),
        ("English (US),Comment,French (FR)", (0, 2)),
        ("ID,German,French", (1, 2)),
        ("source_id,source,target", (1, 2)),
    ],
)
def test_labels_choose_among_more_columns(read, name, labels, columns):
    assert read(name, [labels.split(","), *SENTENCES])[0] == pairs(SENTENCES, *columns)


@both_kinds
@pytest.mark.parametrize(
    ("opening", "rows"),
    [
        ([("Good morning", "Guten Morgen"), ("French", "English")], SENTENCES),
        ([("dog", "Hund"), ("cat", "Katze"), ("Input", "Output")], WORDS),
        ([("Export", "2024"), ("term", "translation")], SENTENCES),
        ([("twenty", "20"), ("French", "English")], SENTENCES),
        ([("1984", "1984"), ("en", "de")], SENTENCES),
        ([("English", "Englisch")], SENTENCES),
        ([("alpha", "beta")], SENTENCES),
        ([("it", "es")], WORDS),
    ],
)
def test_a_row_that_may_be_a_header_or_a_pair_is_refused_until_a_flag_settles_it(read, name, opening, rows):
    table = opening + pairs(rows)
    with pytest.raises(kt.InputError, match=f"line {len(opening)}, could be a header.*--header or --no-header"):
        read(name, table)
    assert read(name, table, header=False)[0] == table
    assert read(name, table, header=True)[0] == pairs(rows)


@both_kinds
@pytest.mark.parametrize(
    ("opening", "kept", "options"),
    [
        ([("en", "de"), ("French", "English")], 1, {}),
        ([("Export", ""), ("term", "translation")], 0, {}),
        ([("English", "German"), ("en", "de")], 0, {"source_column": "en", "target_column": "de"}),
        ([("alpha", "beta")], 0, {"source_column": "alpha", "target_column": "beta"}),
    ],
)
def test_a_header_that_is_in_no_doubt_is_no_warning(read, name, opening, kept, options):
    assert read(name, opening + pairs(SENTENCES), **options) == (opening[len(opening) - kept :] + pairs(SENTENCES), [])


@both_kinds
@pytest.mark.parametrize("header", [("English", "German"), ("en", "de")])
def test_pairs_above_a_named_header_are_skipped_only_on_request(read, name, header):
    table, columns = [*pairs(SENTENCES[:2]), header, *pairs(SENTENCES)], {"source_column": "en", "target_column": "de"}
    with pytest.raises(kt.InputError, match=r"line 1, stands above the header in line 3: .'a dog'"):
        read(name, table, **columns)
    found, (warning,) = read(name, table, **columns, header=True)
    assert found == pairs(SENTENCES)
    assert "Skipping line 1, 2 of" in warning


@pytest.mark.parametrize(
    "record",
    [
        {"target": "b", "source": "a", "meta": {"source": "web"}},
        {"id": 1, "data": {"target": "b", "source": "a"}},
        {"target": {"id": 1, "text": "b"}, "source": {"id": 1, "text": "a"}},
        {"translation": {"de": "b"}, "English": "a"},
    ],
)
def test_nested_keys_are_labels_too(read, record):
    assert read("a.jsonl", [record]) == ([("a", "b")], [])


def test_codes_in_every_row_are_no_header(read):
    table = [("eng", "deu", *pair) for pair in pairs(SENTENCES)]
    assert read("a.tsv", table, source_column=3, target_column=4) == (pairs(SENTENCES), [])


def test_an_empty_column_is_passed_over_with_a_warning(read):
    found, (warning,) = read("a.tsv", [[a, "", b] for a, b, _ in SENTENCES])
    assert found == pairs(SENTENCES)
    assert "from column 1 to column 3" in warning


def test_a_list_of_objects_on_each_line_is_one_record(read):
    chats = [[{"role": "user", "content": a}, {"role": "assistant", "content": b}] for a, b, _ in SENTENCES]
    assert read("a.jsonl", chats, source_column="1.content", target_column="2.content") == (pairs(SENTENCES), [])


def test_columns_that_were_pasted_from_files_with_crlf_stay_rows(read):
    pasted = "".join("\r\t".join(row) + "\r\n" for row in SENTENCES)
    assert read("a.tsv", pasted, source_column=1, target_column=3) == (pairs(SENTENCES, 0, 2), [])


def test_marks_around_a_comma_are_a_spreadsheets_only_if_every_comma_has_them(read):
    plain = pairs(SENTENCES) * 10
    found, (warning,) = read("a.tsv", [*plain, ('"Yes, now"', '"Ja"')])
    assert found == [*plain, ("Yes, now", '"Ja"')]
    assert "Removing the quotation marks" in warning
    rows = [('"Yes, now"', '"Ja, jetzt"'), *plain, ("No, never", "Nie")]
    assert read("a.tsv", rows)[0] == rows


@pytest.mark.parametrize("cell", ['"eins\nzwei"', "eins\\\nzwei"])
def test_a_line_break_in_a_cell_that_leaves_two_whole_rows_is_refused(read, cell):
    with pytest.raises(kt.InputError, match=r"line 3, has 2 cell.*line break"):
        read("a.tsv", [["en", "de", "note"], SENTENCES[0], ["one two", cell, "a note"]])


def test_backslashes_are_text(read):
    rows = [(r"one\ntwo three", r"C:\\Users")]
    assert read("a.tsv", rows) == (rows, [])
