import csv
import gzip
import json
import unicodedata

import pytest

import keras_transformer as kt

PAIRS = [
    ("A café, at last.", "Ein Café, endlich."),
    ('"Run," he said.', "„Lauf“, sagte er."),
    ("It is 10² m.", "Es sind 10² m."),
]
SOURCE, TARGET = ("".join(f"{pair[side]}\n" for pair in PAIRS) for side in (0, 1))
TSV = "".join(f"{source}\t{target}\n" for source, target in PAIRS)


def quoted(separator):
    return "".join(separator.join('"' + text.replace('"', '""') + '"' for text in pair) + "\r\n" for pair in PAIRS)


def write(folder, name, content):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("crlf", SOURCE.replace("\n", "\r\n")),
        ("mark", "\ufeff" + SOURCE),
        ("little", SOURCE.encode("utf-16")),
        ("big", ("\ufeff" + SOURCE).encode("utf-16-be")),
        ("unended", SOURCE[:-1]),
        ("decomposed", unicodedata.normalize("NFD", SOURCE)),
        ("a [b]*, 'ü' $x.en", SOURCE),
        ("zipped.gz", gzip.compress(SOURCE.encode())),
        *((f"space{ord(space)}", SOURCE.replace(" ", space)) for space in "\u2009\t\r\x85\u2028\x0c"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_a_file_as_people_save_it_gives_the_clean_result(tmp_path, name, content):
    assert list(kt.Corpus.from_files(write(tmp_path, name, content), write(tmp_path, "de", TARGET))) == PAIRS


@pytest.mark.parametrize("space", "\u00a0\u2007\u202f")
def test_a_no_break_space_stays_inside_a_sentence_only(tmp_path, space):
    path = write(tmp_path, "a.tsv", f"source{space}text\ttarget\n{space} Oui,  toi{space}!{space}\t{space}\n")
    assert list(kt.Corpus.from_table(path)) == [(f"Oui, toi{space}!", "")]


def test_several_files_a_side_are_read_in_order(tmp_path):
    en, de = write(tmp_path, "en", SOURCE), write(tmp_path, "de", TARGET)
    assert list(kt.Corpus.from_files([en, de], [de, en])) == PAIRS + [pair[::-1] for pair in PAIRS]


def test_unequal_line_counts_name_both_files_and_counts(tmp_path):
    with pytest.raises(kt.InputError, match=r"a\.en has 3 lines, but .*b\.de has 6"):
        kt.Corpus.from_files(write(tmp_path, "a.en", SOURCE), write(tmp_path, "b.de", TARGET * 2))


@pytest.mark.parametrize(("encoding", "line"), [("windows-1252", 30001), ("utf-16le", 1)])
def test_undecodable_bytes_name_the_file_the_line_and_the_flag(tmp_path, encoding, line):
    path = write(tmp_path, "old.en", ("plain\n" * 30000 + "café\n").encode(encoding))
    with pytest.raises(kt.InputError, match=rf"old\.en, line {line}, .*--encoding"):
        kt.Corpus.from_files(path, path)
    assert list(kt.Corpus.from_files(path, path, encoding=encoding))[-1] == ("café", "café")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("cut.gz", gzip.compress(SOURCE.encode())[:-9], "cut short or damaged"),
        ("long", "x" * 2**21, "line 1, is over"),
        ("mac", SOURCE.replace("\n", "\r"), "CR alone"),
    ],
    ids=["cut", "long", "mac"],
)
def test_a_broken_file_names_the_cause(tmp_path, name, content, message):
    path = write(tmp_path, name, content)
    with pytest.raises(kt.InputError, match=message):
        kt.Corpus.from_files(path, path)


NAMED = {"source_column": "English", "target_column": "german"}
TABLES = {
    "bare.tsv": (TSV, {}),
    "credits.tsv": (TSV.replace("\n", "\tCC-BY 2.0 (France)\n"), {}),
    "header.tsv": ("EN\tDE\n" + TSV, {}),
    "title.tsv": ("My sentences\n\nENGLISH\tGerman\n\t\n" + TSV + "\n\n", NAMED),
    "padded_title.tsv": ("My sentences\t\nSource\tTarget\n" + TSV, {}),
    "spreadsheet.tsv": (TSV.replace('"Run," he said.', '"""Run,"" he said."').encode("utf-16"), {}),
    "numbered.tsv": (
        "".join(f"{n}\t{t}\t{s}\n" for n, (s, t) in enumerate(PAIRS)),
        {"source_column": 3, "target_column": "2"},
    ),
    "reversed.tsv": ("target_text\tsource_text\n" + "".join(f"{t}\t{s}\n" for s, t in PAIRS), {}),
    "keyed.tsv": ("id\ten\tde\n" + "".join(f"s1\t{line}\n" for line in TSV.splitlines()), {}),
    "all_quoted.tsv": ('"source"\t"target"\n' + quoted("\t"), {}),
    "split_title.csv": ("Export, 2024\nEnglish sentence,German sentence\n" + quoted(","), {"header": True}),
    "keyed.jsonl": ("\n".join(json.dumps({"id": "0", "translation": {"en": s, "de": t}}) for s, t in PAIRS), {}),
    "told.tsv": ("alpha\tbeta\n" + TSV, {"header": True}),
    "comma.csv": ("\ufeffEnglish,German\r\n" + quoted(","), {}),
    "semicolon.CSV": ("Export, 2024;\r\nenglish ; GERMAN\r\n;\r\n" + quoted(";"), NAMED),
    "hint.csv": ("sep=;\r\n" + quoted(";"), {}),
    "wrapped.csv": (quoted(",").replace("at last", "at\r\nlast"), {}),
    "flat.jsonl": ("\n\n".join(json.dumps({"id": 1, "german": t, "english": s}) for s, t in PAIRS), NAMED),
    "nested.jsonl": ("\n".join(json.dumps({"translation": {"english": s, "german": t}}) for s, t in PAIRS), NAMED),
    "lists.jsonl.gz": (gzip.compress("\n".join(map(json.dumps, PAIRS)).encode()), {}),
}


@pytest.mark.parametrize("name", TABLES)
def test_a_table_as_people_save_it_gives_the_clean_result(tmp_path, name):
    content, options = TABLES[name]
    assert list(kt.Corpus.from_table(write(tmp_path, name, content), **options)) == PAIRS


@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("a.tsv", "alpha\tbeta\n" + TSV, {}, "line 1, could be a header.*--no-header"),
        ("a.tsv", "en\tfr\n" + TSV, NAMED, "has 'en', 'fr', which does not settle 'english' and 'german'"),
        ("a.tsv", TSV, {"source_column": 1, "target_column": 3}, "has 1, 2, which does not settle '1' and '3'"),
        ("a.tsv", TSV, {"source_column": 0, "target_column": 1}, "does not settle '0' and '1'"),
        ("a.tsv", TSV, {"source_column": 1}, "Name both"),
        ("a.tsv", "en\tde\n" + TSV, {"source_column": "en-US", "target_column": "en-GB"}, "does not settle"),
        ("a.tsv", "en\tde\tde\na\tb\tc\n", NAMED, "does not settle"),
        ("a.tsv", TSV + "alone\n", {}, "line 4, has 1 cell"),
        ("a.tsv", TSV + "a\tstray\ttab\n", {}, "line 4, has 3 cell"),
        ("a.tsv", "".join(f"{n}\t{s}\t{t}\n" for n, (s, t) in enumerate(PAIRS)), {}, "holds numbers"),
        ("a.tsv", SOURCE, {}, "only one column"),
        ("a.csv", quoted(",") + '"open,end\nnext,row\n', {}, "line 4, has a stray quotation mark"),
        ("a.csv", "Yes, now;Ja jetzt\nNo, later;Nein später\n", {}, "could separate"),
        ("a.jsonl", '{"en": "a", "de": "b"}\n{"en": "c"}\n', {}, "line 2, has no text under 'de'"),
        ("a.jsonl", '["a", "b"]\n["c", d]\n["e", "f"]\n', {}, "line 2, is not JSON"),
        ("a.jsonl", '{"key": "0", "a": "x", "b": "y"}', {}, "Choose two"),
        ("a.csv", "en,de,credit\na,b,c\nYes, now,Ja jetzt,\n", {}, "line 3, has 4 cell"),
        ("a.tsv", "Hello there Hallo\n" + TSV, {}, "line 1, has 1 cell"),
        ("a.docx", "", {}, "does not end in"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_an_ambiguous_or_broken_table_names_the_cause(tmp_path, name, content, options, message):
    with pytest.raises(kt.InputError, match=message):
        kt.Corpus.from_table(write(tmp_path, name, content), **options)


def test_a_list_of_short_words_keeps_its_first_row(tmp_path):
    path = write(tmp_path, "a.tsv", "yes\toui\nit\tes\n")
    assert list(kt.Corpus.from_table(path)) == [("yes", "oui"), ("it", "es")]


def test_json_keys_may_change_their_order(tmp_path):
    path = write(tmp_path, "a.jsonl", '{"en": "a", "de": "b"}\n{"de": "d", "en": "c"}\n')
    assert list(kt.Corpus.from_table(path)) == [("a", "b"), ("c", "d")]


def test_a_long_csv_cell_is_read_and_the_processs_limit_stays(tmp_path):
    limit, long = csv.field_size_limit(), "a b" * 70000
    assert list(kt.Corpus.from_table(write(tmp_path, "a.csv", f"{long},c d\ne f,g h\n"))) == [
        (long, "c d"),
        ("e f", "g h"),
    ]
    assert csv.field_size_limit() == limit
